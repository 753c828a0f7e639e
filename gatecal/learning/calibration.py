"""The probability that accepting is right, and the moving cut, from whatever signals a gate has."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.learning.logistic import fit_logistic, sigmoid
from gatecal.learning.terms import Terms

WINDOW = 3000  # the pieces of feedback that are fitted on
LEAST = 150
_REFIT_EVERY = 50
_RECENT_REQUESTS = 2000
_RIDGE = 0.2  # times the number of weights, so that more signals do not make the fit surer of itself


class Example(NamedTuple):
    """A piece of feedback, with the signals as they were when its request came."""

    signals: Floats
    right: bool
    weight: float = 1.0  # the requests that it stands for: 1 / its chance of being escalated, or 0 if it was served


@dataclass(frozen=True)
class Calibration:
    """A logistic regression in which each signal may bend at its mean, and recent traffic as it scores it."""

    low: Floats
    high: Floats
    mean: Floats
    spread: Floats
    weights: Floats
    cuts: Floats  # falling
    errors: Floats  # the expected error of the recent traffic at or above each cut
    shares: Floats  # the share of that traffic

    @classmethod
    def fit(cls, signals: Floats, right: Mask, requests: Floats) -> "Calibration":
        """The rows are oldest first, and `requests` says how many each stands for."""
        low, high = np.quantile(signals, [0.002, 0.998], axis=0)
        clipped = signals.clip(low, high)
        mean = clipped.mean(axis=0)
        spread = np.where(high > low, clipped.std(axis=0), 1)
        design = _design((clipped - mean) / spread)
        slopes = design.shape[1] - 1
        weights = fit_logistic(design, right, np.append(np.full(slopes, _RIDGE * slopes), _RIDGE))
        is_recent = (np.cumsum(requests[::-1])[::-1] - requests < _RECENT_REQUESTS) & (requests > 0)
        doubts, ties = np.unique(1 - _rounded(design[is_recent] @ weights), return_inverse=True)
        counts = np.bincount(ties, requests[is_recent], len(doubts))
        cuts = np.round(1 - doubts, 9)
        errors = np.cumsum(counts * doubts) / np.cumsum(counts)
        return cls(low, high, mean, spread, weights, cuts, errors, np.cumsum(counts) / (counts.sum() or 1))

    def standardised(self, signals: Floats) -> Floats:
        standard: Floats = (signals.clip(self.low, self.high) - self.mean) / self.spread
        return standard

    def probability(self, signals: Floats) -> Floats:
        """One for each row. It is 0 where a signal is not a finite number."""
        design = _design(self.standardised(signals))
        return np.where(np.isfinite(signals).all(axis=1), _rounded(design @ self.weights), 0)

    def cut(self, terms: Terms, balance: float) -> float:
        """The loosest cut at which recent traffic's expected error is the budget's aim, or infinity if there is none.

        A budget fills only through requests that reach the cut. So the surest quarter of what a full budget would
        accept always does, or a low budget whose aim is out of reach would stay low for good.

        Easy traffic would let every request pass, and with them those of a new intent, which would then teach nothing.
        So an answer that is more likely wrong than right never passes.
        """
        now, at_best = self.errors.searchsorted([terms.aim(balance), terms.aim(terms.full)], side="right")
        return max(float(self.cuts[max(now - 1, at_best // 4)]), 0.5) if at_best else np.inf

    def expected(self, terms: Terms) -> tuple[float, float]:
        """The share of recent traffic that a full budget would accept, and its expected error."""
        passing = int((self.cuts >= self.cut(terms, terms.full)).sum())
        return (
            (round(float(self.shares[passing - 1]), 6), round(float(self.errors[passing - 1]), 6))
            if passing
            else (0, 0)
        )


def _design(standard: Floats) -> Floats:
    return np.column_stack([standard, np.maximum(standard, 0), np.ones(len(standard))])


def _rounded(log_odds: Floats) -> Floats:
    """Probabilities that are equal for equal signals in any batch, so that all of a tie lie on one side of a cut."""
    return np.round(sigmoid(log_odds), 9)


class Calibrator:
    """The recent feedback, and the calibration that was last fitted on it. A pair or scores gate needs no more."""

    def __init__(self) -> None:
        self.examples: deque[Example] = deque(maxlen=WINDOW)
        self.calibration: Calibration | None = None
        self.unfitted = 0

    def probability(self, signals: Floats) -> Floats:
        return self.calibration.probability(signals) if self.calibration else np.zeros(len(signals))

    def cut(self, terms: Terms, balance: float) -> float:
        return self.calibration.cut(terms, balance) if self.calibration else np.inf

    def learn(self, example: Example) -> None:
        if np.isfinite(example.signals).all():
            self.examples.append(example)
            self.unfitted += 1

    def refit(self) -> None:
        """Fit again if enough feedback is new."""
        if len(self.examples) >= LEAST and self.unfitted >= _REFIT_EVERY:
            self.calibration = Calibration.fit(*self.arrays())
            self.unfitted = 0

    def arrays(self) -> tuple[Floats, Mask, Floats]:
        signals, right, weights = zip(*self.examples, strict=True) if self.examples else ((), (), ())
        return np.array(signals, float), np.array(right, bool), np.array(weights, float)
