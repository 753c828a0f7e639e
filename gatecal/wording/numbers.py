"""Rates, scores and lists as people read them."""

from collections.abc import Mapping

RATE_NAMES = {"far": "FAR", "frr": "FRR", "error": "error rate"}


def percent(rate: float) -> str:
    """Write a target as its owner did, such as 5% or 0.1%."""
    return f"{100 * rate:.4g}%"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def number(value: float) -> str:
    """Write a score to read, not to copy."""
    return f"{value:.5g}" if value and not 1e-3 <= abs(value) < 1e6 else f"{value:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def rates_in_words(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{RATE_NAMES[name]} {rate:.1%}" for name, rate in rates.items())


def above_their_targets(names: list[str], targets: Mapping[str, float]) -> str:
    return " and ".join(f"the {RATE_NAMES[name]} is above its target of {percent(targets[name])}" for name in names)
