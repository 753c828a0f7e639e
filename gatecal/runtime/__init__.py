"""A record applied in a service."""
