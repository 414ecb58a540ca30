"""Tables, plots and pages, made from a result alone."""
