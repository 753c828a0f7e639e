"""What gives a row its score, for calibration, `apply` and `ask` alike.

`compare` goes from vectors to a plain score, or to signals. `learned_scores` goes from signals to a score.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.base.roles import SIGNAL
from gatecal.errors import InputError
from gatecal.kinds.base import GateKind, ScorerInput
from gatecal.kinds.registry import KINDS
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, PER_QUERY, Settings
from gatecal.scoring.learned import LearnedScore, Signals, field_numbers, only_where
from gatecal.scoring.pool import Pool
from gatecal.scoring.pool_signals import answer_signals, neighbour_signals
from gatecal.scoring.statistics import STATISTICS, Statistic
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.stats.attention import Beta, Neighbourhood, own_betas

SCORE = "score"


class Comparison(NamedTuple):
    columns: dict[str, Floats]  # SCORE; or for a learned score, each of its signals under SIGNAL + its name
    served: Ints | None = None  # the pool's item whose answer each query gets


class Scorer(NamedTuple):
    kind: GateKind
    metric: str
    statistic: Statistic = STATISTICS["top1"]
    beta: float | None = 0.0  # None for each query's own
    learned: LearnedScore | None = None  # It is None until it has been fitted.

    @classmethod
    def of(cls, record: Record) -> "Scorer":
        """Return the scorer whose scores the record's cuts are for."""
        derived = record.attention.beta if record.attention else None
        beta = None if record.settings.beta == PER_QUERY else derived or 0.0
        statistic = STATISTICS.get(str(record.statistic), STATISTICS["top1"])
        model = record.learned and record.learned.model
        return cls(KINDS[record.kind], str(record.metric), statistic, beta, LearnedScore(model) if model else None)

    def with_statistic(self, name: str) -> "Scorer":
        return self._replace(statistic=STATISTICS[name])

    @property
    def uses_vectors(self) -> bool:
        return self.statistic.uses_vectors or (self.statistic.uses_beta and self.beta is None)

    def beta_for(self, near: Neighbourhood) -> Beta:
        return own_betas(near) if self.beta is None and self.statistic.uses_beta else self.beta or 0.0

    def neighbours_read(self, settings: Settings) -> int:
        """An approximate index finds another first item when it is asked for fewer, so only a flat one is."""
        return 1 if self.statistic.reads == "first" and settings.index == "Flat" else settings.k

    def score(self, rows: ScorerInput) -> Floats:
        """Return each row's plain score in the metric's own units, or NaN where it has none."""
        return self.kind.score(rows, self.metric, lambda near: self.statistic.compute(near, self.beta_for(near)))

    def compare(self, sides: Sequence[Floats], found: tuple[Pool, Neighbours] | None = None) -> Comparison:
        """`sides` has the vectors of each of a row's texts, and `found` what a search for them has found."""
        gives_signals = self.statistic is STATISTICS[LEARNED]
        if found is None:
            return Comparison({f"{SIGNAL}cosine" if gives_signals else SCORE: self.score(ScorerInput(sides))})
        pool, near = found
        if not len(pool.vectors):
            return Comparison(
                {f"{SIGNAL}top1" if gives_signals else SCORE: np.full(len(near.ids), np.nan)}, near.ids[:, 0]
            )
        if gives_signals:
            return self._pool_signals(pool, sides[0], near)
        parts = pool.neighbourhoods(sides[0], near, self.uses_vectors)
        scores = np.concatenate([self.score(ScorerInput(near=part)) for _, part in parts])
        return Comparison({SCORE: scores}, near.ids[:, 0])

    def learned_scores(self, rows: Any) -> tuple[Floats, Signals]:
        """Return the scores and the signals behind them. `rows` has the texts, and the columns that `compare` gave."""
        assert self.learned
        if self.learned.model.fields and not field_numbers(rows):
            raise InputError(f"This gate compares {self.learned.model.fields} fields of each side. Give each of them.")
        signals = self.learned.signals(rows)
        return self.learned.score(signals), signals

    def _pool_signals(self, pool: Pool, queries: Floats, near: Neighbours) -> Comparison:
        pool = pool.for_many_queries() if near.ids.size > len(pool.vectors) else pool
        found = []
        served = []
        for ids, part in pool.neighbourhoods(queries, near, with_vectors=True):
            with np.errstate(invalid="ignore", divide="ignore"):
                signals = neighbour_signals(part, self.beta_for(part))
                ranks: Ints | int = 0
                if pool.space:
                    names = np.asarray(pool.items["answer"].take(ids.ravel()), dtype=str).reshape(ids.shape)
                    whitened = None if pool.whitened is None else pool.whitened[ids]
                    more, ranks = answer_signals(part, names, pool.space, whitened)
                    signals |= more
            found.append(only_where(ids[:, 0] != MISSING, signals))
            served.append(ids[np.arange(len(ids)), ranks])
        columns = {SIGNAL + name: np.concatenate([part[name] for part in found]) for name in found[0]}
        return Comparison(columns, np.concatenate(served))


def judges_each_document(record: Record) -> bool:
    """Return whether the record's cuts apply to a query with any one document.

    Other scores are about the whole pool.
    """
    scorer = Scorer.of(record)
    return scorer.kind.has_pairs or (scorer.statistic.reads == "first" and not record.per_answer)
