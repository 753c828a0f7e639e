"""Exact statements about a rate, from a count of errors among independent rows."""

import math
from bisect import bisect_left
from functools import lru_cache

from scipy import special


def cdf(errors: int, rows: int, rate: float) -> float:
    """Return the probability of at most this many errors."""
    return 1.0 if errors >= rows else float(special.betaincc(errors + 1, rows - errors, rate))


def upper_bound(errors: int, rows: int, confidence: float) -> float:
    """Return the one-sided Clopper-Pearson bound."""
    return 1.0 if errors >= rows else float(special.betaincinv(errors + 1, rows - errors, confidence))


def certifies(errors: int, rows: int, rate: float, confidence: float) -> bool:
    return cdf(errors, rows, rate) <= 1 - confidence


@lru_cache(256)
def allowed_errors(rows: int, rate: float, confidence: float, empirical: bool = False) -> int:
    """Return the most errors that still certify the rate, or 0 where even none would not."""
    if empirical:
        return min(math.floor(rate * rows + 1e-9), rows - 1)  # 0.29 * 100 is 28.999...
    return max(bisect_left(range(rows), True, key=lambda errors: not certifies(errors, rows, rate, confidence)) - 1, 0)


@lru_cache(256)
def rows_needed(errors: int, rate: float, confidence: float) -> int:
    """Return the fewest rows among which this many errors certify the rate."""
    return bisect_left(range(2**53), True, key=lambda rows: certifies(errors, rows, rate, confidence))


def rows_for_power(expected: float, rate: float, confidence: float, power: float = 0.9) -> int:
    """Return how many rows certify the rate with this power, if the true rate is the lower `expected`."""

    def suffices(errors: int) -> bool:
        return cdf(errors, rows_needed(errors, rate, confidence), expected) >= power

    return rows_needed(bisect_left(range(2**24), True, key=suffices), rate, confidence)


def excess_p_value(errors: int, rows: int, rate: float) -> float:
    """Return the probability of at least this many errors if the rate is met."""
    return 1.0 if errors == 0 else float(special.betainc(errors, rows - errors + 1, rate))


def lower_bound(errors: int, rows: int, confidence: float) -> float:
    return 1 - upper_bound(rows - errors, rows, confidence)
