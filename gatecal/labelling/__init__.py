"""Proposing rows for people to label."""
