"""The decision log: JSON Lines in a folder, written by a thread, so that no request waits or fails for it."""

import json
import logging
import math
import os
import random
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.errors import InputError
from gatecal.record.feedback import CHECKS, FEEDBACK, is_drawn
from gatecal.record.schema import Record
from gatecal.runtime.outcomes import Outcome
from gatecal.scoring.kinds import KINDS
from gatecal.store import files

_MOST_WAITING = 100_000  # rows; past that, the disk is not keeping up and rows are dropped
_FILE_BYTES = 64 * 2**20
_LONGEST_TEXT = 100_000
_IDLE_SECONDS = 0.1


class DecisionLog:
    """Turns decisions into rows. Each process has a writer of its own."""

    def __init__(self, folder: str | Path, texts: bool, share: float) -> None:
        if not isinstance(folder, str | os.PathLike) or "://" in str(folder) or not 0 < share <= 1:
            raise InputError("log is a folder on this machine, and log_share a number above 0 and up to 1.")
        path = Path(folder).expanduser().absolute()
        self.keeps_texts = texts
        self._writer = PerProcess(lambda: _Writer(path, share))
        self._checks = PerProcess(lambda: _Writer(path / CHECKS, 1))
        self._feedback = PerProcess(lambda: _Writer(path / FEEDBACK, 1))

    def asked(self, outcomes: Sequence[Outcome], columns: Mapping[str, Any], with_matches: bool = False) -> None:
        """`columns` has the texts, and any slices. `with_matches` keeps each nearest item, which may soon be gone."""
        if with_matches:
            items = {"nearest": [one.nearest for one in outcomes], "nearest_id": [one.nearest_id for one in outcomes]}
            columns = {**columns, **items}
        kept = {
            name: list(cells) if self.keeps_texts or name == "slice" else [None] * len(cells)
            for name, cells in columns.items()
        }
        rows = (
            {"record": one.record, "score": one.score, "action": one.action, "answer": one.answer}
            | ({"request": one.id} if one.id else {})
            | {name: cells[i] for name, cells in kept.items()}
            for i, one in enumerate(list(outcomes))
        )
        self._writer.get().add(len(outcomes), rows)

    def decided_one(self, record: Record, score: float, action: str, stated: Mapping[str, Any], about: Any) -> None:
        if hasattr(about, "items"):
            about = {name: [cell] for name, cell in about.items()}
        self.decided(record, [score], [action], {name: [cell] for name, cell in stated.items()}, about)

    def decided(self, record: Record, scores: Any, actions: Any, columns: Mapping[str, Any], about: Any) -> None:
        """A gate on texts names them in every line, so that its log always reads as traffic."""
        blank = {"answer": None, **dict.fromkeys(KINDS[record.kind].texts)}
        given = self._usable_columns(about, len(scores)) if self.keeps_texts and about is not None else {}
        rows = (
            blank
            | {name: cells[i] for name, cells in given.items()}
            | {"record": record.id, "score": score, "action": actions[i]}
            | {name: cells[i] for name, cells in columns.items() if cells[i] is not None}
            for i, score in enumerate(scores)
        )
        self._writer.get().add(len(scores), rows)

    def drawn(self, record: Record, lines: Sequence[Json]) -> None:
        """Each has a request with what the gate would have done with it."""
        context = {"gate": record.gate, "record": record.id, "epoch": record.queue and record.queue.epoch}
        if lines:
            self._checks.get().add(len(lines), [context | line for line in lines])

    def feedback(self, line: Json) -> None:
        (self._checks if is_drawn(line["request"]) else self._feedback).get().add(1, [line])

    @property
    def dropped(self) -> int:
        """How many rows this process has lost."""
        return sum(writer.get().dropped for writer in (self._writer, self._checks, self._feedback))

    def flush(self) -> None:
        for writer in (self._writer, self._checks, self._feedback):
            writer.get().flush()

    def _usable_columns(self, about: Any, rows: int) -> dict[str, list[Any]]:
        """A single value stands for every row. What does not fit is left out, and the rows are logged without it."""
        writer = self._writer.get()
        if not hasattr(about, "items"):
            writer.complain("about", f"`about` is left out, since it is a {type(about).__name__} and no dict")
            return {}
        found = {}
        for name, cells in about.items():
            is_single = isinstance(cells, str | bytes | Mapping) or not getattr(cells, "ndim", 1)
            listed = [cells] * rows if is_single or not isinstance(cells, Iterable) else list(cells)
            if len(listed) == rows:
                found[name] = listed
            else:
                writer.complain("about", f"{name!r} of `about` is left out: {len(listed)} values for {rows} scores")
        return found


