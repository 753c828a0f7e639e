"""The one guard before every file that a command writes for its user. Nothing that holds their work is replaced."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from gatecal.base.digests import Json
from gatecal.base.paths import local_path
from gatecal.base.roles import SHEET_MARK
from gatecal.errors import InputError
from gatecal.project.file import ProjectFile
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.formats.suffixes import SUFFIXES, format_of
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import TableSpec
from gatecal.store import files


@dataclass(frozen=True)
class Output:
    """This is a path that has passed the guard. Writers take this, and no bare path."""

    path: Path
    project: ProjectFile | None

    @property
    def holds_nothing_new(self) -> bool:
        """Return whether the file is as gatecal wrote it, or as it was when its labels were stored."""
        written = self.last_known
        return bool(written and written["state"] == _state(self.path))

    @property
    def last_known(self) -> Json | None:
        return self.project.store.local_memos.recall(_last_written(self.path)) if self.project else None

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        before = _state(self.path)
        with files.replacing(self.path) as temporary:
            yield temporary
            if _state(self.path) != before:  # someone saved it while the command ran
                _refuse_labels(self)
        if self.project:
            self.project.store.local_memos.remember(_last_written(self.path), {"state": _state(self.path)})


def claim(paths: Sequence[Path], project: ProjectFile | None, reading: Sequence[Path] = ()) -> list[Output]:
    """Refuse a path that is another output, an input of the command or the project, or a table with labels in it."""
    paths = [local_path(path, "A file that gatecal writes") for path in paths]
    for one, other in combinations(paths, 2):
        if _is_same(one, other):
            raise InputError(f"{other} is named for two outputs, and one would replace the other. Give each its own.")
    outputs = [Output(path, project) for path in paths]
    for output in (output for output in outputs if output.path.exists()):
        if output.path.is_dir():
            raise InputError(f"{output.path} is a folder. Name a file.")
        inputs = [*((path, "being read") for path in reading), *(_inputs_of(project, output.path) if project else ())]
        for path, role in inputs:
            if _is_same(output.path, path):
                raise InputError(f"{output.path} is {role}, and would be overwritten. Name another file.")
        _refuse_labels(output)
    return outputs


@contextmanager
def storing_labels(path: Path, project: ProjectFile) -> Iterator[None]:
    """Once its labels are in the store, a sheet may be written over, until someone saves it again."""
    before = _state(path)
    yield
    project.store.local_memos.remember(_last_written(path), {"state": before})


def _inputs_of(project: ProjectFile, output: Path) -> Iterator[tuple[Path, str]]:
    yield project.path, "the project file"
    tables = [(f"the data of pool '{name}'", project.pool_table(name)) for name in project.pools]
    for name, gate in project.gates.items():
        what = "labelled data" if gate.data else "table"
        tables += [(f"the {what} of gate '{name}'", table) for table in project.own_tables(name)]
        extra = {"traffic": gate.traffic, "audit": gate.audit}
        tables += [
            (f"the {key} of gate '{name}'", project.extra_table(name, data)) for key, data in extra.items() if data
        ]
    for role, table in tables:
        with suppress(InputError):  # a file that is not there cannot be lost
            yield from ((path, role) for path in table.files())
    suites = [pool.expectations for pool in project.pools.values()]
    suites += [gate.expectations for gate in project.gates.values()]
    for suite in filter(None, suites):
        yield project.folder / suite, "a suite of expectations"
    models = [model for gate in project.gates for model in project.located_models(gate).values()]
    folders = [(model.folder, "a model's file") for model in models]
    for folder, role in (*folders, (project.store_place, "part of the store")):
        if isinstance(folder, Path) and output.resolve().is_relative_to(folder.resolve()) and output.suffix != ".html":
            yield output, role


def _refuse_labels(output: Output) -> None:
    path = output.path
    project = output.project
    if format_of(path) not in SUFFIXES or not path.exists() or not path.stat().st_size:
        return
    if output.holds_nothing_new:
        return
    gates = project.gates.values() if project else ()
    for column in {
        "label",
        "right_answer",
        *(name for gate in gates if isinstance(name := gate.columns.get("label"), str)),
    }:
        if _holds_labels(path, column, was_edited=output.last_known is not None):
            raise InputError(f"{path} holds labels, and they would be lost. Name another file, or move that one.")


def _holds_labels(path: Path, column: str, was_edited: bool) -> bool:
    from gatecal.sources.formats.readers import read_file

    source = TableSettings.model_validate({"data": path.name, "columns": {"label": column}})
    try:
        for batch in read_file(path, TableSpec(path.parent, source, ("label",), ("action", "record", SHEET_MARK))):
            if {"action", "record"} <= set(batch.columns) and not (batch.is_sheet or was_edited):
                return False  # what `apply` wrote, with a copy of its input's labels
            if any(cell is not None and str(cell).strip() for cell in batch.columns["label"].to_pylist()):
                return True
    except InputError as error:
        if not lacks_columns(error):
            raise InputError(
                f"{path} may hold labels, and cannot be read to tell: {error} Or name another file."
            ) from None
    return False


def _is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def _state(path: Path) -> list[object] | None:
    return files.signature(path.resolve()) if path.exists() else None


def _last_written(path: Path) -> list[str]:
    return ["output", str(path.resolve())]
