"""An LLM as a second stage."""
