"""Evidence that a rate is below a target, from rows in their order. It may be looked at after every row.

The evidence is a mean of likelihood ratios, and a supermartingale while the rate is not below the target. So by Ville's
inequality it ever reaches 1 / risk with a chance of at most that risk.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from gatecal.base.arrays import Floats, Ints, Mask

# True rates, as shares of the target, and how much is bet on each. The first two win early, and the last one late.
_BETS = np.array([0.1, 0.4, 0.7])
_STAKES = np.array([0.45, 0.4, 0.15])
_BISECTIONS = 40


def log_evidence(errors: Floats | Ints, rows: Floats | Ints, rate: float | Floats) -> Floats:
    bets = _BETS.reshape(-1, *[1] * np.ndim(rows))
    each = errors * np.log(bets) + (rows - errors) * np.log((1 - bets * rate) / (1 - rate))
    return np.asarray(logsumexp(each, axis=0, b=_STAKES.reshape(bets.shape)))


def allowed_errors(rows: int, rate: float, risk: float) -> Floats:
    """After 1, 2, ... rows, how many errors still give enough evidence. It is negative where none would."""
    return _allowed(2 ** max(rows.bit_length(), 10), rate, risk)[:rows]


def is_enough(errors: Mask | Floats, rate: float, risk: float) -> Mask:
    """After each row. `errors` may be chances of an error, and may hold several streams, one to a row."""
    return np.asarray(np.cumsum(errors, axis=-1, dtype=np.float64) <= allowed_errors(errors.shape[-1], rate, risk))


def least_rows(rate: float, risk: float) -> int:
    """How many rows give enough evidence if none is an error."""
    return int(is_enough(np.zeros(math.ceil(-4 * math.log(risk) / rate) + 2), rate, risk).argmax()) + 1


@lru_cache(64)
def _allowed(size: int, rate: float, risk: float) -> Floats:
    rows = np.arange(1.0, size + 1)
    low = np.full(size, -1.0)
    high = rows
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        suffices = log_evidence(middle, rows, rate) >= -math.log(risk)
        low = np.where(suffices, middle, low)
        high = np.where(suffices, high, middle)
    return low
