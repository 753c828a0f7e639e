"""The gates that a server has, by name. Each is opened and its models are loaded while the server already listens."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from gatecal.base.digests import Json
from gatecal.base.environment import hidden
from gatecal.base.paths import url_or_path
from gatecal.errors import DamagedError, GatecalError, InputError, UnavailableError
from gatecal.http.batching import Batcher
from gatecal.http.door import Refusal
from gatecal.learning.budget import Budget
from gatecal.record.facts import Facts
from gatecal.release.verdict import Caller, Verdict, decide
from gatecal.serving.gate import Gate
from gatecal.serving.log import log_place
from gatecal.store.layout import PROJECT_FILE, check_name, read_project_file
from gatecal.store.published import POINTER
from gatecal.wording.savings import figures_of_savings

_SECONDS_BETWEEN_TRIES = 2


class Entry:
    def __init__(self, name: str, opener: Callable[[], Gate]) -> None:
        self.name = name
        self.gate: Gate | None = None
        self.batcher: Batcher | None = None  # once its models are loaded
        self.has_been_ready = False  # once they have answered too
        self.problem = "it is being loaded"
        self.is_damaged = False
        self._opener = opener

    def open(self) -> Gate:
        self.gate = self.gate or self._opener()
        return self.gate

    def load(self) -> None:
        gate = self.open()
        if gate.record.get("probes") or gate.record.get("table"):
            gate.ask_many([])
        self.batcher = self.batcher or Batcher(gate)
        if outage := gate.outage:
            raise UnavailableError(f"{outage}.")
        self.has_been_ready = True

    def verdict(self) -> Verdict:
        if self.gate:
            return self.gate.serving().verdict
        return decide(self.name, Facts().damaged(self.problem) if self.is_damaged else Facts(), None, Caller())

    def savings(self) -> Json:
        """Return a cache's figures as of the last look, or none for any other gate."""
        budget = self.gate.serving().release.facts.budget if self.gate else None
        if not (budget and budget.savings):
            return {}
        return figures_of_savings(budget.savings, Budget.resume(budget.state).period())

    def refusal(self) -> Refusal:
        return Refusal(503, f"Gate '{self.name}' is not ready: {self.problem}")


class Catalogue:
    """With several gates, each logs into a folder of its name."""

    def __init__(self, places: Sequence[str], log: str | None, say: Callable[[str], None]) -> None:
        self.entries: dict[str, Entry] = {}
        self._say = say
        self._stopped = threading.Event()
        found = [gate for place in places for gate in _gates_at(place)]
        shared = str(log_place(log)) if log else None
        for name, where, in_project in found:
            if name in self.entries:
                raise InputError(f"Two gates are named '{name}'. Rename one's folder, or give it a server of its own.")
            folder = f"{shared}/{name}" if shared and len(found) > 1 else shared
            entry = Entry(name, partial(Gate.open, where, name if in_project else None, log=folder))
            self.entries[name] = entry
            # A project's gate may get its first record later. A place that cannot be opened is a mistake.
            if in_project:
                self._try(entry, entry.open)
            else:
                entry.open()
            if folder:
                say(f"Gate '{name}' logs to {hidden(folder, folder)}.")
        self._loader = threading.Thread(target=self._load)

    def __enter__(self) -> "Catalogue":
        self._loader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._loader.join()
        for entry in self.entries.values():
            if entry.gate:
                entry.gate.flush()

    @property
    def is_ready(self) -> bool:
        opened = [entry for entry in self.entries.values() if entry.gate]
        return bool(opened) and all(entry.has_been_ready for entry in opened)

    def entry(self, name: str, field: str = "gate") -> Entry:
        if name not in self.entries:
            raise Refusal(404, f"{field}: there is no such gate. This server has {', '.join(self.entries)}.", field)
        return self.entries[name]

    def gate(self, name: str, field: str = "gate") -> Gate:
        entry = self.entry(name, field)
        if entry.gate is None:
            raise entry.refusal()
        return entry.gate

    def _load(self) -> None:
        while waiting := [entry for entry in self.entries.values() if not entry.has_been_ready]:
            for entry in waiting:
                self._try(entry, entry.load)
            if self._stopped.wait(_SECONDS_BETWEEN_TRIES):
                return

    def _try(self, entry: Entry, step: Callable[[], object]) -> None:
        try:
            step()
        except (GatecalError, OSError) as error:
            entry.is_damaged = isinstance(error, DamagedError)
            if str(error) != entry.problem:
                entry.problem = str(error)
                self._say(str(entry.refusal()))


def _gates_at(place: str) -> Iterator[tuple[str, str | Path, bool]]:
    """Each one's name, where it is opened, and whether that is a project."""
    if isinstance(path := url_or_path(place), str):
        yield check_name(PurePosixPath(urlsplit(place).path).name), place, False
        return
    path = path.resolve()
    if path.suffix == ".toml" or (path / PROJECT_FILE).exists():
        file, document = read_project_file(path)
        yield from ((name, file, True) for name in document.get("gates", {}))
        return
    inside = [] if (path / POINTER).exists() else sorted(path.glob(f"*/{POINTER}"))
    for folder in [pointer.parent for pointer in inside] or [path]:
        yield check_name(folder.name), folder, False
