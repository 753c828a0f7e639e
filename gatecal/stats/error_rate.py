"""The share of accepted rows that are wrong: its bound at any mix of classes, and the cuts at which to test it."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from gatecal.stats import binomial

# The shares of the risk for the first cut and for the one at a fifth of the rows.
FIRST_SHARE = 0.4
_FIFTH_SHARE = 0.4
_FINE_STEPS_FROM = 0.10
_COVERAGE_STEP = 0.01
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
        """Apply Clopper-Pearson to the odds of an error.

        Errors are scaled so that none counts for more than one row.
        """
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
    """Return the error rate among the sample's accepted rows that proves `rate` in traffic."""
    return rate if weight <= 1 else rate / (rate + weight * (1 - rate))


@lru_cache(64)
def sequence(rows: int, rate: float, confidence: float) -> list[tuple[int, float]]:
    """Return the cuts to test, strictest first: how many rows each accepts, and its own share of the allowed risk.

    No label goes into this. The first cut is the first that could pass, which rare positives need. One early error
    would end a plain sequence there, so most of the risk is kept for fresh starts: at a fifth of the rows, where common
    positives give a test its power, and at each halving of that.
    """
    tenth = _FINE_STEPS_FROM * rows
    least = binomial.rows_needed(0, rate, confidence)
    if tenth <= least:  # too few rows to share the risk
        tenth = least
        starts = {min(least, rows): 1.0}
    else:
        first = binomial.rows_needed(0, rate, 1 - (1 - confidence) * FIRST_SHARE)
        between = [math.ceil(tenth / 2**halvings) for halvings in range(int(math.log2(max(tenth / first, 1))))] or [
            first
        ]
        shares = [(first, FIRST_SHARE), (math.ceil(2 * tenth), _FIFTH_SHARE)]
        shares += [(count, (1 - FIRST_SHARE - _FIFTH_SHARE) / len(between)) for count in between]
        starts = {count: sum(share for at, share in shares if at == count) for count, _ in shares}
    early = [
        np.geomspace(low, high, math.ceil(math.log(high / low, _EARLY_STEP)) + 1).round()
        for low, high in pairwise(sorted({*starts, math.ceil(tenth)}))
        if min(starts) <= low and high <= math.ceil(tenth)
    ]
    counts = np.concatenate([*early, list(starts), np.ceil(np.arange(tenth, rows, _COVERAGE_STEP * rows)), [rows]])
    return [(count, starts.get(count, 0.0)) for count in np.unique(counts.clip(min(starts), rows)).astype(int).tolist()]
