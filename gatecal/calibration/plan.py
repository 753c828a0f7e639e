"""What is chosen from labels before any cut is certified: the statistic, the answers' offsets and a second stage.

The choices look at the design rows only, so the other rows are still a fresh sample for the cuts.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Mask
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.learned import AnswerOffsets
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.schema import SecondCuts, Selection
from gatecal.record.settings import LEARNED, Settings
from gatecal.stats import binomial
from gatecal.stats.cuts import Band, Goal, Rows, fit_band
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.logistic import fit_line, group_offsets
from gatecal.stats.separation import Separation
from gatecal.stats.two_stage import first_band, fit_two_stage

_LEAST_OF_EACH_CLASS = 10
_LEAST_GAIN = 0.02
_LEARNED_GAIN = 0.01
_SHARES_OF_TARGET = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Plan:
    """How to fit cuts on any rows."""

    goal: Goal
    guards: Guards
    band: Band | None = None  # the first scores that go to the second stage, higher being better
    selection: Selection | None = None
    first_weight: float = 0.0  # of the first score, in the one that the second stage cuts

    def fitting_rows(self, scored: ScoredRows) -> Rows:
        return scored.for_fitting(self.guards, two_stages=self.band is not None)

    def sends(self, scored: ScoredRows) -> Mask:
        scores = scored.turned(scored.scores)
        return (scores >= self.band.t_low) & (scores < self.band.t_high) if self.band else np.zeros(len(scored), bool)

    def fit(self, scored: ScoredRows) -> tuple[Cuts, float]:
        """The cuts in the user's units, and the least bound on the error rate that can be claimed for them."""
        rows = self.fitting_rows(scored)
        second = None
        if self.band is None or scored.second_scores is None:
            band = fit_band(rows.sample(scored.classes), self.goal)
        else:
            blended = scored.second_scores + (self.first_weight and self.first_weight * scored.scores)
            band, low, high = fit_two_stage(rows, blended, self.band, self.goal)
            start, end = sorted(map(scored.turned, self.band[:2]))
            second = SecondCuts(band_low=start, band_high=end, t_low=low, t_high=high, first_weight=self.first_weight)
        t_low, t_high = sorted(map(scored.turned, band[:2]))
        return Cuts(t_low, t_high, scored.is_distance, second), band.error_bound

    def outcome(self, scored: ScoredRows, cuts: Cuts) -> DecisionCounts:
        """What one pair of cuts, behind the guards, does to these rows."""
        return scored.outcome(Policy(cuts, self.guards, per_answer=scored.per_answer))

    def merit(self, design: ScoredRows) -> float:
        """How much the plan decides on the design rows at their observed rates; for an error target, accepts."""

        def outcome_at(error: float | None) -> DecisionCounts:
            goal = self.goal._replace(empirical=True, error=error)
            return self.outcome(design, replace(self, goal=goal).fit(design)[0])

        if self.goal.error is None:
            return 1 - outcome_at(None).undecided
        # Stricter targets count too: a statistic that errs among its surest rows fails the sequence's first tests.
        outcomes = [outcome_at(self.goal.error * share) for share in _SHARES_OF_TARGET]
        return float(np.mean([outcome.accepted / outcome.rows for outcome in outcomes]))


def prevalence_of(scored: ScoredRows, settings: Settings) -> float | None:
    """The share of positives at which the error rate is bounded, where that is not the certifying rows' own."""
    return settings.prevalence or settings.traffic_prevalence or scored.meta.get("prevalence")


def make_plan(scored: ScoredRows, settings: Settings) -> tuple[Plan, ScoredRows]:
    """The plan, and the rows with the chosen statistic. Once they have second scores, a useless band is dropped."""
    # The traffic's mix is measured on the chosen score, so it can have no say in that choice.
    plan, scored = _choose(scored, replace(settings, traffic_prevalence=None))
    if settings.traffic_prevalence:
        plan = replace(plan, goal=_goal(scored.where(~scored.mask("design")) if plan.selection else scored, settings))
    return plan, scored


