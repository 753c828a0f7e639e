"""Whether two samples of traffic differ by enough to matter."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats

# The probability of a false alarm over all signals, and a year of hourly looks, together.
_FALSE_ALARMS = 0.05
_LOOKS = 10_000
_SAMPLES_IN_A_LOOK = 2  # A look tests the whole log, and its recent part.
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
    from scipy import stats  # It takes most of a second to load.

    before = before[~np.isnan(before)]
    after = after[~np.isnan(after)]
    if min(len(before), len(after)) < 2:
        return Shift(0.0, 1.0, False)
    test = stats.ks_2samp(before, after, method="asymp")
    size = float(test.statistic)
    p_value = float(test.pvalue)
    return Shift(size, p_value, size >= least_size and p_value < false_alarms)
