"""Where a service finds its gate: in a project's store, or in a folder or at a URL that it was published to."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.base.environment import hidden
from gatecal.base.forks import NO_FORK, PerProcess
from gatecal.base.paths import url_or_path
from gatecal.errors import GatecalError, InputError, needs_full_install
from gatecal.record.news import News
from gatecal.record.schema import Record
from gatecal.store.artifacts import Store, manifest_in
from gatecal.store.layout import PROJECT_FILE, check_name, store_of
from gatecal.store.published import POINTER, Downloads, read_pointer, within
from gatecal.store.records import GateRecords, read_record
from gatecal.wording.promise import promise

_SECONDS_BETWEEN_TRIES = 2


class Release(NamedTuple):
    """A gate's current record, with what `ask` needs for it."""

    record: Record
    news: News = News()
    parts: Json = {}  # the store's descriptions of `model` and `second_model`, and where a `store` is searched
    files: Callable[[], dict[str, Path]] = dict
    project_folder: Path | None = None  # only a project on this machine may name code to run
    promise: Callable[[], str | None] = lambda: None  # in words; earlier releases did not publish those

    @property
    def version(self) -> tuple[str, str | None]:
        """Another whenever `ask` has to load other files."""
        return self.record.id, self.news.pool

    def as_of(self, latest: "Release") -> "Release":
        """This release, for a service that goes on with it, with all that the latest one tells of it."""
        if latest.record.id == self.record.id:
            return latest
        return self._replace(news=self.news.overtaken_by(latest.news))


class Place:
    """Keeps the last good release. `problem` says why there may be a newer one."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._failed_at = 0.0
        self._lock = PerProcess(threading.Lock)
        self._state = self.state()
        self.release = self.read()

    def state(self) -> object:
        """Cheap enough for each decision, and another whenever there may be a new release."""
        return None

    def read(self) -> Release:
        raise NotImplementedError

    def latest(self) -> Release:
        # One thread reads the new release while the others go on with the old.
        is_due = self.problem and time.monotonic() > self._failed_at + _SECONDS_BETWEEN_TRIES
        if ((state := self.state()) != self._state or is_due) and self._lock.get().acquire(blocking=False):
            try:
                self.refresh()
                self._state = state
            finally:
                self._lock.get().release()
        return self.release

    def refresh(self) -> None:
        try:
            self.release = self.read()
            self.problem = None
        except (GatecalError, OSError) as error:
            self.problem = str(error)
            self._failed_at = time.monotonic()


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
        self._watched = [self.records.promotions.key, *map(self.records.note_key, ("stale", "reach"))]
        super().__init__()

    def state(self) -> object:
        return list(map(self.storage.version, self._watched))

    def read(self) -> Release:
        history = self.records.history()
        record = self.records.load(history[-1]["record"]) if history else self.records.find()
        parts = {}
        reach = (self.records.note("reach") or {}).get("models", {})
        for role in {"model", "second_model"} & set(record.inputs):
            if manifest := manifest_in(
                self.storage, "models", record.inputs[role]
            ):  # deciding a score needs no artifact
                parts[role] = {**manifest["meta"], "reach": reach.get(role, {})}
        parts |= {"store": reach["store"]} if record.store_index and "store" in reach else {}
        downloads = Downloads(None)
        news = News.of(self.records.news(history))

        def files() -> dict[str, Path]:
            with needs_full_install("Asking a gate straight from a project's store"):
                files_for = resolve_name("gatecal.lifecycle.publishing:stored_files")
            return dict(files_for(Store(self.root), record, downloads.folder, news.pool))

        return Release(record, news, parts, files, self.folder, lambda: promise(record))


class PublishedPlace(Place):
    def __init__(self, place: str) -> None:
        self.place = place
        self.downloads = Downloads(place)
        self._pointer = Json()
        self.downloads_early = False  # set once `ask` may be used, so that an outage cannot find it without its files
        super().__init__()

    def state(self) -> object:
        return _state_of(f"{self.place}/{POINTER}")

    def read(self) -> Release:
        pointer = read_pointer(self.place)
        if pointer is None:
            shown = hidden(self.place, self.place)
            raise InputError(f"No gate is published at {shown}: it has no {POINTER}. Name PUBLISH/GATE.")
        if pointer == self._pointer:
            return self.release
        try:
            return self._fetched(pointer)
        except (GatecalError, OSError):
            if self._pointer:  # the release that is kept must not serve what has been withdrawn since
                self.release = self.release._replace(news=self.release.news.overtaken_by(News.of(pointer)))
            raise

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
        return Release(record, News.of(pointer), pointer["parts"], files, promise=lambda: pointer.get("promise"))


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
        self.problem = self.inner.problem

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
    """Runs until nothing else refers to the place."""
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
