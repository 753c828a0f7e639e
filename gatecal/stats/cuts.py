"""Where the two cuts go."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.stats import binomial, error_rate
from gatecal.stats.error_rate import Accepted
from gatecal.stats.separation import Separation

# A few float32 steps: a cut "just above" a score must stay above it in a float32 engine.
_JUST = 2.0**-21


class Goal(NamedTuple):
    far: float | None
    frr: float
    error: float | None = None
    confidence: float = 0.95
    empirical: bool = False
    negative_weight: float = 1.0  # `Accepted` explains this weight.


class Band(NamedTuple):
    t_low: float
    t_high: float
    error_bound: float = 0.0  # the least that can be claimed for a cut that was picked by its error rate


class Rows(NamedTuple):
    """These are labelled rows. Higher scores are better."""

    scores: Floats
    is_positive: Mask
    wrong_answer: Mask
    never_accepted: Mask
    never_decided: Mask  # These rows are always escalated.

    def sample(self, classes: Separation | None = None) -> "Sample":
        """`classes` spares sorting the scores, where that has been done."""
        classes = classes or Separation.of(np.where(self.never_decided, np.nan, self.scores), self.is_positive)
        acceptable = ~self.never_accepted
        escalated = self.is_positive[self.never_decided & ~np.isnan(self.scores)]
        return Sample(
            classes,
            None if acceptable.all() else Separation.of(self.scores[acceptable], self.is_positive[acceptable]),
            np.sort(self.scores[self.wrong_answer & acceptable & ~np.isnan(self.scores)]),
            int(escalated.sum()),
            int((~escalated).sum()),
        )


@dataclass(frozen=True)
class Sample:
    """The scores are sorted. A row that a guard holds back can be no error, and still counts as a row of its class."""

    classes: Separation
    past_the_guards: Separation | None = None  # the rows that may be accepted, where that is not all of them
    wrong_answers: Floats = field(default_factory=lambda: np.empty(0))
    escalated_positives: int = 0
    escalated_negatives: int = 0

    @property
    def acceptable(self) -> Separation:
        return self.past_the_guards or self.classes

    def accepted(self, cut: float, weight: float) -> Accepted:
        acceptable = self.acceptable
        sides = (acceptable.positives, acceptable.negatives, self.wrong_answers)
        positives, negatives, wrong = [len(side) - int(side.searchsorted(cut)) for side in sides]
        return Accepted(positives - wrong, negatives, wrong, weight)


def fit_band(sample: Sample, goal: Goal) -> Band:
    classes = sample.classes

    def allowed(rows: int, rate: float) -> int:
        return binomial.allowed_errors(rows, rate, goal.confidence, goal.empirical)

    k = allowed(len(classes.positives) + sample.escalated_positives, goal.frr)
    t_low = cut_below(classes, classes.positives[min(k, len(classes.positives) - 1)])
    t_high = -np.inf
    if goal.far is not None:
        k = allowed(len(classes.negatives) + sample.escalated_negatives, goal.far)
        negatives = sample.acceptable.negatives
        t_high = cut_above(classes, negatives[-1 - k] if k < len(negatives) else classes.negatives[0])
    if goal.error is None:
        return Band(*_resolve(classes, t_low, t_high))
    errors = _ErrorTarget(sample, goal, goal.error)
    cut, bound = errors.observed_cut() if goal.empirical else errors.certified_cut()
    t_high = max(t_high, cut)
    low, high = _resolve(classes, t_low, t_high)
    # The error rate is not monotone, so moving the accept cut is safe only where the target holds there too.
    found = goal.empirical or bound <= goal.error
    if high != t_high and not (errors.holds_at(high) and (high > t_high or found)):
        low = min(t_low, t_high)
        high = t_high
    return Band(low, high, bound)


def cut_above(classes: Separation, score: float) -> float:
    higher = classes.next_above(score)
    if higher is None:
        return float(score + _JUST * max(abs(score), 1.0))
    middle = float(score / 2 + higher / 2)
    return middle if middle > score else higher  # neighbouring floats have nothing between them


def cut_below(classes: Separation, score: float) -> float:
    return _cuts_below(classes, np.array([score]))[0]


def _cuts_below(classes: Separation, scores: Floats) -> list[float]:
    """Return a cut between each of these observed scores and the next lower one."""
    lower = classes.next_below(scores)
    middle = lower / 2 + scores / 2
    between = np.where(middle > lower, middle, scores)
    cuts: list[float] = np.where(np.isnan(lower), scores - _JUST * np.maximum(abs(scores), 1.0), between).tolist()
    return cuts


def _resolve(classes: Separation, t_low: float, t_high: float) -> tuple[float, float]:
    """Return a single cut where the classes do not overlap or the cuts cross."""
    if classes.gap:
        cut = cut_above(classes, classes.gap[0])
    elif t_low > t_high:
        cut = t_low / 2 + t_high / 2
        cut = cut_below(classes, cut) if classes.is_observed(cut) else cut
    else:
        return t_low, t_high
    return cut, cut


class _ErrorTarget:
    """This finds the accept cut for a target on the error rate, and the bound that this search leaves valid."""

    def __init__(self, sample: Sample, goal: Goal, rate: float) -> None:
        self.sample = sample
        self.goal = goal
        self.rate = rate
        self.risk = 1 - goal.confidence
        scores = np.sort(np.concatenate([sample.acceptable.positives, sample.acceptable.negatives]))
        steps = error_rate.sequence(len(scores), error_rate.sample_rate(rate, goal.negative_weight), goal.confidence)
        steps = [(count, share) for count, share in steps if count]
        cuts = _cuts_below(sample.classes, scores[[-count for count, _ in steps]])
        self.steps = [(cut, share) for cut, (_, share) in zip(cuts, steps, strict=True)]

    def holds_at(self, cut: float) -> bool:
        if self.goal.empirical:
            return self.sample.accepted(cut, self.goal.negative_weight).rate <= self.rate + 1e-12
        return self._bound(cut, 1) <= self.rate

    def certified_cut(self) -> tuple[float, float]:
        """In Wiens's fallback procedure, a passed cut hands on its share of the risk, and a failed one loses it."""
        held = 0.0
        passed = None
        for cut, share in self.steps:
            held += share
            if held and self._bound(cut, held) <= self.rate:
                passed = cut
            else:
                held = 0.0
        if passed is not None:
            return passed, self.rate
        cut = self._above_every_error()
        first, share = self.steps[0] if self.steps else (np.inf, 1.0)
        clean = self._bound(cut, share)
        return cut, clean if clean > self.rate else self._bound(first, share)

    def observed_cut(self) -> tuple[float, float]:
        """Return the loosest cut whose observed rate is within the target.

        Its bound pays for every cut that was tried.
        """
        loosest_first = sorted(cut for cut, _ in self.steps)
        cut = next(filter(self.holds_at, loosest_first), self._above_every_error())
        return cut, self._bound(cut, 1 / (len(self.steps) + 1))

    def _bound(self, cut: float, share: float) -> float:
        return self.sample.accepted(cut, self.goal.negative_weight).bound(1 - share * self.risk)

    def _above_every_error(self) -> float:
        sample = self.sample
        errors = [sample.classes.negatives[0], *sample.acceptable.negatives[-1:], *sample.wrong_answers[-1:]]
        return cut_above(sample.classes, max(errors))
