"""The share of positives in unlabelled traffic, from how many of its scores are high.

Above any threshold lie p · TPR + (1 - p) · FPR of the traffic, if its positives and its negatives score like the
labelled ones. That gives p.
"""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.stats import binomial

_POSITIVES_BELOW = (0.1, 0.4, 0.7)  # a low threshold suits common positives, and a high one rare ones


class Interval(NamedTuple):
    low: float
    high: float


def share_of_positives(positives: Floats, negatives: Floats, traffic: Floats, confidence: float) -> Interval:
    """Bound the share of positives. Each end holds at this confidence, and NaN is below every threshold."""
    each = 1 - (1 - confidence) / (3 * len(_POSITIVES_BELOW))
    lows = [0.0]
    highs = [1.0]
    for threshold in np.nanquantile(positives, _POSITIVES_BELOW, method="lower"):
        tpr, fpr, seen = (_share_from(threshold, scores, each) for scores in (positives, negatives, traffic))
        if tpr.low > fpr.high:
            lows.append((seen.low - fpr.high) / (tpr.high - fpr.high))
            highs.append((seen.high - fpr.low) / (tpr.low - fpr.low))
    high = max(min(highs), 0.0)
    return Interval(min(max(lows), high), high)


def _share_from(threshold: float, scores: Floats, confidence: float) -> Interval:
    above = int(np.count_nonzero(scores >= threshold))
    low = 1 - binomial.upper_bound(len(scores) - above, len(scores), confidence)
    return Interval(low, binomial.upper_bound(above, len(scores), confidence))
