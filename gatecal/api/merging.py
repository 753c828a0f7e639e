"""`apply` for a table gate, which has its rows already."""

from pathlib import Path

import pandas as pd

from gatecal.api.results import Applied
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.output import merged_table
from gatecal.labels import exchange
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.sources.spec import TWIN
from gatecal.sources.writing.tables import check_format, write_table


def apply_to_its_table(
    workspace: Workspace, gate: str, record: Record, output: str | Path | None, review: str | Path | None
) -> pd.DataFrame | Applied:
    named = [Path(path) for path in (output, review) if path is not None]
    for path in named:
        check_format(path)
    outputs = claim(named, workspace.project)
    merged = merged_table(workspace, gate, record)
    if review is not None:
        dispatcher = TableDispatcher(workspace, gate)
        write_table(
            outputs[-1], [exchange.offers_frame(dispatcher.to_settle(merged.review), None, dispatcher.blank_offer)]
        )
    if output is None:
        return merged.rows.rename(columns=lambda name: name.rstrip(TWIN))
    write_table(outputs[0], [merged.rows])
    return Applied(gate=gate, record=record.id, rows=len(merged.rows), truncated=0, unreadable=0, **merged.counts)
