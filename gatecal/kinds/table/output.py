"""The merged table: today's rows as they came, each with the survivor that the served record gives it."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.base.texts import plain
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import identified, pair_ids
from gatecal.kinds.table.scores_stage import proposals_in
from gatecal.kinds.table.settling import settle
from gatecal.project.workspace import Workspace
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.sources.read import read_batches, stacked
from gatecal.sources.spec import TableSpec
from gatecal.sources.writing.results import own_columns, with_results
from gatecal.stages.graph import stored


class AsItCame(NamedTuple):
    cells: pd.DataFrame  # every column, under its own name
    ids: pd.Series  # of the type that they came in
    keys: Ints
    has_ids: bool  # if not, its rows are named by their content


class MergedRows(NamedTuple):
    rows: pd.DataFrame
    review: list[str]  # the ids of the pairs to label, likeliest first
    counts: dict[str, int]  # of each action


def as_they_came(population: TableRows, frames: Any = (None, None)) -> list[AsItCame]:
    """`frames` are the caller's own, where the tables came from those."""
    return [
        _read(spec, len(population.fields), side, frame)
        for side, (spec, frame) in enumerate(zip(population.specs, frames, strict=False))
    ]


def merged_table(workspace: Workspace, gate: str, record: Record, tables: list[AsItCame] | None = None) -> MergedRows:
    """A row that the record has not seen is escalated, and so is one whose survivor is gone."""
    population = cast(TableRows, workspace.population(gate))
    tables = tables or as_they_came(population)
    proposals = proposals_in(stored(workspace.store, "scores", record.inputs["scores"]), record.settings)
    settled = settle(proposals, record.operating_point.t_high, population.judgements().right)
    keys = proposals.rows["key"].to_numpy()
    own = tables[0]
    other = tables[-1]
    then = pd.Index(keys).get_indexer(own.keys)
    survivors = pd.Index(other.keys).get_indexer(keys[settled.survivors[then]])
    is_proposed = (then >= 0) & settled.is_merged[then]
    is_merged = is_proposed & (survivors >= 0)
    is_open = (
        np.isin(then, settled.review["a"]) | (then < 0) | is_proposed | (not record.learned or not record.learned.rows)
    )
    doubt = settled.review.set_index("a")["score"].reindex(then).to_numpy()
    actions = np.select([is_merged, is_open], [ACCEPT, ESCALATE], REJECT)
    if own is other:
        survivor = own.ids.array.take(np.where(is_merged, survivors, np.arange(len(then))))
        of_matches: dict[str, Any] = {}
    else:
        survivor, of_matches = _matches(other, np.where(is_merged, survivors, -1))
    scores = np.where(is_merged, settled.scores[then], doubt)
    results = {"survivor": survivor, "score": scores, "action": actions, **of_matches}
    ends = keys[settled.review[["a", "b"]].to_numpy(dtype=int).T]
    ends = ends[:, np.isin(ends, np.concatenate([table.keys for table in tables])).all(axis=0)]
    counts = {action: int((actions == action).sum()) for action in (ACCEPT, REJECT, ESCALATE)}
    return MergedRows(with_results(own.cells, results), pair_ids(*ends), counts)


def decide_its_rows(
    workspace: Workspace, gate: str, record: Record, with_review: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, int]]:
    """Return the merged table, the sheet of its doubtful pairs, and the count of each action."""
    rows, review, counts = merged_table(workspace, gate, record)
    return rows, TableDispatcher(workspace, gate).review_sheet(review) if with_review else None, counts


def _matches(other: AsItCame, places: Ints) -> tuple[Any, dict[str, Any]]:
    """Return the matches' ids. Where gatecal has made those up, return their cells too."""

    def taken(column: pd.Series) -> Any:
        return column.convert_dtypes().array.take(places, allow_fill=True)

    cells = {} if other.has_ids else {f"match_{name}": taken(column) for name, column in other.cells.items()}
    return taken(other.ids), cells


def _read(spec: TableSpec, fields: int, side: int, frame: Any) -> AsItCame:
    is_own = isinstance(frame, pd.DataFrame)
    rows = stacked([batch.frame for batch in read_batches(replace(spec, carry=not is_own, verbatim=not is_own))])
    known = identified(rows, fields, side)
    cells = frame.iloc[rows["row"].to_numpy() - 1] if is_own else own_columns(rows)
    column = spec.source.columns.get("id", "id")
    named = [name for number, name in enumerate(cells, 1) if column == number or plain(name) == plain(column)]
    has_ids = bool(named and "id" in rows and (rows["id"].fillna("") != "").all())
    return AsItCame(cells, cells[named[0]] if has_ids else known["id"], known["key"].to_numpy(), has_ids)
