"""A record that was made with no project. Its store is a temporary folder, which lasts as long as it does."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.api.new_project import write_project
from gatecal.api.project import Project
from gatecal.base.digests import Json
from gatecal.project.file import ProjectFile
from gatecal.project.outputs import Output, claim
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.report.titles import what_was_made
from gatecal.stages.engine import Engine
from gatecal.store.artifacts import Store
from gatecal.wording.numbers import listed
from gatecal.wording.promise import promise

if TYPE_CHECKING:
    from gatecal.api.project import Project


class WithoutProject:
    def __init__(self, workspace: Workspace, record: Record, document: Json) -> None:
        project = workspace.project
        self._store = workspace.store
        self._record = record
        self._document = document
        self._folder = project.folder
        tables = (*project.own_tables(record.gate), *map(project.pool_table, project.pools))
        self._read = [path for table in tables for path in table.files()]
        names = [path.name for table in project.own_tables(record.gate) for path in table.files()]
        self._title = listed(names, 3) or what_was_made(record)

    @property
    def record(self) -> Json:
        return self._record.json

    @property
    def verdict(self) -> str:
        return self._record.verdict

    @property
    def promise(self) -> str:
        return promise(self._record)

    def report(self, path: str | Path, title: str | None = None, *, current: float | None = None) -> Path:
        """Write the HTML page, or for a name such as plot.png the picture. `current` is a threshold to grade on it."""
        from gatecal.report.page import write_report

        engine = Engine(self._store, ExitStack())
        write_report(self._claim(path), engine, self._record, title or self._title, current=current)
        return Path(path)

    def to_project(self, folder: str | Path, name: str = "gate") -> "Project":
        """Write a project with this gate and run it. `gatecal serve` then keeps it valid."""
        project = Project(write_project(Path(folder), name, self._document, self._folder))
        store = ProjectFile.load(project.path).store
        store.create()
        self._copy_to(store, name)
        project.run(name)
        return project

    def _copy_to(self, store: Store, name: str) -> None:
        self._store.copy_artifacts_to(store)

    def _claim(self, path: str | Path) -> Output:
        return claim([Path(path)], ProjectFile.nearby(), self._read)[0]
