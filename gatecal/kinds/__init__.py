"""The kinds of gate. Each is a file or a folder here, and a line in registry.py."""
