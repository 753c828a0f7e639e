"""Evidence that a rate is below a target, from rows in their order. It may be looked at after every row.

The evidence is a mean of likelihood ratios, and a supermartingale while the rate is not below the target. So by Ville's
inequality it ever reaches 1 / risk with a probability of at most that risk.

Rows that are drawn from a table without replacement give evidence sooner, and the last of them settle the matter.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, logsumexp

from gatecal.base.arrays import Floats, Ints, Mask

# True rates, as shares of the target, and how much is bet on each. The first two win early, and the last one late.
_BETS = np.array([0.1, 0.4, 0.7])
_STAKES = np.array([0.45, 0.4, 0.15])
# A table gets a few hundred labels, so most is bet on the highest rate that so many can tell from the target.
_BETS_ON_A_TABLE = np.array([0.1, 0.33, 0.7])
_STAKES_ON_A_TABLE = np.array([0.2, 0.7, 0.1])
_BISECTIONS = 40
_MOST_ERRORS = 200


def log_evidence(errors: Floats | Ints, rows: Floats | Ints, rate: float | Floats) -> Floats:
    bets = _BETS.reshape(-1, *[1] * np.ndim(rows))
    each = errors * np.log(bets) + (rows - errors) * np.log((1 - bets * rate) / (1 - rate))
    return np.asarray(np.logaddexp.reduce(each + np.log(_STAKES).reshape(bets.shape)))


def is_enough(errors: Mask | Floats, rate: float, risk: float, among: int | None = None) -> Mask:
    """Return whether the evidence suffices after each row. `errors` may be probabilities, with a stream to a row.

    `among` is the number of rows that they are drawn from, where the promise is about just those.
    """
    rows = errors.shape[-1]
    size = 2 ** max(rows.bit_length(), 10)
    allowed = _allowed(size, rate, risk) if among is None else _allowed_among(among, size, rate, risk)
    if errors.dtype == bool:  # counting in whole numbers is several times as fast
        return np.asarray(np.cumsum(errors, axis=-1, dtype=np.int32) <= np.floor(allowed[:rows]).astype(np.int32))
    return np.asarray(np.cumsum(errors, axis=-1, dtype=np.float64) <= allowed[:rows])


def least_rows(rate: float, risk: float) -> int:
    """Return how many rows give enough evidence if none is an error."""
    return int(is_enough(np.zeros(math.ceil(-4 * math.log(risk) / rate) + 2), rate, risk).argmax()) + 1


@lru_cache(64)
def _allowed(size: int, rate: float, risk: float) -> Floats:
    """Return how many errors still give enough evidence after 1, 2, ... rows. It is negative where none would."""
    rows = np.arange(1.0, size + 1)
    low = np.full(size, -1.0)
    high = rows
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        suffices = log_evidence(middle, rows, rate) >= -math.log(risk)
        low = np.where(suffices, middle, low)
        high = np.where(suffices, high, middle)
    return low


@lru_cache(512)
def _allowed_among(population: int, size: int, rate: float, risk: float) -> Floats:
    too_many = math.floor(rate * population + 1e-9) + 1
    errors = np.arange(min(too_many, _MOST_ERRORS))
    low = errors.copy()  # rows that are too few for so many errors
    high = population - too_many + errors + 1  # with these, too few are left for the target to be missed
    while (high - low > 1).any():
        rows = (low + high + 1) // 2
        bets = [_log_likelihood(errors, rows, math.floor(bet * too_many), population) for bet in _BETS_ON_A_TABLE]
        with np.errstate(invalid="ignore"):
            found = logsumexp(bets, axis=0, b=_STAKES_ON_A_TABLE[:, None])
            found -= _log_likelihood(errors, rows, too_many, population)
        suffices = (found >= -math.log(risk)) | (rows == high)
        low = np.where(suffices, low, rows)
        high = np.where(suffices, rows, high)
    return np.interp(np.arange(1, size + 1), np.maximum.accumulate(high), errors, left=-1)


def _log_likelihood(errors: Ints, rows: Ints, wrong: int, population: int) -> Floats:
    """Return the hypergeometric log-likelihood of these draws, but for a term that does not depend on `wrong`."""
    right = population - wrong
    is_possible = (errors <= wrong) & (rows - errors <= right)
    ways = gammaln(wrong + 1) - gammaln(np.maximum(wrong - errors, 0) + 1)
    ways += gammaln(right + 1) - gammaln(np.maximum(right - rows + errors, 0) + 1)
    return np.where(is_possible, ways, -np.inf)
