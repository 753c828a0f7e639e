"""The prior is what a pool's held-out items show about each score, before any row is labelled."""

from typing import NamedTuple

import numpy as np

from gatecal.record.learned import LearnedModel

RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


class Prior(NamedTuple):
    model: LearnedModel
    coverages: dict[str, list[float]]  # A cut on each statistic accepts at most this much at each of RATES.

    def coverage(self, statistic: str, rate: float) -> float:
        return float(np.interp(rate, RATES, self.coverages[statistic]))

    def best_of(self, statistics: list[str], rate: float) -> str:
        """Half the rate counts too: a statistic that errs among its surest rows fails the first tests."""
        return max(statistics, key=lambda name: self.coverage(name, rate) + self.coverage(name, rate / 2))
