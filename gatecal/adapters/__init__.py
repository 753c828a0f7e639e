"""A record's cuts in other systems' own terms."""
