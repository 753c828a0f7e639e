"""A gate that learns from its fallback: the error budget, the memory and the probability. Nothing here does I/O."""
