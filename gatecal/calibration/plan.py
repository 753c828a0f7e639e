"""What is chosen from labels before any cut is certified: the statistic and the second stage's band.

The choices look at the design rows only, so the other rows are still a fresh sample for the cuts.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.project.settings import Settings
from gatecal.record.policy import Cuts, Guards, Policy, SecondCuts
from gatecal.stats.cuts import Band, Goal, Rows, fit_band
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.outcome import Outcome
from gatecal.stats.separation import Separation
from gatecal.stats.two_stage import first_band, fit_two_stage

_LEAST_OF_EACH_CLASS = 10
_LEAST_GAIN = 0.02
_SHARES_OF_TARGET = (0.25, 0.5, 0.75, 1.0)


def prevalence_of(evidence: ScoredRows, settings: Settings) -> float | None:
    """The share of positives at which the error rate is bounded, where that is not the certifying rows' own."""
    return settings.prevalence or evidence.meta.get("prevalence")


def goal_for(certifying: ScoredRows, settings: Settings) -> Goal:
    target, positives = settings.target, int(np.count_nonzero(certifying.is_positive))
    far = target.far / settings.growth_factor if settings.headroom and target.far else target.far
    weight = negative_weight(positives, len(certifying) - positives, prevalence_of(certifying, settings))
    return Goal(far, target.frr, target.error, target.confidence, settings.empirical, weight)


@dataclass(frozen=True)
class Plan:
    goal: Goal
    statistic: str | None
    lower_is_better: bool
    guards: Guards
    band: Band | None = None  # the first scores that go to the second stage, higher being better
    is_split: bool = False
    candidates: Json = field(default_factory=dict)

    def classes(self, evidence: ScoredRows) -> Separation:
        return evidence.classes(self.statistic, self.lower_is_better)

    def rows(self, evidence: ScoredRows) -> Rows:
        return evidence.for_fitting(self.statistic, self.lower_is_better, self.guards, self.band is not None)

    def sends(self, evidence: ScoredRows) -> Mask:
        second = SecondCuts(*self._in_users_units(self.band), None, None) if self.band else None
        return np.asarray(Cuts(0, 0, self.lower_is_better, second).sends(evidence.scores(self.statistic)))

    def fit(self, evidence: ScoredRows) -> tuple[Cuts, float]:
        """The cuts for these rows, and the least bound on the error rate that can be claimed for them."""
        rows, second = self.rows(evidence), None
        if self.band is None or evidence.second_scores is None:
            band = fit_band(rows.sample(), self.goal)
        else:
            band, low, high = fit_two_stage(rows, evidence.second_scores, self.band, self.goal)
            second = SecondCuts(*self._in_users_units(self.band), low, high)
        return Cuts(*self._in_users_units(band), self.lower_is_better, second), band.error_bound

    def outcome(self, evidence: ScoredRows, cuts: Cuts) -> Outcome:
        """What one pair of cuts, behind the guards, does to these rows."""
        return evidence.outcome(Policy(cuts, self.guards), self.statistic)

    def merit(self, design: ScoredRows) -> float:
        """How much the plan decides on the design rows at their observed rates; for an error target, accepts."""
        goal = self.goal._replace(empirical=True)
        if goal.error is None:
            return 1 - self._outcome_at(goal, design).undecided
        # Stricter targets count too: a statistic that errs among its surest rows fails the sequence's first tests.
        outcomes = [self._outcome_at(goal._replace(error=goal.error * share), design) for share in _SHARES_OF_TARGET]
        return float(np.mean([outcome.accepted / outcome.rows for outcome in outcomes]))

    def second_stage_helps(self, design: ScoredRows) -> bool:
        if self.band is None or design.second_scores is None:
            return False
        inside = Separation.of(design.second_scores, design.is_positive)
        informative = inside.has_both and inside.auc().low > 0.5
        return informative and self.merit(design) >= replace(self, band=None).merit(design) + _LEAST_GAIN

    def _outcome_at(self, goal: Goal, rows: ScoredRows) -> Outcome:
        return self.outcome(rows, replace(self, goal=goal).fit(rows)[0])

    def _in_users_units(self, band: Band) -> tuple[float, float]:
        return (-band.t_high, -band.t_low) if self.lower_is_better else (band.t_low, band.t_high)


def make_plan(evidence: ScoredRows, settings: Settings) -> Plan:
    names = evidence.meta["statistics"]
    plan = Plan(goal_for(evidence, settings), names[0], settings.is_distance, Guards.of(settings.model_dump()))
    if not (len(names) > 1 or settings.second_stage):
        return plan
    design, certifying = evidence.where(evidence.mask("design")), evidence.where(~evidence.mask("design"))
    parts = [plan.classes(part) for part in (design, certifying)]
    if min(len(side) for part in parts for side in (part.positives, part.negatives)) < _LEAST_OF_EACH_CLASS:
        return plan
    plan = replace(plan, goal=goal_for(certifying, settings), is_split=True)
    if len(names) > 1:
        options = {name: replace(plan, statistic=name) for name in names}
        candidates = {
            name: {"merit": p.merit(design), "auc": p.classes(design).auc().value} for name, p in options.items()
        }
        best = max(names, key=lambda name: (candidates[name]["merit"], candidates[name]["auc"]))
        plan = replace(options[best], candidates=candidates)
    return replace(plan, band=first_band(plan.rows(design).sample(), plan.goal)) if settings.second_stage else plan


def final_plan(evidence: ScoredRows, settings: Settings) -> Plan:
    """The plan once the second scores are in: a second stage that does not help on the design rows is dropped."""
    plan = make_plan(evidence, settings)
    return (
        replace(plan, band=None)
        if plan.band and not plan.second_stage_helps(evidence.where(evidence.mask("design")))
        else plan
    )
