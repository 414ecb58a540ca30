"""Options, settings and the registry of components."""
