"""Deduplicating or linking a table with no project: the same stages as `run`, in a store that is thrown away."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import pandas as pd

from gatecal.api.arguments import as_model, as_source, as_sources
from gatecal.api.new_project import write_project
from gatecal.api.project import Project
from gatecal.api.table_session import Label, Session
from gatecal.api.without_project import WithoutProject
from gatecal.base.digests import Json
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.cache import MemoryCache
from gatecal.errors import InputError, KeepingResult
from gatecal.kinds.table.as_it_came import as_they_came
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.output import merged_table
from gatecal.kinds.table.population import TableRows
from gatecal.labels.queues import Labelling
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.building import Run, build_record
from gatecal.store.artifacts import Store
from gatecal.store.layout import PROJECT_FILE
from gatecal.store.records import CANDIDATES
from gatecal.wording.promise import facts

GATE = "deduplicate"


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
    labels: str | Path | None = None,
    confidence: float = 0.95,
    model: Any = None,
    **settings: Any,
) -> "Deduplicated":
    """Merge the rows that are the same thing, or match them `against` another table. Each is a frame or a path.
    `rows` may also be a list or a dict of those, which are merged as one table.

    `label` is given two rows as dicts, and says whether they are the same thing, or None if it cannot tell. It is
    called at most `budget` times. Without it, you are asked. Other arguments are a table gate's keys, such as `seed`.

    `labels` names a CSV file that gets each label as it is given. A later call goes on from there, and the labels
    in the file count towards its `budget`.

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
        session = Session(dispatcher, tables, label, budget)
        if labels is not None:
            session.go_on_from(labels)
        with KeepingResult(lambda: _what_is_left(session, document)):
            session.get_labels()
            return _result(session, document)


class Deduplicated(WithoutProject):
    """`rows` is the table as it came, with `survivor`, `score` and `action`. `review` has the doubtful pairs."""

    def __init__(self, session: Session, record: Record, document: Json) -> None:
        super().__init__(session.dispatcher.workspace, record, document)
        table = merged_table(session.dispatcher.workspace, GATE, record, session.tables)
        self.rows = table.rows
        self.review = session.dispatcher.review_sheet(table.review)
        self.labels = session.labels()
        self._table = table

    @property
    def merged(self) -> pd.DataFrame:
        """Return one row for each cluster: the survivor, filled from the duplicates that `merged_ids` lists."""
        return self._table.merged

    def _copy_to(self, store: Store, name: str) -> None:
        _copy_the_work(self._store, store, name)

    def __repr__(self) -> str:
        lines = [f"{heading}: {text}" for heading, text in facts(self._record).items()]
        return "\n".join([f"{self.verdict} (record {self._record.id})", self.promise, *lines])


class Unfinished:
    """This is the `labels` of a call that failed, where no record could be made from them either."""

    def __init__(self, session: Session, document: Json) -> None:
        self.labels = session.labels()
        self._document = document
        self._session = session

    def to_project(self, folder: str | Path, name: str = "gate") -> "Project":
        """Write a project with this gate and its labels. It is not run."""
        session = self._session
        session.finish()
        path = write_project(Path(folder), name, self._document, session.dispatcher.workspace.project.folder)
        store = ProjectFile.load(path).store
        store.create()
        _copy_the_work(session.dispatcher.workspace.store, store, name)
        return Project(path)

    def __repr__(self) -> str:
        return f"unfinished, with {len(self.labels):,} labels"


def _copy_the_work(temporary: Store, store: Store, name: str) -> None:
    """The note says which candidates are in use, and so whether the labels have called for an embedding."""
    Labelling(temporary.storage, GATE).copy_to(Labelling(store.storage, name))
    temporary.copy_artifacts_to(store)
    if note := temporary.gate(GATE).note(CANDIDATES):
        store.gate(name).keep_note(CANDIDATES, note)


def _result(session: Session, document: Json) -> Deduplicated:
    dispatcher = session.dispatcher
    session.finish()
    dispatcher.prepare()
    return Deduplicated(session, build_record(dispatcher.workspace, GATE, Run(None, GATE)), document)


def _what_is_left(session: Session, document: Json) -> Deduplicated | Unfinished:
    try:
        return _result(session, document)
    except BaseException:  # the same fault again, or a second Ctrl-C
        return Unfinished(session, document)
