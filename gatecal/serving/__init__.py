"""A record applied in a service: `Gate`, and how it follows its place."""
