"""From texts or vectors to a score: the pool statistics, the signals and the scorers."""
