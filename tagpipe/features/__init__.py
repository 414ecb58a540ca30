"""Texts to cached vectors. This is the only package that knows of language models."""
