"""One file for each backbone, named after it."""
