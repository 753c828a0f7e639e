"""The kinds of gate."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from gatecal.kinds.base import GateKind, PoolStatistic, ScorerInput

if TYPE_CHECKING:  # a project file is read without loading NumPy
    from gatecal.base.arrays import Floats


class Scores(GateKind):
    """The scores come from another engine."""

    can_hold = False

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
    """Which rows of a table are the same thing? The folder `table` scores them."""

    merges_rows = True
    may_accept_nothing = True  # A table may have no duplicates.
    trains_its_own_score = True
    lasting_inputs = ("judgements",)
    refusals: ClassVar[Mapping[str, str]] = {
        "be audited": "A table needs no audit: each version of it is certified on its own rows.",
        "decide other rows": "Gate '{gate}' merges its own table. Name no other rows; `ask` takes a new one.",
        "judge documents": "Gate '{gate}' matches a row with its own table, and judges no documents. Use ask.",
        **{
            action: f"Gate '{{gate}}' merges the rows of a table, and cannot {action}. "
            "See `label`, `apply` and `report`."
            for action in ("explain texts", "export a threshold", "be mined")
        },
    }


class Contexts(GateKind):
    """Which passages should a question keep? The folder `context` scores them."""

    texts = ("text",)
    searches_pool = True  # One that filters the user's own retriever has no pool.
    selects_passages = True
    trains_its_own_score = True
    sheet_label = "the number of the passage that answers the question, or 0 if none does"
    further_inputs = ("passages", "second_model")
    further_settings = ("target",)
    refusals: ClassVar[Mapping[str, str]] = {
        "be audited": "Gate '{gate}' is checked by new questions: add them to `data`, or use `label --restart`.",
        "be labelled beside its data": "Gate '{gate}' has labelled `data`. To label a log, give `traffic` instead.",
        "be taught again": "Gate '{gate}' learns its score from the first questions of a queue. Use --restart.",
        **{
            action: f"Gate '{{gate}}' keeps passages for a question, and cannot {action}. See `select` and `report`."
            for action in (
                "decide other rows",
                "decide scores",
                "explain texts",
                "explain scores",
                "export a threshold",
                "be mined",
                "be compared",
                "grade a threshold outside its page",
                "be labelled in Label Studio",
            )
        },
    }


PAIRS = Pairs()
KINDS: dict[str, GateKind] = {
    "pair": PAIRS,
    "pool": Queries(),
    "scores": Scores(),
    "table": Tables(),
    "context": Contexts(),
}
