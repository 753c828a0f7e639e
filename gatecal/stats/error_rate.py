"""The share of accepted rows that are wrong: its bound at any mix of classes, and the cuts at which to test it."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from gatecal.stats import binomial

_USUAL_START, _COVERAGE_STEP = 0.10, 0.01
_EARLY_STEP = 1.04


class Accepted(NamedTuple):
    """The accepted rows, in counts.

    `weight` is how many times more common negatives are in traffic than in the sample, as odds against positives.
    """

    right: float
    negatives: float
    wrong_answers: float
    weight: float = 1.0

    @property
    def rate(self) -> float:
        errors = self.weight * self.negatives + self.wrong_answers
        return errors / (errors + self.right) if errors else 0.0

    def bound(self, confidence: float) -> float:
        """Clopper-Pearson on the odds of an error. Errors are scaled so that none counts for more than one row."""
        if not self.right:
            return 1.0
        scale = max(self.weight, 1.0)
        errors = (self.weight * self.negatives + self.wrong_answers) / scale
        share = float(special.betaincinv(errors + 1, self.right, confidence))
        return share if scale == 1 else scale * share / (scale * share + 1 - share)


def negative_weight(positives: int, negatives: int, prevalence: float | None) -> float:
    if prevalence is None or not (positives and negatives):
        return 1.0
    return (1 - prevalence) / prevalence * positives / negatives


def sample_rate(rate: float, weight: float) -> float:
    """The error rate among the sample's accepted rows that proves `rate` in traffic."""
    return rate if weight <= 1 else rate / (rate + weight * (1 - rate))


def sequence(rows: int, rate: float, confidence: float) -> list[tuple[int, float]]:
    """The cuts to test, strictest first: how many rows each accepts, and its own share of the allowed risk.

    No label goes into this. The first cut is the first that could pass, which rare positives need. One early error
    would end a plain sequence there, so half of the risk is kept for fresh starts, at doubling sizes up to a tenth
    of the rows.
    """
    usual, first = _USUAL_START * rows, binomial.rows_needed(0, rate, 1 - (1 - confidence) / 2)
    if usual <= first:
        usual = max(usual, binomial.rows_needed(0, rate, confidence))
        starts = {min(math.ceil(usual), rows): 1.0}
    else:
        later = [math.ceil(usual / 2**halvings) for halvings in range(max(int(math.log2(usual / first)), 1))]
        starts = {first: 0.5, **{count: 0.5 / len(later) for count in later}}
    early = [
        np.geomspace(low, high, math.ceil(math.log(high / low, _EARLY_STEP)) + 1).round()
        for low, high in pairwise(sorted(starts))
    ]
    counts = np.concatenate([*early, np.ceil(np.arange(usual, rows, _COVERAGE_STEP * rows)), [rows]])
    return [(count, starts.get(count, 0.0)) for count in np.unique(counts.clip(max=rows)).astype(int).tolist()]