class _Batch(NamedTuple):
    at: float
    size: int
    rows: Iterable[Json]


class _Writer:
    """Writes files of its own, and starts a new one each day and at 64 MB."""

    def __init__(self, folder: Path, share: float) -> None:
        self._folder = folder
        self._share = share
        self._lock = threading.Lock()
        self._waiting = deque[_Batch]()
        self._thread: threading.Thread | None = None
        self._file: Path | None = None
        self._complaints = set[str]()
        self._random = random.Random()
        self.unwritten = 0
        self.dropped = 0

    def add(self, count: int, rows: Iterable[Json]) -> None:
        """`rows` is read later, on the log's own thread."""
        with self._lock:
            if self.unwritten > _MOST_WAITING:
                self.dropped += count
                return self._complain_of_loss("the disk is not keeping up")
            self._waiting.append(_Batch(time.time(), count, rows))
            self.unwritten += count
            if self._thread is None:
                # No daemon: a process that ends, a multiprocessing worker too, waits until its rows are written.
                thread = threading.Thread(target=self._work, daemon=False)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError as error:
                    self._complain_of_loss(error)

    def flush(self) -> None:
        while self.unwritten and self._thread:
            time.sleep(0.005)

    def complain(self, topic: str, problem: str) -> None:
        if topic not in self._complaints:
            self._complaints.add(topic)
            logging.getLogger("gatecal").warning("The decision log in %s: %s.", self._folder, problem)

    def _complain_of_loss(self, cause: object) -> None:
        self.complain("loss", f"decisions are missing from the log: {cause}")

    def _work(self) -> None:
        while True:
            with self._lock:
                batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
                if not batches:
                    self._thread = None
                    return
            try:
                if lines := "".join(line for batch in batches for line in self._lines(batch)):
                    self._write(lines)
            except Exception as error:  # whatever it is, the service goes on
                with self._lock:
                    self.dropped += sum(batch.size for batch in batches)
                self._complain_of_loss(error)
            with self._lock:
                self.unwritten -= sum(batch.size for batch in batches)
            time.sleep(_IDLE_SECONDS)

    def _lines(self, batch: _Batch) -> Iterator[str]:
        moment = datetime.fromtimestamp(batch.at, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        for row in batch.rows:
            if self._random.random() < self._share:
                yield json.dumps({"time": moment, **{str(name): self._cell(row[name]) for name in row}}) + "\n"

    def _cell(self, cell: object) -> object:
        try:
            return _plain(cell)
        except Exception as error:  # a caller's own object may raise anything
            self.complain("about", f"a {type(cell).__name__} cannot be written, and is left out: {error}")
            return None

    def _write(self, lines: str) -> None:
        """A write that fails leaves neither half a line nor an empty file."""
        path = self._todays_file()
        mode = files.private_mode(self._folder)
        size = path.stat().st_size if path.exists() else 0
        try:
            # As bytes, since a codec is imported on first use, and a worker that is forked meanwhile gets half of it.
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                stream.write(lines.encode())
        except OSError:
            self._file = None  # in case the torn line cannot be taken back
            with suppress(OSError):
                os.truncate(path, size) if size else path.unlink()
                self._file = path
            raise

    def _todays_file(self) -> Path:
        now = datetime.now(UTC)
        file = self._file
        if file and file.exists() and file.name.startswith(f"{now:%Y%m%d}") and file.stat().st_size < _FILE_BYTES:
            return file
        for folder in (*[self._folder.parent] * (self._folder.name in (CHECKS, FEEDBACK)), self._folder):
            if not folder.exists():
                files.make_private(folder)
        self._file = self._folder / f"{now:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.jsonl"
        return self._file


def _plain(value: object) -> object:
    value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and value.bit_length() < 64):
        return value
    return str(value)[:_LONGEST_TEXT].encode(errors="replace").decode()
