"""The one function that gives a row its score, for calibration, `apply` and the runtime alike."""

from collections.abc import Sequence
from typing import NamedTuple

from gatecal.base.arrays import Floats
from gatecal.record.schema import Record
from gatecal.scoring.kinds import KINDS, GateKind
from gatecal.scoring.statistics import STATISTICS, Statistic
from gatecal.stats.attention import Neighbourhood


class ScorerInput(NamedTuple):
    """What is known about some rows. Each kind of gate reads one field."""

    sides: Sequence[Floats] = ()  # the vectors of a pair's two texts
    near: Neighbourhood | None = None  # a query's nearest pool items
    given: Floats | None = None  # another engine's scores


class Scorer(NamedTuple):
    kind: GateKind
    metric: str
    statistic: Statistic = STATISTICS["top1"]
    beta: float = 0.0

    @classmethod
    def of(cls, record: Record) -> "Scorer":
        """The scorer whose scores the record's cuts are for."""
        beta = record.attention.beta if record.attention else 0.0
        return cls(KINDS[record.kind], str(record.metric), STATISTICS[record.statistic or "top1"], beta)

    def score(self, rows: ScorerInput) -> Floats:
        """A score for each row, in the metric's own units. NaN where there is none."""
        return self.kind.score(self, rows)
