"""Texts to rows: a transformer, TF-IDF, a server or a Python object."""
