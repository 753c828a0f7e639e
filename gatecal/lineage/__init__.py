"""Where a record came from, and whether the store still bears it out."""
