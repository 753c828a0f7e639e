"""A scorer gives labelled rows the score that their cuts are certified on.

`fit` chooses its steps on training rows, which never certify. `score` applies them to any rows, in this order:

1. a plain statistic, or a learned model of the rows' signals;
2. an offset for each served answer;
3. a second stage, for the rows whose score lies in a band.

A new scorer is a subclass with its own `fit`, which its certifier calls.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import logit

from gatecal.base.roles import WORDS
from gatecal.record.learned import AnswerOffsets, LearnedModel
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.learned import LearnedScore, Signals, row_signals
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.logistic import group_offsets


class RowScorer:
    statistic: str | None = None
    model: LearnedModel | None = None  # It is not needed where a stage has stored the rows' learned scores.
    offsets: AnswerOffsets | None = None
    band: tuple[float, float] | None = None  # These first scores go to the second stage. Higher is better.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fit(self, rows: ScoredRows) -> Self:
        return self

    def score(self, rows: ScoredRows) -> ScoredRows:
        if self.model:
            scores = LearnedScore(self.model).score(stored_signals(rows)) if len(rows) else np.empty(0)
            rows = replace(rows, rows=rows.rows.assign(**{LEARNED: scores, f"as_served:{LEARNED}": scores}))
        rows = replace(rows, statistic=self.statistic, per_answer=self.offsets)
        if self.band is None or rows.second_scores is None:
            return rows
        # The rows may have further second scores, which a service would not ask for.
        is_sent = rows.within(self.band)
        frame = rows.rows.assign(
            second_score=np.where(is_sent, rows.second_scores, np.nan),
            second_truncated=rows.mask("second_truncated") & is_sent,
        )
        return replace(rows, rows=frame)


def served_as(rows: ScoredRows, record: Record) -> ScoredRows:
    """Return the rows with the score that the record serves. Nothing is fitted."""
    scorer = RowScorer(record.settings)
    scorer.statistic = record.statistic
    scorer.model = record.learned.model if record.learned and LEARNED not in rows.rows else None
    scorer.offsets = record.per_answer
    if second := record.operating_point.second_cuts:
        band = (second.band_low, second.band_high)
        scorer.band = (-band[1], -band[0]) if record.lower_is_better else band
    return scorer.score(rows)


def stored_signals(rows: ScoredRows) -> Signals:
    words = {name.removeprefix(WORDS): rows.rows[name].to_numpy() for name in rows.rows if name.startswith(WORDS)}
    return row_signals(rows.rows, None) | words


def fit_offsets(training: ScoredRows) -> AnswerOffsets | None:
    """Return how much higher each answer must score, or None if the labels show no difference."""
    rows = training.where(np.isfinite(training.scores) & ~training.mask("unreadable"))
    in_odds = training.statistic == LEARNED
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
