"""Sparse products, similarity search, neighbour sampling and diffusion."""
