"""Whether a record still does what it promised."""
