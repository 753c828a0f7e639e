"""Where a service finds its gate: in a project's store, or in a folder or at a URL that it was published to."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.base.environment import hidden
from gatecal.base.forks import NO_FORK, PerProcess
from gatecal.base.paths import url_or_path
from gatecal.errors import DamagedError, FindingError, GatecalError, InputError, needs_full_install
from gatecal.record.addresses import with_address
from gatecal.record.facts import DAMAGED, Facts
from gatecal.record.schema import Record
from gatecal.store.artifacts import Store, manifest_in
from gatecal.store.layout import PROJECT_FILE, check_name, store_of
from gatecal.store.published import POINTER, Downloads, read_pointer, within
from gatecal.store.records import GateRecords, read_record
from gatecal.wording.promise import promise

_SECONDS_BETWEEN_TRIES = 2
_SECONDS_OF_OUTAGE = 15 * 60  # for which the last facts are trusted


class Release(NamedTuple):
    """This is a gate's current record, with what `ask` needs for it."""

    record: Record
    facts: Facts
    parts: Json = {}  # the store's descriptions of `model` and `second_model`, and where a `store` is searched
    files: Callable[[], dict[str, Path]] = dict
    project_folder: Path | None = None  # only a project on this machine may name code to run
    promise: Callable[[], str | None] = lambda: None  # in words; earlier releases did not publish those
    problem: str | None = None  # why there may be a newer release

    @classmethod
    def of(cls, record: Record) -> "Release":
        """Return a release of which nothing is known but its record."""
        return cls(record, Facts(record=record.id))

    @property
    def gate(self) -> str:
        return self.record.gate

    @property
    def version(self) -> tuple[str, str | None]:
        """Return a value that changes whenever `ask` has to load other files."""
        return self.record.id, self.facts.pool

    def as_of(self, latest: "Release", problem: str | None) -> "Release":
        """Return this release, for a service that goes on with it, with all that the latest one tells of it."""
        if latest.record.id == self.record.id:
            return latest
        return self._replace(facts=self.facts.overtaken_by(latest.facts), problem=problem)


class Place:
    """A place keeps its last good release. It marks that as damaged while the facts are lost or have gone backward."""

    def __init__(self) -> None:
        self._tried_at = 0.0
        self._reached_at = time.monotonic()
        self._lock = PerProcess(threading.Lock)
        self._state = self.state()
        self.release = self._last_good = self.read()

    def state(self) -> object:
        """Return a value that is cheap enough for each decision, and changes whenever there may be a new release."""
        return None

    def read(self) -> Release:
        raise NotImplementedError

    def latest(self) -> Release:
        # One thread reads the new release while the others go on with the old.
        is_due = self.release.problem and time.monotonic() > self._tried_at + _SECONDS_BETWEEN_TRIES
        if ((state := self.state()) != self._state or is_due) and self._lock.get().acquire(blocking=False):
            try:
                self.refresh()
                self._state = state
            finally:
                self._lock.get().release()
        return self.release

    def refresh(self) -> None:
        if not self.release.problem:
            self._reached_at = time.monotonic()
        self._tried_at = time.monotonic()
        good = self._last_good
        try:
            found = self.read()
            if found.facts.is_behind(good.facts):
                raise DamagedError(found.facts.stale.get(DAMAGED, "an older state has taken the place of a newer one."))
            self.release = self._last_good = found
            self._reached_at = self._tried_at
        except (GatecalError, OSError) as error:
            was_lost = DAMAGED in self.release.facts.stale
            is_lost = isinstance(error, FindingError) or self._tried_at > self._reached_at + _SECONDS_OF_OUTAGE
            facts = good.facts.damaged(str(error)) if is_lost or was_lost else good.facts
            self.release = good._replace(facts=facts, problem=str(error))


class OneRelease(Place):
    def __init__(self, release: Release) -> None:
        self.release = release
        super().__init__()

    def read(self) -> Release:
        return self.release


