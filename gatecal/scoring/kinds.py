"""The kinds of gate."""

from typing import TYPE_CHECKING

from gatecal.scoring.gate_kind import GateKind, PoolStatistic, ScorerInput

if TYPE_CHECKING:  # a project file is read without loading NumPy
    from gatecal.base.arrays import Floats


class Scores(GateKind):
    """The scores come from another engine."""

    def score(self, rows: ScorerInput, metric: str, statistic: PoolStatistic) -> "Floats":
        assert rows.given is not None
        return rows.given


class Pairs(GateKind):
    """Do these two texts say the same thing?"""

    texts = ("text_a", "text_b")

    def score(self, rows: ScorerInput, metric: str, statistic: PoolStatistic) -> "Floats":
        from gatecal.stats.similarity import pair_scores

        return pair_scores(rows.sides[0], rows.sides[1], metric)


class Queries(GateKind):
    """Should the pool answer this query?"""

    texts = ("text",)
    searches_pool = True

    def score(self, rows: ScorerInput, metric: str, statistic: PoolStatistic) -> "Floats":
        from gatecal.stats.similarity import in_metric_units

        assert rows.near
        return in_metric_units(statistic(rows.near), metric)


class Tables(GateKind):
    """Which rows of a table are the same thing? The package `matching` scores them."""

    merges_rows = True


PAIRS = Pairs()
KINDS: dict[str, GateKind] = {"pair": PAIRS, "pool": Queries(), "scores": Scores(), "table": Tables()}
