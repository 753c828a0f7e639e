"""The record, and what follows from it alone: how it decides, and when it is stale. Standard library first."""
