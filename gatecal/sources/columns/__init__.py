"""From a table's raw cells to the roles that its columns play."""
