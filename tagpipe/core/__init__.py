"""Settings, shared types, errors and atomic files. Nothing here knows of a stage."""
