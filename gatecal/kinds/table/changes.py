"""How a table has changed since its record. The record holds for the rows that are as they were."""

from typing import NamedTuple, cast

from gatecal.base.digests import Json
from gatecal.kinds.table.population import TableRows
from gatecal.project.workspace import Workspace
from gatecal.record.facts import answer_mark
from gatecal.record.schema import Record
from gatecal.stages.graph import stored
from gatecal.stages.snapshots import load_rows

_MOST_MARKS = 100_000


class TableChange(NamedTuple):
    new: int = 0  # or edited
    gone: int = 0  # or edited
    marks: list[str] | None = []  # of the ids of those; None where there are too many to tell a service of each
    share_kept: float = 1  # of the merges, whose row and survivor are both still there

    @property
    def sentence(self) -> str:
        return f"the table has {self.new:,} new or edited rows, and {self.gone:,} are no longer as they were"


def table_change(workspace: Workspace, gate: str, record: Record) -> TableChange | None:
    population = workspace.population(gate)
    today = population.data_keys()
    if not (record.table and today) or today == {name: record.inputs.get(name) for name in today}:
        return None

    def compare() -> Json:
        then = load_rows(stored(workspace.store, "scores", record.inputs["scores"]))
        keys = cast(TableRows, population).todays_rows["key"]
        is_kept = then["key"].isin(keys).to_numpy()
        gone = then["id"][~is_kept]
        marks = sorted(map(answer_mark, gone)) if len(gone) <= _MOST_MARKS else None
        merges = (is_kept & is_kept[then["survivor"]])[then["score"] >= record.operating_point.t_high]
        share = float(merges.mean()) if len(merges) else 1
        return TableChange(len(keys) - int(is_kept.sum()), len(gone), marks, share)._asdict()

    return TableChange(**workspace.store.memo(["table change", record.id, today], compare))


def coverage_that_keeps_merges(workspace: Workspace, gate: str, record: Record) -> float:
    """The share of today's likely duplicates that a cut must accept, so that it accepts all that the record did."""
    then = load_rows(stored(workspace.store, "scores", record.inputs["scores"]), "key", "score")
    with workspace.store.working():
        today = load_rows(workspace.inputs(gate).artifact("scores"), "key", "score").dropna()
    was_merged = today["key"].isin(then["key"][then["score"] >= record.operating_point.t_high])
    if not was_merged.any():
        return 0
    needed = (today["score"] >= today["score"][was_merged].min()).sum()
    return float((needed - 0.5) / len(today))  # half a row less, so that rounding cannot decide
