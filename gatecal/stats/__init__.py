"""Statistics: arrays in, values out, no I/O. Higher scores are better matches throughout."""
