"""Live stores: SQL databases and vector databases."""
