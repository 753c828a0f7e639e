"""How often the fallback disagrees with itself, which no gate can do better than."""

import math
from typing import NamedTuple

import numpy as np

from gatecal.learning.calibration import Calibrator
from gatecal.learning.logistic import fit_logistic, sigmoid
from gatecal.learning.terms import Terms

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
        """A target, in whole percent, whose aim stays above this rate even with an empty budget."""
        return min(math.ceil(100 * self.rate / Terms().aim(0) * Terms().error) / 100, 0.99)


def disagreement(calibrator: Calibrator) -> Disagreement | None:
    """The error that is left however sure the gate is, by profile likelihood, or None before the first fit.

    A gate's own errors fall as its probability rises, and the fallback's slips do not. So this is the ceiling of a
    logistic curve. A weak score gives a wide interval, and puts no blame on the fallback.
    """
    if not calibrator.calibration:
        return None
    signals, right, _ = calibrator.arrays()
    chances = calibrator.probability(signals).clip(1e-9, 1 - 1e-9)
    design = np.column_stack([np.log(chances / (1 - chances)), np.ones(len(chances))])

    def log_likelihood(rate: float) -> float:
        fitted = (1 - rate) * sigmoid(design @ fit_logistic(design, right, np.full(2, 0.01), 1 - rate))
        return float(np.log(np.where(right, fitted, 1 - fitted)).sum())

    profile = np.array([log_likelihood(rate) for rate in _RATES])
    likely = _RATES[profile >= profile.max() - _LIKELY]
    return Disagreement(float(_RATES[profile.argmax()]), float(likely.min()), float(likely.max()))
