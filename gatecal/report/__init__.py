"""Pictures and pages of a record."""
