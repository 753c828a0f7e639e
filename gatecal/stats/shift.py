"""Whether two samples of traffic differ by enough to matter."""

from typing import NamedTuple

import numpy as np
from scipy.special import kolmogorov, smirnov

from gatecal.base.arrays import Floats

# The probability of a false alarm over all signals, and a year of hourly looks, together.
_FALSE_ALARMS = 0.05
_LOOKS = 10_000
_SAMPLES_IN_A_LOOK = 2  # A look tests the whole log, and its recent part.
_RARELY_BOTH_TAILS = 0.1  # Below this p-value, the chances of the two tails add up.
_LEAST_SIZE = {"scores": 0.1, "share escalated": 0.05, "text length": 0.1}


class Shift(NamedTuple):
    size: float  # the largest difference between the two cumulative distributions
    p_value: float
    matters: bool


def traffic_shifts(before: dict[str, Floats], after: dict[str, Floats]) -> dict[str, Shift]:
    level = _FALSE_ALARMS / (len(_LEAST_SIZE) * _SAMPLES_IN_A_LOOK * _LOOKS)
    return {name: _shift(before[name], after[name], _LEAST_SIZE[name], level) for name in before if name in after}


def _shift(before: Floats, after: Floats, least_size: float, false_alarms: float) -> Shift:
    """Run a Kolmogorov-Smirnov test, which ties make more cautious. Large samples find any difference significant."""
    before = np.sort(before[~np.isnan(before)])
    after = np.sort(after[~np.isnan(after)])
    if min(len(before), len(after)) < 2:
        return Shift(0.0, 1.0, False)
    both = np.concatenate([before, after])
    gaps = before.searchsorted(both, "right") / len(before) - after.searchsorted(both, "right") / len(after)
    size = float(np.abs(gaps).max())
    p_value = _chance_of(size, round(len(before) * len(after) / len(both)))
    return Shift(size, p_value, size >= least_size and p_value < false_alarms)


def _chance_of(size: float, rows: int) -> float:
    """Return the p-value of `scipy.stats.ks_2samp` where it is small, without the half second of loading that."""
    if (both_tails := 2 * float(smirnov(rows, size))) < _RARELY_BOTH_TAILS:
        return both_tails
    root = rows**0.5
    return float(kolmogorov((root + 0.12 + 0.11 / root) * size))  # Stephens's approximation
