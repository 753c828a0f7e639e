"""From texts or vectors to a score: the kinds of gate, the pool statistics and the one scorer."""
