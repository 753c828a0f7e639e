"""The backend for an OpenAI-compatible embeddings endpoint."""
