"""Evidence that a rate is below a target, from rows in their order. It may be looked at after every row.

The evidence is a mean of likelihood ratios, and a supermartingale while the rate is not below the target. So by Ville's
inequality it ever reaches 1 / risk with a probability of at most that risk.

Rows that are drawn from a table without replacement are tested exactly instead. The risk is shared out beforehand over
the numbers of errors at which the test may pass, and the last rows settle the matter.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from gatecal.base.arrays import Floats, Ints, Mask

# True rates, as shares of the target, and how much is bet on each. The first two win early, and the last one late.
_BETS = np.array([0.1, 0.4, 0.7])
_STAKES = np.array([0.45, 0.4, 0.15])
_RISK_FOR_NO_ERROR = 0.12  # At least this share lets a table pass early if no error is drawn.
_BISECTIONS = 40
_MOST_ERRORS = 200


class Population(NamedTuple):
    """These are the rows that are drawn from, where the promise is about just those."""

    rows: int
    likely_errors: float  # Most of the risk is spent on passing with up to so many errors.


def log_evidence(errors: Floats | Ints, rows: Floats | Ints, rate: float | Floats) -> Floats:
    bets = _BETS.reshape(-1, *[1] * np.ndim(rows))
    each = errors * np.log(bets) + (rows - errors) * np.log((1 - bets * rate) / (1 - rate))
    return np.asarray(np.logaddexp.reduce(each + np.log(_STAKES).reshape(bets.shape)))


def is_enough(errors: Mask | Floats, rate: float, risk: float, among: Population | None = None) -> Mask:
    """Return whether the evidence suffices after each row. `errors` may be probabilities, with a stream to a row."""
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
def _allowed_among(population: Population, size: int, rate: float, risk: float) -> Floats:
    needed = list(_rows_needed(population, size, rate, risk))
    return np.interp(np.arange(1, size + 1), needed, range(len(needed)), left=-1) if needed else np.full(size, -1.0)


def _rows_needed(population: Population, most: int, rate: float, risk: float) -> Iterator[int]:
    """Yield the fewest draws that pass with 0, 1, ... errors, as long as those are at most `most`.

    The rows that are hardest to refute have just one error too many. All their orders are equally likely, so the
    chance of a first pass with so many errors is found by counting orders.
    """
    wrong = math.floor(rate * population.rows + 1e-9) + 1
    draws = np.arange(min(most, population.rows) + 1)
    log_any = _log_ways(population.rows, draws)
    log_right = _log_ways(population.rows - wrong, draws)
    shares = _shares_of_the_risk(min(wrong, _MOST_ERRORS), population.likely_errors)
    orders = np.ones(1)  # of so many draws with so many errors, that have not passed with fewer; scaled to end at 1
    log_scale = 0.0  # It also has the ways to draw those errors.
    spent = 0.0
    for errors, share in enumerate(shares):
        rows = draws[len(orders) :]
        chances = np.exp(log_scale + log_right[rows - errors] - log_any[rows])
        passing = np.flatnonzero(chances <= max(share * risk - spent, 0))
        if not len(passing):
            return
        needed = int(rows[passing[0]])
        yield needed
        spent += chances[passing[0]]
        orders = np.concatenate([[0], orders, np.ones(needed - len(orders))]).cumsum()
        log_scale += math.log(orders[-1] * (wrong - errors))
        orders /= orders[-1]


def _shares_of_the_risk(count: int, likely_errors: float) -> Floats:
    """Return the share that passes with at most 0, 1, ... errors may spend. It follows a log-logistic curve up to 1."""
    curve = 1 / (1 + (likely_errors / np.arange(1, count + 1)) ** likely_errors)
    return np.asarray(_RISK_FOR_NO_ERROR + (1 - _RISK_FOR_NO_ERROR) * curve / curve[-1])


def _log_ways(rows: int, draws: Ints) -> Floats:
    """Return the log of the number of ways to draw so many of these rows in turn."""
    return np.where(draws <= rows, gammaln(rows + 1) - gammaln(np.maximum(rows - draws, 0) + 1), -np.inf)
