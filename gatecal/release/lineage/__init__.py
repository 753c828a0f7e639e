"""Tracing, comparing, verifying and pruning what a store holds."""
