"""How likely each row is to be wrong, given the labels so far. This steers the labelling, and certifies nothing.

The trained log-odds may be off in their level and their slope, and some rows are wrong whatever their score. The
posterior over these three is kept on a grid.
"""

from functools import cache, cached_property

import numpy as np
from scipy.special import expit

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.stats.labelled import OUTDATED, RIGHT

_LEVEL_SPREAD = 0.8
_SLOPE_SPREAD = 0.4  # This is the prior's standard deviation of the slope's logarithm.
_FLOORS = np.array([0, 0.003, 0.008, 0.015, 0.025, 0.04, 0.06, 0.09, 0.13, 0.19, 0.28])
_PRIOR_OF_FLOORS = np.array([30, 22, 18, 11, 7, 4, 2.5, 2, 1.5, 1, 1])
_STEPS = np.linspace(-2.5, 2.5, 15)  # The grid's points lie so many standard deviations from the mean.
_BINS = np.linspace(-8, 12, 101)
_WIDTH = _BINS[1] - _BINS[0]


def _grid() -> tuple[Floats, Floats]:
    """Return, for each point of the grid, the probability of an error in each bin and the log of its prior."""
    level, slope, floor = (axis.reshape(-1, 1) for axis in np.meshgrid(_STEPS, _STEPS, _FLOORS))
    curves = floor + (1 - floor) * expit(-np.exp(_SLOPE_SPREAD * slope) * _BINS - _LEVEL_SPREAD * level)
    prior = np.log(_PRIOR_OF_FLOORS[_FLOORS.searchsorted(floor.ravel())]) - (level**2 + slope**2).ravel() / 2
    return curves.clip(1e-9, 1 - 1e-9), prior


_CURVES, _PRIOR = _grid()


@cache
def _log_curves() -> tuple[Floats, Floats]:
    """Return the log-likelihoods of a wrong row and of a right one, for each point and bin."""
    return np.log(_CURVES), np.log1p(-_CURVES)


def _bins_of(values: Floats) -> Ints:
    """Return the first bin that is not below each value. Dividing is several times as fast as searching."""
    values = values.clip(_BINS[0], _BINS[-1])
    nearest = np.rint((values - _BINS[0]) / _WIDTH).astype(int)
    return np.asarray(nearest + (_BINS[nearest] < values))


class ErrorProbabilities:
    """This estimates each row's probability of an error, from its trained log-odds of being right."""

    def __init__(self, log_odds: Floats, labels: Ints, labelled: Ints) -> None:
        """`labelled` has one row for each label."""
        self._bins = _bins_of(np.nan_to_num(log_odds) - _WIDTH / 2)
        self._rows = labelled[(labels[labelled] < OUTDATED) & np.isfinite(log_odds[labelled])]
        self._is_right = labels[self._rows] == RIGHT

    @cached_property
    def mean(self) -> Floats:
        """Return the posterior mean of each row's probability of an error."""
        return np.asarray((self._posterior @ _CURVES)[self._bins])

    def drawn(self, rows: Ints, count: int) -> Floats:
        """Return these rows' probabilities of an error under `count` draws from the posterior, one draw to a row."""
        points = seeded(0, "curves").choice(len(_CURVES), count, p=self._posterior)
        return np.asarray(_CURVES[points][:, self._bins[rows]])

    @cached_property
    def _posterior(self) -> Floats:
        bins = self._bins[self._rows]
        right, wrong = (np.bincount(bins[rows], minlength=len(_BINS)) for rows in (self._is_right, ~self._is_right))
        if_wrong, if_right = _log_curves()
        weights = _PRIOR + if_wrong @ wrong + if_right @ right
        weights = np.exp(weights - weights.max())
        return np.asarray(weights / weights.sum())
