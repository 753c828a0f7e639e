"""Where the two cuts go."""

from typing import NamedTuple

import numpy as np

from gatecal.arrays import Floats, Mask
from gatecal.stats import binomial
from gatecal.stats.separation import Separation

# A few float32 steps: a cut "just above" a score must stay above it in a float32 engine.
_JUST = 2.0**-21
_FIRST_COVERAGE, _COVERAGE_STEP = 0.10, 0.01


class Goal(NamedTuple):
    far: float | None
    frr: float
    error: float | None = None
    confidence: float = 0.95
    empirical: bool = False


class Band(NamedTuple):
    t_low: float
    t_high: float
    error_tested: bool = True  # False where an error target failed its first test, so that no cut is certified


def fit_band(classes: Separation, goal: Goal, wrong: Floats | None = None) -> Band:
    """The cuts for a goal. `wrong` holds the scores of the positives whose top answer is not theirs."""
    k = binomial.allowed_errors(len(classes.positives), goal.frr, goal.confidence, goal.empirical)
    t_low, t_high, tested = cut_below(classes, classes.positives[k]), -np.inf, True
    if goal.far is not None:
        k = binomial.allowed_errors(len(classes.negatives), goal.far, goal.confidence, goal.empirical)
        t_high = cut_above(classes, classes.negatives[-1 - k])
    if goal.error is None:
        return Band(*_resolve(classes, t_low, t_high))
    errors = _Errors(classes, np.empty(0) if wrong is None else wrong, goal)
    cut, tested = errors.loosest_cut()
    t_high = max(t_high, cut)
    low, high = _resolve(classes, t_low, t_high)
    # The error rate is not monotone, so moving the accept cut is safe only where the target holds there too.
    if high != t_high and not (errors.holds_at(high) and (high > t_high or tested)):
        low, high = min(t_low, t_high), t_high
    return Band(low, high, tested)


def cut_above(classes: Separation, score: float) -> float:
    higher = classes.next_above(score)
    if higher is None:
        return float(score + _JUST * max(abs(score), 1.0))
    middle = float(score / 2 + higher / 2)
    return middle if middle > score else higher  # neighbouring floats have nothing between them


def cut_below(classes: Separation, score: float) -> float:
    lower = classes.next_below(score)
    return float(score - _JUST * max(abs(score), 1.0)) if lower is None else cut_above(classes, lower)


def _resolve(classes: Separation, t_low: float, t_high: float) -> tuple[float, float]:
    """One cut where the classes do not overlap or the cuts cross."""
    if classes.gap:
        cut = cut_above(classes, classes.gap[0])
    elif t_low > t_high:
        cut = t_low / 2 + t_high / 2
        cut = cut_below(classes, cut) if classes.is_observed(cut) else cut
    else:
        return t_low, t_high
    return cut, cut


class _Errors:
    """Wrong answers among the accepted, as the accept cut falls."""

    def __init__(self, classes: Separation, wrong: Floats, goal: Goal) -> None:
        assert goal.error is not None
        self.classes, self.goal, self.rate = classes, goal, goal.error
        self.scores = np.sort(np.concatenate([classes.positives, classes.negatives]))
        self.wrong = np.sort(np.concatenate([wrong[~np.isnan(wrong)], classes.negatives]))

    def holds_at(self, cut: float) -> bool:
        rows, errors = (int(len(side) - side.searchsorted(cut)) for side in (self.scores, self.wrong))
        if self.goal.empirical:
            return errors <= self.rate * rows + 1e-9
        return binomial.certifies(errors, rows, self.rate, self.goal.confidence)

    def loosest_cut(self) -> tuple[float, bool]:
        """Fixed-sequence testing from strict to loose: stop at the first cut that fails, and keep the one before."""
        total = len(self.scores)
        # With fewer accepted rows than this, one error would end the sequence at its start.
        first = max(_FIRST_COVERAGE * total, binomial.rows_needed(0, self.rate, self.goal.confidence))
        counts = np.ceil([*np.arange(first, total, _COVERAGE_STEP * total), total]).astype(int).clip(max=total)
        passed = None
        for count in counts:
            cut = cut_below(self.classes, self.scores[-count])
            if self.holds_at(cut):
                passed = cut
            elif not self.goal.empirical:
                break
        return (cut_above(self.classes, self.wrong[-1]), False) if passed is None else (passed, True)


class Outcome(NamedTuple):
    """What cuts did to labelled rows, in counts."""

    positives: int
    negatives: int
    accepted: int
    rejected: int
    false_accepts: int
    false_rejects: int
    wrong_answers: int

    @classmethod
    def of(cls, accepted: Mask, rejected: Mask, is_positive: Mask, wrong_answer: Mask) -> "Outcome":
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
        """The errors and the rows behind "far", "frr" or "error"."""
        return {
            "far": (self.false_accepts, self.negatives),
            "frr": (self.false_rejects, self.positives),
            "error": (self.false_accepts + self.wrong_answers, self.accepted),
        }[rate]

    def rate(self, rate: str) -> float:
        errors, rows = self.counts(rate)
        return errors / rows if rows else 0.0