class StorePlace(Place):
    def __init__(self, project_file: Path, gate: str) -> None:
        self.root = store_of(project_file)
        self.storage = Store(self.root).storage
        self.folder = (project_file if project_file.is_dir() else project_file.parent).absolute()
        self.records = GateRecords(self.storage, gate)
        self._watched = [self.records.promotions.key, self.records.facts_key]
        super().__init__()

    def state(self) -> object:
        return list(map(self.storage.version, self._watched))

    def read(self) -> Release:
        facts, _, damage = self.records.read()
        record = self.records.load(facts.record) if facts.record else self.records.find()
        parts = {}
        reach = facts.upkeep.reach
        for role in {"model", "second_model"} & set(record.inputs):
            if manifest := manifest_in(
                self.storage, "models", record.inputs[role]
            ):  # deciding a score needs no artifact
                parts[role] = with_address(manifest["meta"], role, reach)
        parts |= record.addresses_in(reach)
        downloads = Downloads(None)

        def files() -> dict[str, Path]:
            with needs_full_install("Asking a gate straight from a project's store"):
                from gatecal.release.publishing import stored_files
            return stored_files(Store(self.root), record, downloads.folder, facts.pool)

        if (budget := facts.budget) and budget.log_in_project:
            facts = replace(facts, budget=replace(budget, log=str(self.folder / budget.log_in_project)))
        facts = replace(facts.damaged(damage.message), written_at=0) if damage else facts
        return Release(record, facts, parts, files, self.folder, lambda: promise(record))


class PublishedPlace(Place):
    def __init__(self, place: str) -> None:
        self.place = place
        self.downloads = Downloads(place)
        self._pointer = Json()
        self._fetched_release: Release | None = None
        self.downloads_early = False  # set once `ask` may be used, so that an outage cannot find it without its files
        super().__init__()

    def state(self) -> object:
        return _state_of(f"{self.place}/{POINTER}")

    def read(self) -> Release:
        kept = self._fetched_release
        pointer = read_pointer(self.place)
        if pointer is None:
            shown = hidden(self.place, self.place)
            failure = DamagedError if kept else InputError
            raise failure(f"No gate is published at {shown}: it has no {POINTER}. Name PUBLISH/GATE.")
        if kept and pointer == self._pointer:
            return kept
        try:
            self._fetched_release = self._fetched(pointer)
        except (GatecalError, OSError) as error:
            if kept is None:
                raise
            # The facts can be read, so the release that is kept serves nothing that has been withdrawn since.
            return kept._replace(facts=kept.facts.overtaken_by(Facts.of(pointer)), problem=str(error))
        return self._fetched_release

    def _fetched(self, pointer: Json) -> Release:
        names = pointer["files"]
        before = self._pointer.get("files", {})
        record = read_record(self.downloads.fetch(names["record.json"]))

        def files() -> dict[str, Path]:
            return {name: self.downloads.fetch(checksum) for name, checksum in names.items()}

        if self.downloads_early:
            files()
        if names != before:
            self.downloads.keep_only({*names.values(), *before.values()})
        self._pointer = pointer
        return Release(record, Facts.of(pointer), pointer["parts"], files, promise=lambda: pointer.get("promise"))


class RemotePlace(Place):
    """A thread looks at a place at a URL for new releases, so that no request waits for the network."""

    def __init__(self, inner: Place, seconds: float) -> None:
        self.inner = inner
        self.seconds = seconds
        self._process = 0
        self.after_refresh: Callable[[], Callable[[], None] | None] = lambda: None
        super().__init__()
        self.latest()

    def read(self) -> Release:
        return self.inner.release

    def refresh(self) -> None:
        self.inner.refresh()
        self.release = self.inner.release

    def latest(self) -> Release:
        if self._process != os.getpid():  # a forked worker has none of its parent's threads
            self._process = os.getpid()
            threading.Thread(target=_keep_fresh, args=(weakref.ref(self), self.seconds), daemon=True).start()
        return self.release


def open_place(where: str | Path, gate: str | None, refresh: float) -> Place:
    if not isinstance(where, str | os.PathLike):
        raise InputError(f"Gate.open takes a project file, a folder or a URL, not a {type(where).__name__}.")
    if isinstance(path := url_or_path(where), str):
        url = within(path, check_name(gate)) if gate else path.rstrip("/")
        return RemotePlace(PublishedPlace(url), refresh)
    is_project = path.is_file() or (path / PROJECT_FILE).exists() or path.suffix == ".toml"
    if is_project and gate is None and not (path / POINTER).exists():
        raise InputError(f"Name the gate to open: Gate.open({str(where)!r}, GATE). For a record's file, use Gate.load.")
    if gate is None:
        return PublishedPlace(str(path.absolute()))
    if not is_project and (published := path / check_name(gate)).is_dir():
        return PublishedPlace(str(published.absolute()))
    place = StorePlace(path, gate)
    return RemotePlace(place, refresh) if place.storage.is_remote else place


def _keep_fresh(reference: "weakref.ref[RemotePlace]", seconds: float) -> None:
    """Refresh the place until nothing else refers to it."""
    while time.sleep(seconds) or (place := reference()):  # type: ignore[func-returns-value]
        place.refresh()
        if prepare := place.after_refresh():
            with NO_FORK:
                prepare()
        place = prepare = None


def _state_of(path: str) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116 - this runs for every decision
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
