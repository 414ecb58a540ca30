"""Features and edges to embeddings. Pre-training is never given labels."""
