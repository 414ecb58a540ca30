"""One file for each correction of InfoNCE, named after it."""
