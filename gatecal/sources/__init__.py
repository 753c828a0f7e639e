"""Reading rows from where users keep them, checking them, and writing tables."""
