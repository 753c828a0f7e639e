"""Keeping a gate valid: staleness, promotion, drift checks and notifications."""
