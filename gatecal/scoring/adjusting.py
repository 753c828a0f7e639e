"""Learned scores for few labels: linear ones, which a ridge keeps near their start. They need no scikit-learn."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit

from gatecal.base.arrays import Floats, Mask
from gatecal.record.learned import LearnedModel, Signal
from gatecal.scoring.learned import LearnedScore, Signals
from gatecal.stats.logistic import fit_with_ridges

OUTLIERS = 0.1  # the percent at each end that a signal is clipped at
_DIGITS = 7  # Further digits differ from one processor to the next.
_RIDGE_OF_A_NEW_LEVEL = 0.1
_GUESSED_WEIGHT = 2.0
_GUESSED_LEVEL = -3.0
_RIDGE_AROUND_A_GUESS = 1.0
_LEAST_SPREAD_OF_A_LIKENESS = 0.05  # Without it, the ridge would not hold a signal that is nearly always 0.
_ROUNDS = 4
_SMALL_WEIGHT = 0.1
SLIPS = 0.03  # the share of labels that is taken to be wrong
_ROUNDS_OF_TRUST = 2
# For a prior from the pool: its level may be far off, its slope less so, and a single weight hardly.
_RIDGE_OF_THE_LEVEL = 1.0
_RIDGE_OF_THE_SLOPE = 10.0
_RIDGE_OF_A_WEIGHT = 30.0


def fitted_anew(everything: Signals, labelled: Signals, right: Mask, ridges: Mapping[str, float]) -> LearnedModel:
    """The signals that have a ridge are read. `everything` gives their ranges, and needs no labels."""
    described = (_described(name, everything[name], OUTLIERS) for name in ridges if np.isfinite(everything[name]).any())
    signals = [signal for signal in described if signal.high > signal.low]
    start = _blank(signals)
    if not signals:
        return start
    spread = _spread(start, everything)
    design = _standardised(start, labelled, spread)
    own = np.array([ridges[signal.name] for signal in signals])
    weights: Floats = np.ones(len(signals) + 1)
    # Few signals matter, as a rule. So a weight that has come out small is held harder in the next round.
    for _ in range(_ROUNDS):
        holding = own / np.hypot(weights[:-1], _SMALL_WEIGHT)
        weights = fit_with_ridges(design, right, np.append(holding, _RIDGE_OF_A_NEW_LEVEL))
    return _with(start, weights[:-1] / spread, weights[-1])


class FitFromAGuess:
    """One signal is known to go with being right, so its weight is drawn toward a high one, and not toward 0."""

    def __init__(self, everything: Signals, guess: str) -> None:
        # Nothing is clipped: where duplicates are rare, they are the outliers.
        described = (_described(name, values, 0) for name, values in everything.items() if len(values))
        signals = [signal for signal in described if signal.high > signal.low or signal.name == guess]
        self._start = _blank(signals)
        self._spread = _spread(self._start, everything, _LEAST_SPREAD_OF_A_LIKENESS) if signals else np.empty(0)
        self._guessed = np.array([*(_GUESSED_WEIGHT * (signal.name == guess) for signal in signals), _GUESSED_LEVEL])

    def __call__(self, labelled: Signals, right: Mask) -> LearnedModel:
        if not self._start.signals:
            return self._start
        design = _standardised(self._start, labelled, self._spread)
        ridges = np.append(np.full(len(self._spread), _RIDGE_AROUND_A_GUESS), _RIDGE_OF_A_NEW_LEVEL)
        weights = self._guessed + _fit_despite_slips(design, right, ridges, design @ self._guessed)
        return _with(self._start, weights[:-1] / self._spread, weights[-1])


def adjusted(start: LearnedModel, everything: Signals, labelled: Signals, right: Mask) -> LearnedModel:
    """Return the linear model `start`, moved as far as these labels call for."""
    if not len(right):
        return start
    spread = _spread(start, everything)
    design = _standardised(start, labelled, spread)
    before = np.array([signal.weight for signal in start.signals])
    log_odds = start.intercept + design[:, :-1] @ (before * spread)
    ridges = np.array([*[_RIDGE_OF_A_WEIGHT] * len(before), _RIDGE_OF_THE_LEVEL, _RIDGE_OF_THE_SLOPE])
    *moves, level, slope = fit_with_ridges(np.column_stack([design, log_odds]), right, ridges, log_odds)
    return _with(start, (1 + slope) * before + np.array(moves) / spread, (1 + slope) * start.intercept + level)


def sharpened(model: LearnedModel, factor: float) -> LearnedModel:
    return _with(model, factor * np.array([signal.weight for signal in model.signals]), factor * model.intercept)


def _fit_despite_slips(design: Floats, right: Mask, ridges: Floats, start: Floats) -> Floats:
    """Each label counts by the chance that it is no slip, as a fit on the other labels sees it."""
    trust = np.ones(len(right))
    for _ in range(_ROUNDS_OF_TRUST):
        weights = fit_with_ridges(design, right, ridges, start, trust)
        log_odds = start + design @ weights
        fitted = expit(log_odds)
        curvatures = trust * fitted * (1 - fitted)
        variances = np.vecdot(design, np.linalg.solve(design.T * curvatures @ design + np.diag(ridges), design.T).T)
        # One Newton step takes each label out of the fit. The others say little about a row that is unlike them all.
        variances /= 1 - curvatures * variances
        without = (log_odds - trust * (right - fitted) * variances) / np.sqrt(1 + np.pi / 8 * variances)
        expected = expit(np.where(right, without, -without))
        trust = (1 - SLIPS) * expected / ((1 - SLIPS) * expected + SLIPS * (1 - expected))
    return fit_with_ridges(design, right, ridges, start, trust)


def _blank(signals: list[Signal]) -> LearnedModel:
    return LearnedModel(intercept=0, signals=signals, trees=[], word_weights=None, accepts_equal_texts=False, fields=0)


def _described(name: str, values: Floats, outliers: float) -> Signal:
    low, high = np.nanpercentile(values, [outliers, 100 - outliers], method="nearest")
    mean = _rounded(np.nanmean(values.clip(low, high)))
    return Signal(name=name, low=float(low), high=float(high), mean=mean, weight=0.0)


def _spread(model: LearnedModel, everything: Signals, least: float = 0) -> Floats:
    spread = LearnedScore(model).matrix(everything).std(axis=0).clip(least)
    return np.where(spread > 1e-9, spread, 1)


def _standardised(model: LearnedModel, labelled: Signals, spread: Floats) -> Floats:
    """Return the labelled rows' values with a column of ones after them."""
    values = (LearnedScore(model).matrix(labelled) - [signal.mean for signal in model.signals]) / spread
    return np.column_stack([values, np.ones(len(values))])


def _with(model: LearnedModel, weights: Floats, intercept: float) -> LearnedModel:
    signals = [replace(signal, weight=_rounded(weight)) for signal, weight in zip(model.signals, weights, strict=True)]
    return replace(model, signals=signals, intercept=_rounded(intercept))


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
