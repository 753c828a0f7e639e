"""Deduplicating or linking a table with no project: the same stages as `run`, in a store that is thrown away."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from gatecal.api.arguments import as_model, as_source, as_sources
from gatecal.api.new_project import write_project
from gatecal.api.project import Project
from gatecal.api.without_project import WithoutProject
from gatecal.base.digests import Json
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.cache import MemoryCache
from gatecal.errors import InputError, KeepingResult
from gatecal.kinds.table.as_it_came import AsItCame, as_they_came
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.output import MergedRows, merged_table
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.labels import exchange
from gatecal.labels.entries import RIGHT, SKIPPED, WRONG, Entry
from gatecal.labels.queues import Labelling
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.building import Run, build_record
from gatecal.store.artifacts import Store
from gatecal.store.layout import PROJECT_FILE
from gatecal.wording.promise import facts

if TYPE_CHECKING:
    from gatecal.api.project import Project

Label = Callable[[Json, Json], bool | None]

GATE = "deduplicate"
_ASKED_AT_ONCE = 20
_KEYS = {"y": True, "n": False, "s": None}
_IN_A_SHEET = {RIGHT: "1", WRONG: "0", SKIPPED: "skip"}


class _Stop(Exception):
    """The user has had enough."""


def deduplicate(
    rows: Any,
    *,
    fields: Sequence[str] | None = None,
    id: str | None = None,
    against: Any = None,
    must_agree: Sequence[str] | None = None,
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

    An exception, also a KeyboardInterrupt, loses no label: it has them all in its `result`.
    """
    if budget < 0:
        raise InputError("budget must be a number of labels, from 0 up.")
    store = Store.temporary()
    gate: Json = {"kind": "table", "rows": as_sources(rows), "target": {"error": error, "confidence": confidence}}
    for key, names in {"fields": fields, "must_agree": must_agree}.items():
        gate |= {key: [names] if isinstance(names, str) else list(map(str, names))} if names is not None else {}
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
        tables = as_they_came(cast(TableRows, workspace.population(GATE)))
        dispatcher = TableDispatcher(workspace, GATE)
        dispatcher.for_slack = False
        session = _Session(dispatcher, tables, document, "function" if label else "you")
        with KeepingResult(session.what_is_left):
            session.get_labels(label, budget)
            return session.result()


class Deduplicated(WithoutProject):
    """`rows` is the table as it came, with `survivor`, `score` and `action`. `review` has the doubtful pairs."""

    def __init__(self, session: "_Session", record: Record, table: MergedRows) -> None:
        super().__init__(session.dispatcher.workspace, record, session.document)
        self.rows = table.rows
        self.review = session.dispatcher.review_sheet(table.review)
        self.labels = session.labels()
        self._table = table

    @property
    def merged(self) -> pd.DataFrame:
        """Return one row for each cluster: the survivor, filled from the duplicates that `merged_ids` lists."""
        return self._table.merged

    def _copy_to(self, store: Store, name: str) -> None:
        super()._copy_to(store, name)
        Labelling(self._store.storage, GATE).copy_to(Labelling(store.storage, name))

    def __repr__(self) -> str:
        lines = [f"{heading}: {text}" for heading, text in facts(self._record).items()]
        return "\n".join([f"{self.verdict} (record {self._record.id})", self.promise, *lines])


class Unfinished:
    """This is the `labels` of a call that failed, where no record could be made from them either."""

    def __init__(self, session: "_Session") -> None:
        self.labels = session.labels()
        self._session = session

    def to_project(self, folder: str | Path, name: str = "gate") -> "Project":
        """Write a project with this gate and its labels. It is not run."""
        session = self._session
        session.store_labels()
        path = write_project(Path(folder), name, session.document, session.dispatcher.workspace.project.folder)
        store = ProjectFile.load(path).store
        store.create()
        session.dispatcher.labelling.copy_to(Labelling(store.storage, name))
        return Project(path)

    def __repr__(self) -> str:
        return f"unfinished, with {len(self.labels):,} labels"


class _Session:
    """This is one call's labelling. An answer is noted at once, and stored with the others of its round."""

    def __init__(self, dispatcher: TableDispatcher, tables: list[AsItCame], document: Json, person: str) -> None:
        self.dispatcher = dispatcher
        self.document = document
        self._tables = tables
        self._keys = [pd.Index(table.keys) for table in tables]
        self._person = person
        self._answers: list[tuple[Entry, object]] = []  # each with its offer
        self._stored = 0

    def get_labels(self, label: Label | None, budget: int) -> None:
        with suppress(_Stop):
            while (left := budget - len(self._answers)) and (
                offers := self.dispatcher.lease(min(left, _ASKED_AT_ONCE), self._person, 0)
            ):
                for number, offer in enumerate(offers):
                    answer = label(*self._rows_of(offer)) if label else _ask(offer.shown, left - number)
                    self._answers.append((offer, answer))
                    if _as_label(answer) is None:
                        raise InputError(f"`label` must return True, False or None, not {answer!r:.40}.")
                self.store_labels()

    def store_labels(self) -> None:
        """It may be called again after an interruption, since a label that is stored already is passed over."""
        given = [
            exchange.Given(0, offer.queue_id, label, None, None, None, offer.shown)
            for offer, answer in self._answers[self._stored :]
            if (label := _as_label(answer))
        ]
        if given:
            self.dispatcher.take(given, self._person, self._person, None)
        self._stored = len(self._answers)

    def labels(self) -> pd.DataFrame:
        """Return a row for each answer, as a sheet has it. It is made from memory, so it needs no working disk."""
        answered = [(offer, label) for offer, answer in self._answers if (label := _as_label(answer))]
        sheet = exchange.offers_frame([offer for offer, _ in answered], None, self.dispatcher.blank_offer)
        return sheet.assign(label=[_IN_A_SHEET[label] for _, label in answered])

    def result(self) -> Deduplicated:
        dispatcher = self.dispatcher
        self.store_labels()
        dispatcher.prepare()
        record = build_record(dispatcher.workspace, GATE, Run(None, GATE))
        return Deduplicated(self, record, merged_table(dispatcher.workspace, GATE, record, self._tables))

    def what_is_left(self) -> Deduplicated | Unfinished:
        try:
            return self.result()
        except BaseException:  # the same fault again, or a second Ctrl-C
            return Unfinished(self)

    def _rows_of(self, offer: Entry) -> list[Json]:
        """The row of the first table comes first."""
        places = [index.get_indexer(keys_of_pairs([offer.about]).ravel()) for index in self._keys]
        return [
            row
            for table, at in zip(self._tables, places, strict=True)
            for row in table.cells.iloc[at[at >= 0]].to_dict("records")
        ]


def _as_label(answer: object) -> str | None:
    """Return the label for an answer, or None for what is no answer."""
    if answer is None or answer is pd.NA:
        return SKIPPED
    if not isinstance(answer, bool | int | np.bool | np.integer) or answer not in (0, 1):
        return None
    return RIGHT if answer else WRONG


def _ask(shown: Json, left: int) -> bool | None:
    """Ask by lines, which a notebook can read too."""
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
