"""What a table must satisfy before it is stored."""
