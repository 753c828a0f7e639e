"""What a policy did to labelled rows, in counts, and the bounds that follow from them."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.stats import binomial
from gatecal.stats.cuts import Goal
from gatecal.stats.error_rate import Accepted

RATES = ("far", "frr", "error")


class DecisionCounts(NamedTuple):
    positives: int
    negatives: int
    accepted: int
    rejected: int
    false_accepts: int
    false_rejects: int
    wrong_answers: int

    @classmethod
    def of(cls, accepted: Mask, rejected: Mask, is_positive: Mask, wrong_answer: Mask) -> "DecisionCounts":
        negative = ~is_positive
        masks = (is_positive, negative, accepted, rejected, accepted & negative, rejected & is_positive)
        return cls(*(int(np.count_nonzero(mask)) for mask in (*masks, accepted & wrong_answer)))

    @property
    def rows(self) -> int:
        return self.positives + self.negatives

    @property
    def undecided(self) -> float:
        return (self.rows - self.accepted - self.rejected) / self.rows

    def counts(self, rate: str) -> tuple[int, int]:
        """Return the errors and the rows behind "far", "frr" or "error"."""
        return {
            "far": (self.false_accepts, self.negatives),
            "frr": (self.false_rejects, self.positives),
            "error": (self.false_accepts + self.wrong_answers, self.accepted),
        }[rate]

    def rate(self, rate: str) -> float:
        errors, rows = self.counts(rate)
        return errors / rows if rows else 0.0

    def among_accepted(self, negative_weight: float) -> Accepted:
        right = self.accepted - self.false_accepts - self.wrong_answers
        return Accepted(right, self.false_accepts, self.wrong_answers, negative_weight)

    def bounds(self, goal: Goal, least_error_bound: float = 0.0, parts: int = 1) -> dict[str, float]:
        """Return the upper bound of each rate, where the rows fall into so many parts with cuts of their own.

        A fitted cut stops just short of one more error. The binomial bound allows for one such cut, so each further
        part adds an error to the count.
        """
        more = parts - 1
        accepted = self.among_accepted(goal.negative_weight)
        error = accepted._replace(negatives=accepted.negatives + more).bound(goal.confidence)
        return {
            "far": binomial.upper_bound(self.false_accepts + more, self.negatives, goal.confidence),
            "frr": binomial.upper_bound(self.false_rejects + more, self.positives, goal.confidence),
            "error": max(error, least_error_bound),
        }


def meets(bounds: dict[str, float], goal: Goal) -> bool:
    """Return whether the bound of every target in force is within it."""
    return all(bounds[name] <= rate * (1 + 1e-12) for name in RATES if (rate := getattr(goal, name)))
