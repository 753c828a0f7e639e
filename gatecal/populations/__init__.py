"""Which rows a gate's promise is about, and where their labels come from."""
