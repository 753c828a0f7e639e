"""How often the fallback disagrees with itself, which no gate can do better than."""

import math
from typing import NamedTuple

import numpy as np

from gatecal.learning.calibration import Calibrator
from gatecal.learning.logistic import fit_logistic, sigmoid
from gatecal.learning.terms import AIM_WHEN_EMPTY, AIM_WHEN_FULL, Terms

_RATES = np.concatenate([np.arange(0, 0.1, 0.005), np.arange(0.1, 0.51, 0.02)])
_LIKELY = 1.92  # half of the 95% point of chi-squared with one degree of freedom


class Disagreement(NamedTuple):
    """The share of the fallback's answers that differ from its usual one, with a 95% interval."""

    rate: float
    low: float
    high: float

    def is_too_high(self, terms: Terms) -> bool:
        """Whether it is clearly above the error that a gate with a full budget aims at."""
        return self.low > terms.aim(terms.full)

    @property
    def workable_error(self) -> float:
        """A target, in whole percent, that a gate can aim at with an empty budget, or at worst with a full one."""
        return min(math.ceil(100 * max(self.rate / AIM_WHEN_EMPTY, self.high / AIM_WHEN_FULL)) / 100, 0.99)


def disagreement(calibrator: Calibrator) -> Disagreement | None:
    """The error that is left however sure the gate is, by profile likelihood, or None before the first fit.

    A gate's own errors fall as its probability rises, and the fallback's slips do not. So this is the ceiling of a
    logistic curve. A weak score gives a wide interval, and puts no blame on the fallback.
    """
    if not calibrator.calibration:
        return None
    signals, right, _ = calibrator.arrays()
    # The calibration's bends would take up the ceiling, so the signals enter without them.
    design = np.column_stack([calibrator.calibration.standardised(signals), np.ones(len(signals))])
    ridges = np.full(design.shape[1], 0.05)

    def log_likelihood(rate: float) -> float:
        fitted = (1 - rate) * sigmoid(design @ fit_logistic(design, right, ridges, 1 - rate))
        return float(np.log(np.where(right, fitted, 1 - fitted)).sum())

    profile = np.array([log_likelihood(rate) for rate in _RATES])
    likely = np.flatnonzero(profile >= profile.max() - _LIKELY)
    return Disagreement(*_RATES.take([profile.argmax(), likely[0] - 1, likely[-1] + 1], mode="clip").round(3).tolist())
