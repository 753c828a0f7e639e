"""How cuts are fitted on any part of a fixed sample, once its score has been chosen."""

from dataclasses import dataclass, replace

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.schema import SecondCuts, Selection
from gatecal.record.settings import Settings
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.cuts import Band, Goal, Rows, fit_band
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.two_stage import fit_two_stage

_SHARES_OF_TARGET = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Plan:
    """A plan fits cuts on any part of a sample, with the same goal, guards and band."""

    goal: Goal
    guards: Guards
    band: Band | None = None  # These first scores go to the second stage. Higher is better.
    selection: Selection | None = None
    first_weight: float = 0.0  # The second stage cuts its own score plus this many times the first.

    def fitting_rows(self, scored: ScoredRows) -> Rows:
        return scored.for_fitting(self.guards, two_stages=self.band is not None)

    def sends(self, scored: ScoredRows) -> Mask:
        """Return which rows the second stage is asked about."""
        return scored.within(self.band[:2]) if self.band else np.zeros(len(scored), bool)

    def fit(self, scored: ScoredRows) -> tuple[Cuts, float]:
        """Return the cuts in the user's units, and the least bound on the error rate that can be claimed for them."""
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
        """Return what one pair of cuts, behind the guards, does to these rows."""
        return scored.outcome(Policy(cuts, self.guards, per_answer=scored.per_answer))

    def merit(self, training: ScoredRows) -> float:
        """Return the share of the training rows that the plan decides, or for an error target, that it accepts."""

        def outcome_at(error: float | None) -> DecisionCounts:
            goal = self.goal._replace(empirical=True, error=error)
            return self.outcome(training, replace(self, goal=goal).fit(training)[0])

        if self.goal.error is None:
            return 1 - outcome_at(None).undecided
        # Stricter targets count too: a statistic that errs among its surest rows fails the sequence's first tests.
        outcomes = [outcome_at(self.goal.error * share) for share in _SHARES_OF_TARGET]
        return float(np.mean([outcome.accepted / outcome.rows for outcome in outcomes]))


def prevalence_of(scored: ScoredRows, settings: Settings) -> float | None:
    """Return the share of positives at which the error rate is bounded, unless it is the certifying rows' own."""
    return settings.prevalence or settings.traffic_prevalence or scored.meta.get("prevalence")


def goal_for(certifying: ScoredRows, settings: Settings) -> Goal:
    target = settings.target
    positives = int(np.count_nonzero(certifying.is_positive))
    far = target.far / settings.growth_factor if settings.headroom and target.far else target.far
    weight = negative_weight(positives, len(certifying) - positives, prevalence_of(certifying, settings))
    return Goal(far, target.frr, target.error, target.confidence, settings.empirical, weight)
