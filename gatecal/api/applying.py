"""Deciding a table of new rows, a batch at a time."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.api import linking
from gatecal.api.arguments import as_arrow, as_source, is_in_memory, is_path
from gatecal.api.deciding import decide_frame, decider_for
from gatecal.api.linking import Step
from gatecal.api.results import Applied
from gatecal.base.digests import Json
from gatecal.base.paths import anchored
from gatecal.base.roles import SIGNAL
from gatecal.base.texts import plain
from gatecal.errors import GatecalWarning, InputError
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.filling import MERGED_IDS
from gatecal.kinds.table.output import decide_its_rows
from gatecal.project.file import ProjectFile
from gatecal.project.outputs import Output, claim
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.release.looking import Look
from gatecal.scoring.decider import Decider
from gatecal.sources.read import read_batches
from gatecal.sources.spec import TWIN, TableSpec
from gatecal.sources.writing.results import own_columns, with_results
from gatecal.sources.writing.review_sheet import review_sheet
from gatecal.sources.writing.tables import as_csv_cell, check_format, write_table
from gatecal.wording.table import contested

_RESULTS = (
    "score",
    "second_score",
    "action",
    "reason",
    "truncated",
    "nearest",
    "nearest_id",
    "nearest_answer",
    "served_answer",
)
_OF_THEIR_OWN_ROWS = {"table": decide_its_rows}  # These kinds of gate have their rows already.


def apply(
    workspace: Workspace,
    look: Look,
    data: Any,
    *,
    output: str | Path | None,
    review: str | Path | None,
    merged: bool,
    within: bool,
    against: Any,
    neighbours: int | None,
    allow_stale: bool,
    reading: Json,
) -> pd.DataFrame | Applied:
    project = workspace.project
    gate = look.gate
    record = not_none(look.record)
    links = within or against is not None
    if data is not None or links or reading:
        KINDS[record.kind].check_it_can("decide other rows", gate)
    if record.kind in _OF_THEIR_OWN_ROWS:
        return _apply_to_its_own_rows(workspace, gate, record, output, review, merged)
    if merged:
        raise InputError(f"--merged is for a table gate, and '{gate}' is a {record.kind} gate. Remove it.")
    if data is None:
        raise InputError(f"Name the rows for gate '{gate}' to decide.")
    if within and against is not None:
        raise InputError("Give --within or --against, not both.")
    specs = [
        replace(
            project.table_to_decide(gate, _located(rows), reading, of_items=links),
            carry=not is_in_memory(rows),
            verbatim=not is_in_memory(rows),
        )
        for rows in (data, against)
        if rows is not None
    ]
    outputs = _claimed(project, [output, review], specs)
    decider = decider_for(workspace, look, allow_stale)
    sheets = list[Path]()
    counts = Counter(dict.fromkeys(("rows", ACCEPT, REJECT, ESCALATE, "truncated", "unreadable"), 0))
    own = data if isinstance(data, pd.DataFrame) else None
    if own is None and is_in_memory(data):
        own = as_arrow(data).to_pandas(integer_object_nulls=True)
    with workspace.store.scratch() as spool:

        def shown() -> Iterator[Any]:
            for rows, results, decided in (
                [linking.link(decider, specs, neighbours)] if links else _decide(decider, specs[0])
            ):
                counts.update(decided["action"].value_counts().to_dict(), rows=len(rows))
                counts.update(truncated=int(decided["truncated"].sum()), unreadable=int(decided["unreadable"].sum()))
                if review is not None:
                    escalated = decided[decided["action"] == ESCALATE]
                    sheets.append(spool / str(len(sheets)))
                    review_sheet(escalated, escalated["reason"]).to_parquet(sheets[-1], index=False)
                with warnings.catch_warnings(action=None if counts["rows"] == len(rows) else "ignore"):
                    frame = _for_output(rows.assign(record=record.id), [*results, "record"], own, specs[0])
                yield frame

        frames = _some(shown(), specs[0])
        if output is None:
            result = pd.concat(list(frames), ignore_index=own is None)
            result = result.rename(columns=lambda name: name.rstrip(TWIN)) if own is None else result
        else:
            write_table(outputs[0], frames)
        if review is not None:
            write_table(outputs[-1], map(pd.read_parquet, sheets))
    return result if output is None else Applied(gate=gate, record=record.id, **counts)


def _apply_to_its_own_rows(
    workspace: Workspace, gate: str, record: Record, output: str | Path | None, review: str | Path | None, merged: bool
) -> pd.DataFrame | Applied:
    outputs = _claimed(workspace.project, [output, review], [])
    rows, sheet, counts = _OF_THEIR_OWN_ROWS[record.kind](workspace, gate, record, review is not None, merged)
    if note := contested(record):
        warnings.warn(note, GatecalWarning, stacklevel=4)
    if sheet is not None:
        write_table(outputs[-1], [sheet])
    if output is None:
        return rows.rename(columns=lambda name: name.rstrip(TWIN))
    if merged and outputs[0].path.suffix.lower() == ".xlsx":  # A workbook's cell holds no list.
        rows[MERGED_IDS] = rows[MERGED_IDS].map(as_csv_cell)
    write_table(outputs[0], [rows])
    return Applied(gate=gate, record=record.id, rows=len(rows), truncated=0, unreadable=0, **counts)


def _claimed(project: ProjectFile, paths: list[str | Path | None], reading: list[TableSpec]) -> list[Output]:
    named = [Path(path) for path in paths if path is not None]
    for path in named:
        check_format(path)
    return claim(named, project, [path for spec in reading for path in spec.files()])


def _located(data: Any) -> Any:
    return anchored(data, Path.cwd()) if is_path(data) else as_source(data)


def _decide(decider: Decider, spec: TableSpec) -> Iterator[Step]:
    for batch in read_batches(spec):
        rows = batch.frame.assign(**decide_frame(decider, *batch).columns)
        rows["score"] = rows["score"].where(np.isfinite(rows["score"]))
        yield Step(rows.drop(columns="unreadable"), [name for name in _RESULTS if name in rows], rows)


def _for_output(rows: pd.DataFrame, results: list[str], own: Any, spec: TableSpec) -> pd.DataFrame:
    """Return the user's columns as they came, then the results. Of a frame, its own rows and index are handed back."""
    cells = own_columns(rows) if own is None else own.iloc[rows["row"].to_numpy() - 1]
    # A score that the user gave is the result of that name too.
    is_given = [role for role in ("score", "second_score") if role in spec.roles and f"{SIGNAL}{role}" not in rows]
    given = [role for role in is_given if role in results and plain(spec.columns.get(role, role)) == plain(role)]
    cells = cells.drop(columns=[name for name in given if name in cells])
    return with_results(cells, {name: rows[name].to_numpy() for name in ["row"] * (own is None) + results})


def _some(frames: Iterator[Any], spec: TableSpec) -> Iterator[Any]:
    if (first := next(frames, None)) is None:
        raise InputError(f"{spec.name} has no rows of data. Add rows, or mend the path.")
    return chain([first], frames)
