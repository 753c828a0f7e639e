"""The merged table: today's rows as they came, each with the survivor that the served record gives it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.kinds.table.agreement import with_todays_values
from gatecal.kinds.table.as_it_came import AsItCame, as_they_came
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.filling import filled_from_duplicates, filled_from_matches
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.scores_stage import proposals_in
from gatecal.kinds.table.settling import settle
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.sources.writing.results import with_results
from gatecal.stages.graph import stored


@dataclass(frozen=True)
class MergedRows:
    rows: pd.DataFrame  # all of them, each with its survivor
    review: list[str]  # the ids of the pairs to label, likeliest first
    counts: dict[str, int]  # of each action
    fill: Callable[[], pd.DataFrame]

    @cached_property
    def merged(self) -> pd.DataFrame:
        """Return one row for each cluster, filled from its duplicates."""
        return self.fill()


def merged_table(workspace: Workspace, gate: str, record: Record, tables: list[AsItCame] | None = None) -> MergedRows:
    """A row that the record has not seen is escalated, and so is one whose survivor is gone."""
    population = cast(TableRows, workspace.population(gate))
    tables = tables or as_they_came(population)
    proposals = proposals_in(stored(workspace.store, "scores", record.inputs["scores"]), record.settings)
    today = workspace.project.settings(gate)
    if today.matching.get("must_agree") != record.settings.matching.get("must_agree"):  # An older record obeys it too.
        rows = with_todays_values(proposals.rows, population.todays_rows, population.fields, today)
        proposals = proposals._replace(rows=rows)
    judgements = population.judgements()
    settled = settle(proposals, record.operating_point.t_high, judgements.right, judgements.own)
    keys = proposals.rows["key"].to_numpy()
    own = tables[0]
    other = tables[-1]
    then = pd.Index(keys).get_indexer(own.keys)
    survivors = pd.Index(other.keys).get_indexer(keys[settled.survivors[then]])
    is_proposed = (then >= 0) & settled.is_merged[then]
    is_merged = is_proposed & (survivors >= 0)
    is_untrained = not not_none(record.learned).rows and not_none(record.queue).next_needs != 0
    is_open = np.isin(then, settled.escalated["a"]) | (then < 0) | is_proposed | is_untrained
    doubt = settled.escalated.set_index("a")["score"].reindex(then).to_numpy()
    actions = np.select([is_merged, is_open], [ACCEPT, ESCALATE], REJECT)
    leads_to = np.where(is_merged, survivors, -1)
    scores = np.where(is_merged, settled.scores[then], doubt)
    if own is other:
        surest_first = np.lexsort((proposals.rows["rank"].to_numpy()[then], -scores))
        fill = partial(filled_from_duplicates, own, leads_to, surest_first)
        survivor = own.ids.array.take(np.where(is_merged, survivors, np.arange(len(then))))
        of_matches: dict[str, Any] = {}
    else:
        fill = partial(filled_from_matches, own, other, leads_to)
        survivor, of_matches = _matches(other, leads_to)
    results = {**own.sources, "survivor": survivor, "score": scores, "action": actions, **of_matches}
    ends = keys[settled.review[["a", "b"]].to_numpy(dtype=int).T]
    ends = ends[:, np.isin(ends, np.concatenate([table.keys for table in tables])).all(axis=0)]
    counts = {action: int((actions == action).sum()) for action in (ACCEPT, REJECT, ESCALATE)}
    return MergedRows(with_results(own.cells, results), pair_ids(*ends), counts, fill)


def decide_its_rows(
    workspace: Workspace, gate: str, record: Record, with_review: bool, merged: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, int]]:
    """Return all rows or the `merged` ones, the sheet of the doubtful pairs, and the count of each action."""
    table = merged_table(workspace, gate, record)
    sheet = TableDispatcher(workspace, gate).review_sheet(table.review) if with_review else None
    return table.merged if merged else table.rows, sheet, table.counts


def _matches(other: AsItCame, places: Ints) -> tuple[Any, dict[str, Any]]:
    """Return the matches' ids. Where gatecal has made those up, return their cells too."""

    def taken(column: pd.Series) -> Any:
        return column.convert_dtypes().array.take(places, allow_fill=True)

    cells = {} if other.has_ids else {f"match_{name}": taken(column) for name, column in other.cells.items()}
    return taken(other.ids), cells
