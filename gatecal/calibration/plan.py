"""What is chosen from labels before any cut is certified: the statistic and the second stage's band.

The choices look at the design rows only, so the other rows are still a fresh sample for the cuts.
"""

from dataclasses import dataclass, replace

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.schema import SecondCuts, Selection
from gatecal.record.settings import Settings
from gatecal.stats.cuts import Band, Goal, Rows, fit_band
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.outcome import Outcome
from gatecal.stats.separation import Separation
from gatecal.stats.two_stage import first_band, fit_two_stage

_LEAST_OF_EACH_CLASS = 10
_LEAST_GAIN = 0.02
_SHARES_OF_TARGET = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Plan:
    """How to fit cuts on any rows."""

    goal: Goal
    guards: Guards
    band: Band | None = None  # the first scores that go to the second stage, higher being better
    selection: Selection | None = None

    def fitting_rows(self, scored: ScoredRows) -> Rows:
        return scored.for_fitting(self.guards, two_stages=self.band is not None)

    def sends(self, scored: ScoredRows) -> Mask:
        scores = scored.turned(scored.scores)
        return (scores >= self.band.t_low) & (scores < self.band.t_high) if self.band else np.zeros(len(scored), bool)

    def fit(self, scored: ScoredRows) -> tuple[Cuts, float]:
        """The cuts in the user's units, and the least bound on the error rate that can be claimed for them."""
        rows, second = self.fitting_rows(scored), None
        if self.band is None or scored.second_scores is None:
            band = fit_band(rows.sample(scored.classes), self.goal)
        else:
            band, low, high = fit_two_stage(rows, scored.second_scores, self.band, self.goal)
            start, end = sorted(map(scored.turned, self.band[:2]))
            second = SecondCuts(band_low=start, band_high=end, t_low=low, t_high=high)
        t_low, t_high = sorted(map(scored.turned, band[:2]))
        return Cuts(t_low, t_high, scored.is_distance, second), band.error_bound

    def outcome(self, scored: ScoredRows, cuts: Cuts) -> Outcome:
        """What one pair of cuts, behind the guards, does to these rows."""
        return scored.outcome(Policy(cuts, self.guards))

    def merit(self, design: ScoredRows) -> float:
        """How much the plan decides on the design rows at their observed rates; for an error target, accepts."""

        def outcome_at(error: float | None) -> Outcome:
            goal = self.goal._replace(empirical=True, error=error)
            return self.outcome(design, replace(self, goal=goal).fit(design)[0])

        if self.goal.error is None:
            return 1 - outcome_at(None).undecided
        # Stricter targets count too: a statistic that errs among its surest rows fails the sequence's first tests.
        outcomes = [outcome_at(self.goal.error * share) for share in _SHARES_OF_TARGET]
        return float(np.mean([outcome.accepted / outcome.rows for outcome in outcomes]))


def prevalence_of(scored: ScoredRows, settings: Settings) -> float | None:
    """The share of positives at which the error rate is bounded, where that is not the certifying rows' own."""
    return settings.prevalence or scored.meta.get("prevalence")


def make_plan(scored: ScoredRows, settings: Settings) -> tuple[Plan, ScoredRows]:
    """The plan, and the rows with the chosen statistic. Once they have second scores, a useless band is dropped."""
    names, plan = scored.meta["statistics"], Plan(_goal(scored, settings), Guards.of(settings))
    scored = replace(scored, statistic=names[0])
    if not (len(names) > 1 or settings.second_stage):
        return plan, scored
    design, certifying = scored.where(scored.mask("design")), scored.where(~scored.mask("design"))
    sizes = [len(side) for part in (design, certifying) for side in (part.classes.positives, part.classes.negatives)]
    if min(sizes) < _LEAST_OF_EACH_CLASS:
        return plan, scored
    plan = replace(plan, goal=_goal(certifying, settings))
    options = {name: replace(design, statistic=name) for name in names if len(names) > 1}
    candidates = {name: {"merit": plan.merit(rows), "auc": rows.classes.auc().value} for name, rows in options.items()}
    if candidates:
        design = options[max(names, key=lambda name: (candidates[name]["merit"], candidates[name]["auc"]))]
    plan = replace(plan, selection=Selection(rows=len(design), candidates=candidates))
    if settings.second_stage:
        two_stages = replace(plan, band=first_band(plan.fitting_rows(design).sample(), plan.goal))
        plan = two_stages if _may_help(two_stages, plan, design) else plan
    return plan, replace(scored, statistic=design.statistic)


def _goal(certifying: ScoredRows, settings: Settings) -> Goal:
    target, positives = settings.target, int(np.count_nonzero(certifying.is_positive))
    far = target.far / settings.growth_factor if settings.headroom and target.far else target.far
    weight = negative_weight(positives, len(certifying) - positives, prevalence_of(certifying, settings))
    return Goal(far, target.frr, target.error, target.confidence, settings.empirical, weight)


def _may_help(two_stages: Plan, one_stage: Plan, design: ScoredRows) -> bool:
    if design.second_scores is None:
        return True
    inside = Separation.of(design.second_scores, design.is_positive)
    informative = inside.has_both and inside.auc().low > 0.5
    return informative and two_stages.merit(design) >= one_stage.merit(design) + _LEAST_GAIN
