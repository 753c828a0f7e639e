"""Asking for labels: the queue's desk, audits and mining."""
