"""A review sheet of `apply`, filled in for a gate with a queue. Its rows were picked by their scores, and so train."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.roles import SHEET_MARK
from gatecal.base.texts import plain
from gatecal.kinds.registry import KINDS
from gatecal.labels.dispatcher import shown_cells
from gatecal.labels.entries import QUEUE
from gatecal.labels.exchange import Cells, as_cells, is_handed_out_reason
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.log_rows import LogRows, for_a_queue, identified, read_requests
from gatecal.sources.read import read_batches
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import CARRIED
from gatecal.stages.labels import queue_ids

_SERVED = ("served_answer", "nearest", "nearest_id")


class Review(NamedTuple):
    rows: LogRows
    cells: list[tuple[int, Cells]]  # of each row, with its `queue_id`
    shown: dict[str, list[Json]]


def read_review(population: Population, source: TableSettings) -> Review | None:
    """Return None for a table that is no such sheet."""
    spec = population.project.sheet_table(population.gate, source)
    spec = replace(spec, optional=(*spec.optional, SHEET_MARK), carry=True)
    sheet = pd.concat([batch.frame for batch in read_batches(spec)] or [pd.DataFrame(columns=["row"])]).set_index("row")
    sheet = sheet.filter(like=CARRIED).rename(columns=lambda name: name.removeprefix(CARRIED))
    if SHEET_MARK not in sheet or any(map(is_handed_out_reason, sheet[SHEET_MARK])):
        return None
    rows = read_requests(spec)
    rows = identified(rows._replace(frame=rows.frame.drop(columns=SHEET_MARK)), KINDS[population.config.kind].texts)
    numbers = rows.frame["row"].tolist()
    cells = list(map(as_cells, sheet.loc[numbers].to_dict("records")))
    served = {name: [row[plain(name)] for row in cells] for name in _SERVED if plain(name) in cells[0]}
    judged = np.array([next(filter(None, (row.get(plain(name)) for name in _SERVED)), "") for row in cells], object)
    names = queue_ids(QUEUE, rows.frame["row_id"], judged)
    shown = shown_cells(rows.frame.assign(**served))
    return Review(
        for_a_queue(rows),
        [(number, {**row, "queueid": name}) for number, row, name in zip(numbers, cells, names, strict=True)],
        {name: [row] for name, row in zip(names, shown, strict=True)},
    )
