"""Deduplicating or linking a table with no project: the same stages as `run`, in a store that is thrown away."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from gatecal.api.arguments import as_model, as_source
from gatecal.api.without_project import WithoutProject
from gatecal.base.digests import Json
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.cache import MemoryCache
from gatecal.errors import InputError
from gatecal.labelling import exchange
from gatecal.labelling.table_dispatcher import TableDispatcher
from gatecal.lifecycle.merged import AsItCame, as_they_came, merged_table
from gatecal.lifecycle.promotion import Run, build_record
from gatecal.matching.rows import keys_of_pairs
from gatecal.populations.table_rows import TableRows
from gatecal.project.file import ProjectFile
from gatecal.record.schema import Record
from gatecal.store.artifacts import Store
from gatecal.store.labels import RIGHT, SKIPPED, WRONG
from gatecal.store.layout import PROJECT_FILE
from gatecal.store.queues import Labelling
from gatecal.wording.promise import facts
from gatecal.workspace import Workspace

Label = Callable[[Json, Json], bool | None]

GATE = "deduplicate"
_ASKED_AT_ONCE = 20
_KEYS = {"y": True, "n": False, "s": None}


class _Stop(Exception):
    """The user has had enough."""


def deduplicate(
    rows: Any,
    *,
    fields: Sequence[str] | None = None,
    id: str | None = None,
    against: Any = None,
    error: float = 0.05,
    label: Label | None = None,
    budget: int = 300,
    confidence: float = 0.95,
    model: Any = None,
    **settings: Any,
) -> "Deduplicated":
    """Merge the rows that are the same thing, or match them `against` another table. Each is a frame or a path.

    `label` is given two rows as dicts, and says whether they are the same thing, or None if it cannot tell. It is
    called at most `budget` times. Without it, you are asked. Other arguments are a table gate's keys, such as `seed`.
    """
    if budget < 0:
        raise InputError("budget must be a number of labels, from 0 up.")
    store = Store.temporary()
    gate: Json = {"kind": "table", "rows": as_source(rows), "target": {"error": error, "confidence": confidence}}
    gate |= {"fields": [fields] if isinstance(fields, str) else list(map(str, fields))} if fields is not None else {}
    gate |= {"columns": {"id": id}} if id is not None else {}
    gate |= {"against": {"data": as_source(against)}} if against is not None else {}
    gate |= {"model": "model"} if model is not None else {}
    document = {
        "project": {"store": str(store.local), "limits": settings.pop("limits", {})},
        "models": {"model": {"name": DEFAULT_MODEL, **as_model(model)}},
        "pools": {},
        "gates": {GATE: gate | settings},
    }
    with Workspace(ProjectFile.parse(document, Path.cwd() / PROJECT_FILE), store=store) as workspace:
        workspace.engine.cache_for = MemoryCache.of
        workspace.preflight(GATE)
        tables = as_they_came(cast(TableRows, workspace.population(GATE)), (rows, against))
        dispatcher = TableDispatcher(workspace, GATE)
        dispatcher.for_slack = False
        _get_labels(dispatcher, tables, label, budget)
        dispatcher.prepare()
        record = build_record(workspace, GATE, Run(None, GATE))
        merged = merged_table(workspace, GATE, record, tables)
        review = exchange.offers_frame(dispatcher.to_settle(merged.review), None, dispatcher.blank_offer)
        return Deduplicated(workspace, record, document, merged.rows, review)


class Deduplicated(WithoutProject):
    """`rows` is the table as it came, with `survivor`, `score` and `action`. `review` has the doubtful pairs."""

    def __init__(self, workspace: Workspace, record: Record, document: Json, rows: Any, review: Any) -> None:
        super().__init__(workspace, record, document)
        self.rows: pd.DataFrame = rows
        self.review: pd.DataFrame = review

    def _copy_to(self, store: Store, name: str) -> None:
        super()._copy_to(store, name)
        Labelling(self._store.storage, GATE).copy_to(Labelling(store.storage, name))

    def __repr__(self) -> str:
        lines = [f"{heading}: {text}" for heading, text in facts(self._record).items()]
        return "\n".join([f"{self.verdict} (record {self._record.id})", self.promise, *lines])


def _get_labels(dispatcher: TableDispatcher, tables: list[AsItCame], label: Label | None, budget: int) -> None:
    keys = [pd.Index(table.keys) for table in tables]
    person = "function" if label else "you"

    def rows_of(name: str) -> list[Json]:
        """The row of the first table comes first."""
        places = [index.get_indexer(keys_of_pairs([name]).ravel()) for index in keys]
        return [
            row
            for table, at in zip(tables, places, strict=True)
            for row in table.cells.iloc[at[at >= 0]].to_dict("records")
        ]

    while budget and (offers := dispatcher.lease(min(budget, _ASKED_AT_ONCE), person, 0)):
        given = list[exchange.Given]()
        try:
            for offer in offers:
                answer = label(*rows_of(offer["queue_id"])) if label else _ask(offer["shown"], budget - len(given))
                given.append(exchange.Given(0, offer["queue_id"], _as_label(answer), None, None, None, offer["shown"]))
            budget -= len(given)
        except _Stop:
            budget = 0
        dispatcher.take(given, person, person, None)


def _as_label(answer: object) -> str:
    if answer is None or answer is pd.NA:
        return SKIPPED
    if not isinstance(answer, bool | int | np.bool | np.integer) or answer not in (0, 1):
        raise InputError(f"`label` must return True, False or None, not {answer!r:.40}.")
    return RIGHT if answer else WRONG


def _ask(shown: Json, left: int) -> bool | None:
    """By lines, which a notebook can read too."""
    names = [name.removesuffix("_a") for name in list(shown)[::2]]
    cells = [repr(cell)[1:-1] for cell in shown.values()]
    width = max(map(len, names))
    lines = [
        f"{name:<{width}}  {one}\n{'':<{width}}  {other}"
        for name, one, other in zip(names, cells[::2], cells[1::2], strict=True)
    ]
    sys.stdout.write("\n" + "\n".join(lines) + "\n")
    while True:
        try:
            key = input(f"The same thing? [y]es [n]o [s]kip [q]uit (at most {left} more): ").strip().lower()[:1]
        except (EOFError, KeyboardInterrupt):
            key = "q"
        if key == "q":
            raise _Stop
        if key in _KEYS:
            return _KEYS[key]
