"""The sentence-transformers backend."""
