"""Asking for labels: the queue, audits and mining."""
