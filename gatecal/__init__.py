"""Similarity thresholds with guaranteed error rates."""
