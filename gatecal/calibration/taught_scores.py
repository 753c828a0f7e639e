"""A queue's first score, as its teaching labels leave it: a plain statistic, the best of them, or a learned score."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Floats, Ints
from gatecal.base.roles import SIGNAL, WORDS
from gatecal.calibration.lessons import Lesson
from gatecal.calibration.plan import answer_offsets
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.labels.queues import PILOT
from gatecal.record.learned import Learned, LearnedModel
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.adjusting import adjusted, fitted_anew
from gatecal.scoring.learned import FIELD, LearnedScore, Signals, row_signals
from gatecal.stats.labelled import RIGHT
from gatecal.stats.logistic import fit_line, fit_with_ridges, log_loss

_RIDGE_OF_THE_PLAIN_SCORE = 0.3
_RIDGE = 1.0
_RIDGE_OF_THE_SLOPE = 1.0
_RIDGE_OF_A_SLICE = 0.2
_LEAST_LABELS_FOR_OFFSETS = 20
_ROWS_FOR_SHARES = 500
_SUREST = 1e-12


class TaughtScore:
    """`scouts` are the rows that may teach, and `labelled` those of them whose labels do."""

    def __init__(self, scouts: ScoredRows, labelled: Ints, settings: Settings) -> None:
        self._scouts = scouts
        self._labelled = labelled
        self._settings = settings
        self._right = scouts.rows["known"].to_numpy()[labelled] == RIGHT
        self._lesson: Lesson | None = scouts.meta.get("lesson")

    def of(self, rows: ScoredRows) -> ScoredRows:
        return replace(self._without_offsets(rows), per_answer=self._teaching.per_answer)

    def log_odds(self, taught: ScoredRows) -> Floats:
        """Of being right, for rows that have this score."""
        common = self._common_log_odds(taught)
        if not (self._settings.per_slice and "slice" in taught.rows and len(self._labelled)):
            return common
        teaching = self._teaching
        names = np.unique(teaching.rows["slice"].to_numpy())
        before = np.nan_to_num(self._common_log_odds(teaching))
        design = np.column_stack([before, teaching.rows["slice"].to_numpy()[:, None] == names])
        ridges = np.array([_RIDGE_OF_THE_SLOPE, *[_RIDGE_OF_A_SLICE] * len(names)])
        slope, *levels = fit_with_ridges(design, self._right, ridges, before)
        own = taught.rows["slice"].map(dict(zip(names, levels, strict=True))).astype(float).fillna(0)
        return np.asarray(max(1 + slope, 0) * common + own.to_numpy())

    def _common_log_odds(self, taught: ScoredRows) -> Floats:
        if self._model:
            return np.asarray(logit(taught.scores.clip(_SUREST, 1 - _SUREST)))
        slope, level = _line(self._teaching)
        return np.asarray(slope * taught.turned(taught.scores) + level)

    @property
    def learned(self) -> Learned | None:
        if self._settings.statistic != LEARNED:
            return None
        sample = stored_signals(self._of_the_log.where(slice(_ROWS_FOR_SHARES)))
        shares = LearnedScore(self._model).shares(sample) if self._model and len(self._of_the_log) else {}
        return Learned(
            used=bool(self._model),
            rows=len(self._labelled),
            shares=shares,
            model=self._model,
            from_the_pool=bool(self._lesson),
        )

    @cached_property
    def _of_the_log(self) -> ScoredRows:
        """These give each signal's range, which a picked row that does not teach must not move."""
        return self._scouts.where((self._scouts.rows["place"] >= PILOT).to_numpy())

    @cached_property
    def _teaching(self) -> ScoredRows:
        rows = self._without_offsets(self._scouts.where(self._labelled))
        rows = replace(rows, rows=rows.rows.assign(label=self._right))
        if self._settings.per_answer and np.isfinite(rows.scores).sum() >= _LEAST_LABELS_FOR_OFFSETS:
            return replace(rows, per_answer=answer_offsets(rows))
        return rows

    def _without_offsets(self, rows: ScoredRows) -> ScoredRows:
        return with_model(rows, self._model) if self._model else replace(rows, statistic=self._statistic)

    @cached_property
    def _statistic(self) -> str | None:
        names: list[str] = self._scouts.meta["statistics"]
        if self._settings.statistic != "auto":
            return names[0]
        if self._lesson:
            return self._lesson.best_of(names, self._settings.target.rates["error"])
        return min(names, key=self._loss_of)

    def _loss_of(self, statistic: str) -> float:
        rows = replace(self._scouts.where(self._labelled), statistic=statistic)
        slope, level = _line(replace(rows, rows=rows.rows.assign(label=self._right)))
        return round(log_loss(np.nan_to_num(slope * rows.scores + level), self._right), 9) if len(rows) else 0

    @cached_property
    def _model(self) -> LearnedModel | None:
        if self._settings.statistic != LEARNED:
            return None
        if not len(self._of_the_log):
            return self._lesson and self._lesson.model
        everything = stored_signals(self._of_the_log)
        labelled = stored_signals(self._scouts.where(self._labelled))
        if self._lesson:
            return adjusted(self._lesson.model, everything, labelled, self._right)
        plain = str(self._statistic or "cosine").removeprefix(SIGNAL)
        model = fitted_anew(
            everything, labelled, self._right, dict.fromkeys(everything, _RIDGE) | {plain: _RIDGE_OF_THE_PLAIN_SCORE}
        )
        if not model.signals:
            return None
        meta = self._scouts.meta
        return replace(
            model,
            word_weights=meta.get("word_weights"),
            reads_signs="word_weights" in meta,
            accepts_equal_texts="equal_texts" in labelled and bool(self._right[labelled["equal_texts"] == 1].all()),
            fields=meta["fields"] if any(signal.name.startswith(FIELD) for signal in model.signals) else 0,
        )


def with_model(rows: ScoredRows, model: LearnedModel) -> ScoredRows:
    scores = LearnedScore(model).score(stored_signals(rows)) if len(rows) else np.empty(0)
    columns = {LEARNED: scores, f"as_served:{LEARNED}": scores}
    return replace(rows, rows=rows.rows.assign(**columns), statistic=LEARNED)


def stored_signals(rows: ScoredRows) -> Signals:
    words = {name.removeprefix(WORDS): rows.rows[name].to_numpy() for name in rows.rows if name.startswith(WORDS)}
    return row_signals(rows.rows, None) | words


def _line(labelled: ScoredRows) -> tuple[float, float]:
    """From a score to the log-odds. Labels that say that lower scores are better leave it flat."""
    has_score = np.isfinite(labelled.scores)
    if not has_score.any():
        return 0, 0
    scores = labelled.turned(labelled.scores[has_score])
    (slope,), level = fit_line(scores[:, None], labelled.is_positive[has_score])
    return (slope, level) if slope > 0 else (0, level + slope * scores.mean())
