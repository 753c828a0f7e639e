"""The one function that gives a row its score, for calibration, `apply` and the runtime alike."""

from collections.abc import Sequence
from typing import NamedTuple

from gatecal.base.arrays import Floats
from gatecal.record.schema import Record
from gatecal.record.settings import PER_QUERY
from gatecal.scoring.kinds import KINDS, GateKind
from gatecal.scoring.statistics import STATISTICS, Statistic
from gatecal.stats.attention import Beta, Neighbourhood, own_betas


class ScorerInput(NamedTuple):
    """What is known about some rows. Each kind of gate reads one field."""

    sides: Sequence[Floats] = ()  # the vectors of a pair's two texts
    near: Neighbourhood | None = None  # a query's nearest pool items
    given: Floats | None = None  # another engine's scores


class Scorer(NamedTuple):
    kind: GateKind
    metric: str
    statistic: Statistic = STATISTICS["top1"]
    beta: float | None = 0.0  # None for each query's own

    @classmethod
    def of(cls, record: Record) -> "Scorer":
        """The scorer whose scores the record's cuts are for."""
        beta = None if record.settings.beta == PER_QUERY else record.attention.beta if record.attention else 0.0
        statistic = STATISTICS.get(str(record.statistic), STATISTICS["top1"])
        return cls(KINDS[record.kind], str(record.metric), statistic, beta)

    @property
    def uses_vectors(self) -> bool:
        return self.statistic.uses_vectors or (self.statistic.uses_beta and self.beta is None)

    def beta_for(self, near: Neighbourhood) -> Beta:
        return own_betas(near) if self.beta is None and self.statistic.uses_beta else self.beta or 0.0

    def score(self, rows: ScorerInput) -> Floats:
        """A score for each row, in the metric's own units. NaN where there is none."""
        return self.kind.score(self, rows)


def judges_each_document(record: Record) -> bool:
    """Whether the record's cuts apply to a query with any one document. Other scores are about the whole pool."""
    scorer = Scorer.of(record)
    return scorer.kind.has_pairs or (scorer.statistic.reads == "first" and not record.per_answer)
