"""A semantic cache that needs no labels and nothing else to start: a folder, a gate that learns, and its replies."""
