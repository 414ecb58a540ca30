"""Numerical operations that the stages share: sparse products, PageRank, similarity search, PCA and sampling."""
