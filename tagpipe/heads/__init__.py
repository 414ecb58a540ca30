"""Embeddings and labels to probabilities."""
