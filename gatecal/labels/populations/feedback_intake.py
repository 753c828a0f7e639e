"""From the feedback log into the store: requests become a queue's rows, and their feedback its labels."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL, is_field
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import QUEUE, RIGHT, WRONG, Entry, Use
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.feedback_log import Request
from gatecal.record.matches import MATCH, Match, mark_of
from gatecal.stages.labels import queue_ids

BY = "fallback"
_SERVED = {"answer": "served_answer", "nearest": "nearest", "nearest_id": "nearest_id"}


def can_be_scored(population: Population, request: Request) -> bool:
    if texts := KINDS[population.config.kind].texts:
        return all(map(request.cell, texts))
    return request.line.get("score") is not None or bool(population.project.settings(population.gate).signals)


def as_rows(population: Population, requests: Sequence[Request]) -> Any:
    """Each request is a row of its own, since a fallback may answer one text in several ways."""
    settings = population.project.settings(population.gate)
    texts = KINDS[settings.kind].texts
    fields = sorted({name for request in requests for name in request.line if is_field(name)})
    strings = {name: [request.cell(name) for request in requests] for name in (*texts, *fields, "slice")}
    strings["row_id"] = [request.row_id for request in requests]
    strings["shown"] = [json.dumps(_shown(request, texts)) for request in requests]
    if settings.turnover:
        strings[MATCH] = _matches(population, requests)
    numbers = {SIGNAL + name: name for name in settings.signals} or ({} if texts else {"score": "score"})
    numbers |= {"second_score": "second_score"} if settings.second_stage == "column" else {}
    return pa.table(
        {name: pa.array(cells, pa.large_string()) for name, cells in strings.items()}
        | {role: np.array([_number(one.line.get(name)) for one in requests], float) for role, name in numbers.items()}
        | {"arrival": np.array([int(request.row_id, 16) for request in requests], np.uint64)}
    )


def as_labels(population: Population, requests: Sequence[Request], use: Use) -> list[Entry]:
    """Returns the ledger's entries for those that have feedback."""
    texts = KINDS[population.config.kind].texts
    requests = [request for request in requests if request.feedback]
    judged = np.array([next(filter(None, map(request.cell, _SERVED)), "") for request in requests], object)
    is_served = KINDS[population.config.kind].searches_pool
    names = queue_ids(QUEUE, pd.Series([one.row_id for one in requests], dtype=object), judged if is_served else None)
    queue = population.labelling.queue()
    return [
        Entry(
            name,
            use,
            _shown(request, texts) | {to: request.cell(at) for at, to in _SERVED.items() if request.cell(at)},
            queue,
            arrival=request.row_id,
            record=request.line["record"],
            label=RIGHT if request.is_right else WRONG,
            right_answer=request.right_answer if is_served else None,
            by=BY,
        )
        for name, request in zip(names, requests, strict=True)
    ]


def _shown(request: Request, texts: tuple[str, ...]) -> Json:
    return {role: request.cell(role) for role in texts} or {"request": request.line["request"]}


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) else math.nan


def _matches(population: Population, requests: Sequence[Request]) -> list[str]:
    records = population.store.gate(population.gate)
    deciding = [records.load(name) for name in {one.line["record"] for one in requests} & set(records.ids())]
    scorers = {record.id: (mark_of(record), record.pool_size or 0) for record in deciding}
    return [
        Match(*scorers[one.line["record"]], one.line["score"], one.line["action"], *map(one.cell, _SERVED)).cell
        if one.line["record"] in scorers and one.line["score"] is not None
        else ""
        for one in requests
    ]
