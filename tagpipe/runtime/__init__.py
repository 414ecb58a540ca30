"""Errors, devices, processes, files and progress. Nothing here knows of a stage."""
