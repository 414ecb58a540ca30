"""One file for each method, named after it. The controls are methods too."""
