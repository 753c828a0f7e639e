"""The rows that a promise is about."""
