"""How well scores separate two classes. One tie-aware count lies under every curve."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Mask

Z_95 = 1.959963984540054


class Auc(NamedTuple):
    value: float
    low: float
    high: float


class Separation:
    """The sorted scores of the positives and the negatives. Rows without a score are left out."""

    def __init__(self, positives: Floats, negatives: Floats) -> None:
        self.positives = _sorted_numbers(positives)
        self.negatives = _sorted_numbers(negatives)

    @classmethod
    def of(cls, scores: Floats, is_positive: Mask) -> "Separation":
        return cls(scores[is_positive], scores[~is_positive])

    @property
    def has_both(self) -> bool:
        return len(self.positives) > 0 and len(self.negatives) > 0

    @property
    def gap(self) -> tuple[float, float] | None:
        """Return the highest negative and the lowest positive, where the classes do not overlap."""
        low = float(self.negatives[-1])
        high = float(self.positives[0])
        return (low, high) if low < high else None

    def rates(self, threshold: Any) -> tuple[Any, Any]:
        """Return the FAR and FRR of accepting at or above a threshold, or each of an array of them."""
        accepted = len(self.negatives) - self.negatives.searchsorted(threshold)
        return accepted / len(self.negatives), self.positives.searchsorted(threshold) / len(self.positives)

    def next_above(self, score: float) -> float | None:
        found = [side[i] for side in self._sides if (i := side.searchsorted(score, "right")) < len(side)]
        return float(min(found)) if found else None

    def next_below(self, scores: Floats) -> Floats:
        """Return the next lower score, or NaN where there is none."""
        found = np.full(len(scores), np.nan)
        for side in filter(len, self._sides):
            places = side.searchsorted(scores)
            found = np.fmax(found, np.where(places > 0, side[places - 1], np.nan))
        return found

    def is_observed(self, score: float) -> bool:
        return any(side.searchsorted(score) < side.searchsorted(score, "right") for side in self._sides)

    def auc(self) -> Auc:
        """Return the AUC, a tie counting one half, with DeLong's 95% interval."""
        wins = _share_below(self.positives, self.negatives)
        losses = _share_below(self.negatives, self.positives)
        variance = sum(float(share.var(ddof=1)) / len(share) for share in (wins, losses) if len(share) > 1)
        value = float(wins.mean())
        margin = Z_95 * variance**0.5
        return Auc(value, max(value - margin, 0.0), min(value + margin, 1.0))

    def equal_error(self) -> tuple[float, float]:
        """Return the mean of FAR and FRR where they are closest, and the threshold there."""
        if self.gap:
            return 0.0, sum(self.gap) / 2

        def imbalance(threshold: float) -> float:
            far, frr = self.rates(threshold)
            return float(frr - far)

        candidates: list[float] = []
        for side in self._sides:
            crossing = bisect_left(side, 0.0, key=imbalance)
            candidates += side[max(crossing - 1, 0) : crossing + 1].tolist()
        best = min(candidates, key=lambda threshold: (abs(imbalance(threshold)), -threshold))
        return float(sum(self.rates(best)) / 2), best

    def roc(self, points: int) -> tuple[Floats, Floats, Floats]:
        """Return thresholds from high to low at about this many quantiles, with FAR and FRR at each."""
        picks = [side[np.linspace(0, len(side) - 1, points // 2).astype(int)] for side in self._sides]
        thresholds = np.unique(np.concatenate(picks))[::-1]
        return thresholds, *self.rates(thresholds)

    @property
    def _sides(self) -> tuple[Floats, Floats]:
        return self.positives, self.negatives


def auc_difference(before: Floats, after: Floats, is_positive: Mask) -> tuple[float, float]:
    """Return by how much the AUC of the same rows changed, and DeLong's variance of that."""

    def placements(scores: Floats, side: Mask) -> Floats:
        return _share_below(scores[side], np.sort(scores[~side]))

    wins, losses = (placements(after, side) - placements(before, side) for side in (is_positive, ~is_positive))
    return float(wins.mean()), sum(float(side.var(ddof=1)) / len(side) for side in (wins, losses) if len(side) > 1)


def _sorted_numbers(scores: Floats) -> Floats:
    ordered = np.sort(np.asarray(scores, dtype=np.float64))
    return ordered[: ordered.searchsorted(np.nan)]


def _share_below(scores: Floats, others: Floats) -> Floats:
    below = others.searchsorted(scores)
    twice = below * 2
    tied = others.take(below, mode="clip") == scores
    twice[tied] += others.searchsorted(scores[tied], "right") - below[tied]
    return twice / (2 * len(others))
