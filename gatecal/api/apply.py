"""Deciding a file of new rows, a batch at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from gatecal.api.deciding import decide_frame
from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.project.outputs import Output
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT, Guards, is_score
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decider
from gatecal.sources.read import read_batches
from gatecal.sources.sheets import check_format, review_sheet, write_table
from gatecal.sources.spec import CARRIED, TableSpec
from gatecal.store.artifacts import Store

_RESULTS = (
    "score",
    "second_score",
    "action",
    "reason",
    "truncated",
    "nearest",
    "nearest_id",
    "nearest_answer",
    "record",
)


def apply(decider: Decider, store: Store, spec: TableSpec, output: Output, review: Output | None = None) -> Json:
    """Write each row with its score and action, in the file's order. Returns the counts."""
    for target in filter(None, (output, review)):
        check_format(target.path)
    counts = Counter(dict.fromkeys((ACCEPT, REJECT, ESCALATE, "truncated", "unreadable"), 0))
    with store.scratch() as spool:

        def decided() -> Iterator[Any]:
            number = -1
            for number, batch in enumerate(read_batches(replace(spec, carry=True))):
                rows = _for_output(batch.frame.assign(**decide_frame(decider, *batch).columns), decider.record)
                counts.update(rows["action"].value_counts().to_dict(), truncated=int(rows["truncated"].sum()))
                counts["unreadable"] += int((rows["reason"] == "unreadable").sum())
                if review:
                    escalated = rows[rows["action"] == ESCALATE]
                    review_sheet(escalated, escalated["reason"]).to_parquet(spool / f"{number:09}", index=False)
                yield rows
            if number < 0:
                raise InputError(f"{spec.name} has no rows of data. Add rows, or mend the path.")

        write_table(output, _with_first_columns(decided()))
        if review:
            write_table(review, _with_first_columns(map(pd.read_parquet, sorted(spool.iterdir()))))
    return {"rows": sum(counts[action] for action in (ACCEPT, REJECT, ESCALATE)), **counts}


def _for_output(rows: Any, record: Record) -> Any:
    escalated, second = rows["action"] == ESCALATE, rows.get("second_score", np.nan)
    reasons = {
        "no score": ~is_score(rows["score"]),
        "unreadable": rows["unreadable"],
        "out of range": Guards.of(record.settings).is_impossible(rows["score"]),
        "truncated": escalated & rows["truncated"],
        "between the cuts": escalated,
        "second stage": np.isfinite(second) & np.ones(len(rows), dtype=bool),
    }
    rows = rows.assign(reason=np.select(list(reasons.values()), list(reasons), "past the cut"), record=record.id)
    del rows["unreadable"]
    rows["score"] = rows["score"].where(np.isfinite(rows["score"]))
    own = {name: name.removeprefix(CARRIED) for name in rows if name.startswith(CARRIED)}
    rows = rows.rename(columns={name: f"input_{plain}" if plain in rows else plain for name, plain in own.items()})
    results = [name for name in _RESULTS if name in rows]
    return rows[[name for name in rows if name not in (*results, "file")] + results]


def _with_first_columns(frames: Iterator[Any]) -> Iterator[Any]:
    """Files of a folder, or objects of a JSON file, need not all have the same optional columns."""
    first = next(frames)
    return chain([first], (frame.reindex(columns=first.columns) for frame in frames))
