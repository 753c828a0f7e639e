"""Putting a gate to work offline: apply, explain, export, compare and mine."""