def _choose(scored: ScoredRows, settings: Settings) -> tuple[Plan, ScoredRows]:
    names = scored.meta["statistics"]
    if (
        scored.meta.get(LEARNED, {}).get("rows") == 0
    ):  # the pool has taught it, so there is nothing to set rows aside for
        names = [LEARNED]
    plan = Plan(_goal(scored, settings), Guards.of(settings))
    scored = replace(scored, statistic=names[0], per_answer=None)
    design = scored.mask("design")
    certifying = ~scored.mask("design")
    if settings.statistic == LEARNED and not _has_rows_to_learn(scored, settings):
        names = names[:1]
    if not (len(names) > 1 or settings.second_stage or settings.per_answer):
        return plan, scored
    parts = [scored.where(rows).classes for rows in (design, certifying)]
    if min(len(side) for part in parts for side in (part.positives, part.negatives)) < _LEAST_OF_EACH_CLASS:
        return plan, scored
    plan = replace(plan, goal=_goal(scored.where(certifying), settings))
    options = {name: replace(scored.where(design), statistic=name) for name in names if len(names) > 1}
    found = {
        name: {"merit": plan.merit(rows), "auc": rows.classes.auc().value}
        for name, rows in options.items()
        if rows.classes.has_both
    }
    if found:
        best = max(
            found, key=lambda name: (found[name]["merit"] - _LEARNED_GAIN * (name == LEARNED), found[name]["auc"])
        )
        scored = replace(scored, statistic=best)
    candidates = {name or str(settings.metric): figures for name, figures in found.items()}
    plan = replace(plan, selection=Selection(rows=int(design.sum()), candidates=candidates))
    if settings.per_answer:
        scored = replace(scored, per_answer=answer_offsets(scored.where(design)))
    return _with_second_stage(plan, scored.where(design)) if settings.second_stage else plan, scored


def _has_rows_to_learn(scored: ScoredRows, settings: Settings) -> bool:
    """With few labels, the split is worth more to a plain score's bounds than to a fit. This only counts rows."""
    certifying = scored.is_positive[~scored.mask("design")]
    goal = _goal(scored, settings)
    sizes = ((int(certifying.sum()), goal.frr), (int((~certifying).sum()), goal.far))
    can_certify = settings.empirical or all(
        binomial.certifies(0, size, rate, goal.confidence) for size, rate in sizes if rate
    )
    return LEARNED in scored.meta["statistics"] and can_certify


def answer_offsets(design: ScoredRows) -> AnswerOffsets | None:
    rows = design.where(np.isfinite(design.scores) & ~design.mask("unreadable"))
    in_odds = design.statistic == LEARNED
    answers, groups = np.unique(rows.column("served").astype(str), return_inverse=True)
    offsets = group_offsets(
        logit(rows.scores.clip(1e-12, 1 - 1e-12)) if in_odds else rows.scores, rows.is_right, groups
    )
    found = {
        answer: offset
        for answer, offset in zip(answers.tolist(), offsets.round(6).tolist(), strict=True)
        if offset and answer
    }
    return AnswerOffsets(in_odds=in_odds, offsets=found) if found else None


def _with_second_stage(plan: Plan, design: ScoredRows) -> Plan:
    two_stages = replace(plan, band=first_band(plan.fitting_rows(design).sample(), plan.goal))
    if design.second_scores is None:
        return two_stages
    inside = Separation.of(design.second_scores, design.is_positive)
    asked = np.isfinite(design.second_scores)
    if not (inside.has_both and inside.auc().low > 0.5):
        return plan
    if design.statistic == LEARNED:  # the second score is one more signal, and does not replace the first
        (first, second), _ = fit_line(
            np.column_stack([design.scores, design.second_scores])[asked], design.is_right[asked]
        )
        two_stages = replace(two_stages, first_weight=float(f"{first / second:.6g}") if min(first, second) > 0 else 0.0)
    return two_stages if two_stages.merit(design) >= plan.merit(design) + _LEAST_GAIN else plan


def _goal(certifying: ScoredRows, settings: Settings) -> Goal:
    target = settings.target
    positives = int(np.count_nonzero(certifying.is_positive))
    far = target.far / settings.growth_factor if settings.headroom and target.far else target.far
    weight = negative_weight(positives, len(certifying) - positives, prevalence_of(certifying, settings))
    return Goal(far, target.frr, target.error, target.confidence, settings.empirical, weight)
