"""A table gate: candidate pairs, their scores, their certifier, and the merged rows."""
