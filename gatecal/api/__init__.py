"""What the commands do, apart from their printing."""
