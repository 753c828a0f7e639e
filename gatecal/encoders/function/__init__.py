"""The backend for the user's own code."""
