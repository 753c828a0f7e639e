"""Finding the rows of a table that are the same thing: candidates, their signals, and who is merged into whom."""
