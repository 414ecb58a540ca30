"""The catalogue of named graphs, and the layouts of well-known data sets."""
