"""The context gate, which keeps the fewest passages among which the right one stays."""
