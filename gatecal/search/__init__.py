"""Nearest-neighbour search over a pool."""
