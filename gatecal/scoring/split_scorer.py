"""The scorer of a fixed sample. It is trained on one split of the rows, so the others stay a fresh sample."""

from dataclasses import replace
from typing import Self

import numpy as np

from gatecal.calibration.plan import Plan, goal_for
from gatecal.record.policy import Guards
from gatecal.record.schema import Selection
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.row_scorer import RowScorer, fit_offsets
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats import binomial
from gatecal.stats.cuts import Band
from gatecal.stats.logistic import fit_line
from gatecal.stats.separation import Separation
from gatecal.stats.two_stage import first_band

_LEAST_OF_EACH_CLASS = 10
_SECOND_STAGE_GAIN = 0.02  # A second stage must add this much merit to be used.
_LEARNED_GAIN = 0.01  # A learned score must beat the plain ones by this much.


class SplitScorer(RowScorer):
    """The `learned` stage has fitted the learned model on the same split, so here it is one of the statistics."""

    selection: Selection | None = None  # It is None if nothing was chosen, and then every row certifies.
    first_weight: float = 0.0  # The second stage cuts its own score plus this many times the first.

    def fit(self, rows: ScoredRows) -> Self:
        """`rows` is the whole sample. Those outside the training split are only counted."""
        settings = self.settings
        names = self._candidates(rows)
        self.statistic = names[0]
        if not (len(names) > 1 or settings.second_stage or settings.per_answer):
            return self
        training, certifying = (self.score(rows.where(split)) for split in (rows.trains, ~rows.trains))
        classes = (training.classes, certifying.classes)
        if min(len(side) for split in classes for side in (split.positives, split.negatives)) < _LEAST_OF_EACH_CLASS:
            return self
        plan = Plan(goal_for(certifying, settings), Guards.of(settings))
        self._fit_statistic(training, plan, names if len(names) > 1 else [])
        if settings.per_answer:
            self.offsets = fit_offsets(self.score(training))
        if settings.second_stage:
            self._fit_second_stage(self.score(training), plan)
        return self

    def _candidates(self, rows: ScoredRows) -> list[str]:
        names: list[str] = rows.meta["statistics"]
        is_only_a_prior = rows.meta.get(LEARNED, {}).get("rows") == 0
        if self.settings.statistic == LEARNED and not (is_only_a_prior or self._has_rows_to_train(rows)):
            return names[:1]
        return [LEARNED] if is_only_a_prior else names

    def _has_rows_to_train(self, rows: ScoredRows) -> bool:
        """With few labels, the split is worth more to a plain score's bounds than to a fit."""
        certifying = rows.is_positive[~rows.trains]
        goal = goal_for(rows, self.settings)
        sizes = ((int(certifying.sum()), goal.frr), (int((~certifying).sum()), goal.far))
        can_certify = all(binomial.certifies(0, size, rate, goal.confidence) for size, rate in sizes if rate)
        return LEARNED in rows.meta["statistics"] and (self.settings.empirical or can_certify)

    def _fit_statistic(self, training: ScoredRows, plan: Plan, names: list[str]) -> None:
        options = {name: replace(training, statistic=name) for name in names}
        found = {
            name: {"merit": plan.merit(rows), "auc": rows.classes.auc().value}
            for name, rows in options.items()
            if rows.classes.has_both
        }

        def rank(name: str) -> tuple[float, float]:
            return found[name]["merit"] - _LEARNED_GAIN * (name == LEARNED), found[name]["auc"]

        if found:
            self.statistic = max(found, key=rank)
        candidates = {name or str(self.settings.metric): figures for name, figures in found.items()}
        self.selection = Selection(rows=len(training), candidates=candidates)

    def _fit_second_stage(self, training: ScoredRows, plan: Plan) -> None:
        """Until the rows have second scores, the band says which to ask about. Then a useless one is dropped."""
        band = first_band(plan.fitting_rows(training).sample(), plan.goal)[:2]
        second_scores = training.second_scores
        if second_scores is None:
            self.band = band
            return
        inside = Separation.of(second_scores, training.is_positive)
        if not (inside.has_both and inside.auc().low > 0.5):
            return
        first_weight = 0.0
        if training.statistic == LEARNED:  # The second score is one more signal, and does not replace the first.
            asked = np.isfinite(second_scores)
            (first, second), _ = fit_line(
                np.column_stack([training.scores, second_scores])[asked], training.is_right[asked]
            )
            first_weight = float(f"{first / second:.6g}") if min(first, second) > 0 else 0.0
        two_stages = replace(plan, band=Band(*band), first_weight=first_weight)
        if two_stages.merit(training) >= plan.merit(training) + _SECOND_STAGE_GAIN:
            self.band = band
            self.first_weight = first_weight


def make_plan(rows: ScoredRows, settings: Settings) -> tuple[Plan, ScoredRows]:
    """Fit the scorer, and return how cuts are fitted on its scores, together with the scored rows."""
    # The traffic's mix is measured on the chosen score, so it can have no say in that choice.
    scorer = SplitScorer(replace(settings, traffic_prevalence=None)).fit(rows)
    goal = goal_for(rows.certifying(scorer.selection), settings)
    band = Band(*scorer.band) if scorer.band else None
    return Plan(goal, Guards.of(settings), band, scorer.selection, scorer.first_weight), scorer.score(rows)
