"""The scorer of a queue. It is trained on the labelled rows of a pilot sample, which are few."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Floats, Mask
from gatecal.base.roles import SIGNAL
from gatecal.record.learned import Learned, LearnedModel
from gatecal.record.schema import NEVER
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.adjusting import adjusted, fitted_anew
from gatecal.scoring.learned import FIELD, LearnedScore
from gatecal.scoring.prior import Prior
from gatecal.scoring.row_scorer import RowScorer, fit_offsets, stored_signals
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.labelled import RIGHT
from gatecal.stats.logistic import fit_line, fit_with_ridges, log_loss

_RIDGE_OF_THE_PLAIN_SCORE = 0.3
_RIDGE = 1.0
_RIDGE_OF_THE_SLOPE = 1.0
_RIDGE_OF_A_SLICE = 0.2
_LEAST_LABELS_FOR_OFFSETS = 20
_ROWS_FOR_SHARES = 500
_SUREST = 1e-12
_SURE = 0.15  # No second stage is asked where the probability of an error is below this share of the target.
_HOPELESS = 0.02  # Nor is it asked where the probability of being right is below this.
_LEAST_LABELS_IN_THE_BAND = 10
_LEAST_GAIN = 2.0  # A second stage must add this much to the log-likelihood of those labels.


class TwoStageLine(NamedTuple):
    """A logistic regression on the first and the second score."""

    first: float
    second: float
    intercept: float

    def log_odds(self, rows: ScoredRows) -> Floats:
        return np.asarray(_both_scores(rows) @ [self.first, self.second] + self.intercept)


class PilotScorer(RowScorer):
    """`pilot` has all rows that may train, with or without a label. They give each signal's range."""

    two_stage_line: TwoStageLine | None = None

    def __init__(self, settings: Settings, pilot: ScoredRows) -> None:
        super().__init__(settings)
        self._pilot = pilot
        self._prior: Prior | None = pilot.meta.get("prior")

    def fit(self, rows: ScoredRows) -> Self:
        rows = replace(rows, rows=rows.rows.assign(label=rows.rows["label_state"].to_numpy() == RIGHT))
        self.statistic = self._best_statistic(rows)
        if self.settings.statistic == LEARNED:
            self.model = self._fit_model(rows)
            self.statistic = LEARNED if self.model else self.statistic
        rows = self.score(rows)
        if self.settings.per_answer and np.isfinite(rows.scores).sum() >= _LEAST_LABELS_FOR_OFFSETS:
            self.offsets = fit_offsets(rows)
        self._training = replace(rows, per_answer=self.offsets)
        if self.settings.second_stage:
            self._fit_second_stage()
        return self

    def log_odds(self, scored: ScoredRows) -> Floats:
        """Return the log-odds that accepting is right, for rows that `score` has given."""
        first = self._first_log_odds(scored)
        if self.two_stage_line is None:
            return first
        return np.where(_has_both_scores(scored), self.two_stage_line.log_odds(scored), first)

    @property
    def learned(self) -> Learned | None:
        """This is what the record says about the learned model."""
        if self.settings.statistic != LEARNED:
            return None
        sample = stored_signals(self._drawn.where(slice(_ROWS_FOR_SHARES)))
        return Learned(
            used=bool(self.model),
            rows=len(self._training),
            shares=LearnedScore(self.model).shares(sample) if self.model and len(self._drawn) else {},
            model=self.model,
            from_the_pool=bool(self._prior),
        )

    @cached_property
    def _drawn(self) -> ScoredRows:
        """The rows that were drawn from the log give the signals' ranges, which a picked row must not move."""
        return self._pilot.where(~self._pilot.mask("is_picked"))

    def _best_statistic(self, training: ScoredRows) -> str | None:
        names: list[str] = training.meta["statistics"]
        if self.settings.statistic != "auto":
            return names[0]
        if self._prior:
            return self._prior.best_of(names, self.settings.target.rates["error"])
        return min(names, key=lambda name: _loss(replace(training, statistic=name)))

    def _fit_model(self, training: ScoredRows) -> LearnedModel | None:
        if not len(self._drawn):
            return self._prior and self._prior.model
        everything = stored_signals(self._drawn)
        signals = stored_signals(training)
        right = training.is_positive
        if self._prior:
            return adjusted(self._prior.model, everything, signals, right)
        plain = str(self.statistic or "cosine").removeprefix(SIGNAL)
        ridges = dict.fromkeys(everything, _RIDGE) | {plain: _RIDGE_OF_THE_PLAIN_SCORE}
        model = fitted_anew(everything, signals, right, ridges)
        if not model.signals:
            return None
        meta = training.meta
        return replace(
            model,
            word_weights=meta.get("word_weights"),
            reads_signs="word_weights" in meta,
            reads_values=meta.get("reads_values", False),
            accepts_equal_texts="equal_texts" in signals and bool(right[signals["equal_texts"] == 1].all()),
            fields=meta["fields"] if any(signal.name.startswith(FIELD) for signal in model.signals) else 0,
        )

    def _fit_second_stage(self) -> None:
        """It is asked where the first score is neither sure nor hopeless, and only if the labels show a gain."""
        pilot = self.score(self._pilot)
        scores = pilot.turned(pilot.scores)
        odds = self._first_log_odds(pilot)
        low = float(scores[odds <= logit(_HOPELESS)].max(initial=-NEVER))
        high = float(scores[odds >= logit(1 - _SURE * self.settings.target.rates["error"])].min(initial=NEVER))
        asked = self._training.where(self._training.within((low, high)) & _has_both_scores(self._training))
        if len(asked) < _LEAST_LABELS_IN_THE_BAND:
            return
        right = asked.is_positive
        (first, second), intercept = fit_line(_both_scores(asked), right)
        if asked.turned(first) < 0:
            first = 0
            (second,), intercept = fit_line(_both_scores(asked)[:, 1:], right)
        line = TwoStageLine(first, second, intercept)
        gain = len(right) * (log_loss(self._first_log_odds(asked), right) - log_loss(line.log_odds(asked), right))
        if second > 0 and gain >= _LEAST_GAIN:
            self.band = (low, high)
            self.two_stage_line = line

    def _first_log_odds(self, scored: ScoredRows) -> Floats:
        """With `per_slice`, each slice has an intercept of its own."""
        common = self._common_log_odds(scored)
        training = self._training
        if not (self.settings.per_slice and "slice" in scored.rows and len(training)):
            return common
        names = np.unique(training.rows["slice"].to_numpy())
        before = np.nan_to_num(self._common_log_odds(training))
        design = np.column_stack([before, training.rows["slice"].to_numpy()[:, None] == names])
        ridges = np.array([_RIDGE_OF_THE_SLOPE, *[_RIDGE_OF_A_SLICE] * len(names)])
        slope, *intercepts = fit_with_ridges(design, training.is_positive, ridges, before)
        own = scored.rows["slice"].map(dict(zip(names, intercepts, strict=True))).astype(float).fillna(0)
        return np.asarray(max(1 + slope, 0) * common + own.to_numpy())

    def _common_log_odds(self, scored: ScoredRows) -> Floats:
        if self.model:
            return np.asarray(logit(scored.scores.clip(_SUREST, 1 - _SUREST)))
        slope, intercept = _line(self._training)
        return np.asarray(slope * scored.turned(scored.scores) + intercept)


def _both_scores(rows: ScoredRows) -> Floats:
    return np.column_stack([rows.scores, rows.column("second_score")])


def _has_both_scores(rows: ScoredRows) -> Mask:
    return np.asarray(np.isfinite(_both_scores(rows)).all(axis=1))


def _loss(training: ScoredRows) -> float:
    if not len(training):
        return 0
    slope, intercept = _line(training)
    return round(log_loss(np.nan_to_num(slope * training.scores + intercept), training.is_positive), 9)


def _line(training: ScoredRows) -> tuple[float, float]:
    """Fit the line from a score to the log-odds. It is flat if the labels say that lower scores are better."""
    has_score = np.isfinite(training.scores)
    if not has_score.any():
        return 0, 0
    scores = training.turned(training.scores[has_score])
    (slope,), intercept = fit_line(scores[:, None], training.is_positive[has_score])
    return (slope, intercept) if slope > 0 else (0, intercept + slope * scores.mean())
