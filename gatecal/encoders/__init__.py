"""Models that turn texts into vectors or score pairs, and how a change in one is noticed."""
