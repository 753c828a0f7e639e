"""The decision log: JSON Lines in a folder or a bucket. A thread writes it, so no request waits or fails for it."""

import json
import logging
import math
import os
import random
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.base.paths import url_or_path
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.record.schema import Record
from gatecal.serving.log_files import InABucket, InAFolder, LogFiles
from gatecal.serving.outcomes import Outcome
from gatecal.store.clients import file_system, reaching

_MOST_WAITING = 100_000  # rows; past that, the writing is not keeping up and rows are dropped
_LONGEST_TEXT = 100_000
_POLL_SECONDS = 0.02
# All that a log without texts keeps, beside a gate's signals. An answer is not among them: in a cache it is the reply.
_WITHOUT_TEXTS = frozenset(("record", "request", "score", "second_score", "action", "slice", "kept"))


class DecisionLog:
    """Turns decisions into rows. Each process has a writer of its own."""

    def __init__(self, folder: str | Path, texts: bool, share: float) -> None:
        if not isinstance(folder, str | os.PathLike) or not 0 < share <= 1:
            raise InputError("log is a folder or a bucket's URL, and log_share a number above 0 and up to 1.")
        self.place = place = log_place(folder)
        self.keeps_texts = texts
        self._writer = PerProcess(lambda: _Writer(_files_in(place), share))

    def asked(self, outcomes: Sequence[Outcome], columns: Mapping[str, Any], with_matches: bool = False) -> None:
        """`columns` has the texts, and any slices. `with_matches` keeps each nearest item, which may soon be gone."""
        if with_matches:
            items = {"nearest": [one.nearest for one in outcomes], "nearest_id": [one.nearest_id for one in outcomes]}
            columns = {**columns, **items}
        kept = {name: list(cells) for name, cells in columns.items()}
        rows = (
            {"record": one.record, "score": one.score, "action": one.action, "answer": one.answer}
            | ({"request": one.id} if one.id else {})
            | {name: cells[i] for name, cells in kept.items()}
            for i, one in enumerate(list(outcomes))
        )
        self._writer.get().add(len(outcomes), self._allowed(rows))

    def decided_one(
        self, record: Record, score: float | None, action: str, stated: Mapping[str, Any], about: Any
    ) -> None:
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
        self._writer.get().add(len(scores), self._allowed(rows, record.settings.signals))

    @property
    def dropped(self) -> int:
        """How many rows this process has lost."""
        return self._writer.get().dropped

    def flush(self) -> None:
        self._writer.get().flush()

    def _allowed(self, rows: Iterable[Json], signals: Sequence[str] = ()) -> Iterable[Json]:
        if self.keeps_texts:
            return rows
        names = _WITHOUT_TEXTS.union(signals)
        return ({name: cell if name in names else None for name, cell in row.items()} for row in rows)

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


def log_place(given: str | Path) -> Path | str:
    """A folder, or a bucket's URL. A client that is missing shows now, and not as lost rows."""
    if isinstance(url := url_or_path(given), Path):
        return url.absolute()
    if url.startswith(("http://", "https://")):
        raise InputError("A log cannot be written over HTTP. Name a folder, or a bucket such as s3://bucket/log.")
    with reaching(url):
        file_system(url)
    return url.rstrip("/")


def _files_in(place: Path | str) -> LogFiles:
    return InAFolder(place) if isinstance(place, Path) else InABucket(place)


class _Batch(NamedTuple):
    at: float
    size: int
    rows: Iterable[Json]


class _Writer:
    def __init__(self, files: LogFiles, share: float) -> None:
        self._files = files
        self._share = share
        self._lock = threading.Lock()
        self._waiting = deque[_Batch]()
        self._thread: threading.Thread | None = None
        self._hurry = threading.Event()
        self._failures = 0
        self._complaints = set[str]()
        self._random = random.Random()
        self.unwritten = 0
        self.dropped = 0
        files.before_exit(self.flush)

    def add(self, count: int, rows: Iterable[Json]) -> None:
        """`rows` is read later, on the log's own thread."""
        with self._lock:
            if self.unwritten > _MOST_WAITING:
                self.dropped += count
                return self._complain_of_loss("the writing is not keeping up")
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
        """After a failure, the lines are tried again later, and not waited for."""
        failures = self._failures
        while self.unwritten and self._thread and self._failures == failures:
            self._hurry.set()
            time.sleep(0.005)

    def complain(self, topic: str, problem: str) -> None:
        if topic not in self._complaints:
            self._complaints.add(topic)
            logging.getLogger("gatecal").warning("The decision log in %s: %s.", self._files.name, problem)

    def _complain_of_loss(self, cause: object) -> None:
        self.complain("loss", f"decisions are missing from the log: {cause}")

    def _work(self) -> None:
        lines = b""
        rows = 0
        while True:
            with self._lock:
                batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
                if not (batches or rows):
                    self._thread = None
                    return
            rows += sum(batch.size for batch in batches)
            try:
                lines += "".join(line for batch in batches for line in self._lines(batch)).encode()
                if lines:
                    self._files.write(lines)
            except Exception as error:  # whatever it is, the service goes on
                self._failures += 1
                if self._files.keeps_lines_that_fail and threading.main_thread().is_alive():
                    self.complain("delay", f"it cannot be written for now, and is tried again: {error}")
                    self._pause()
                    continue
                with self._lock:
                    self.dropped += rows
                self._complain_of_loss(error)
            with self._lock:
                self.unwritten -= rows
            lines = b""
            rows = 0
            self._pause()

    def _pause(self) -> None:
        """It ends early for `flush`, and when the program has ended."""
        self._hurry.clear()
        until = time.monotonic() + self._files.seconds_between_writes
        while time.monotonic() < until and threading.main_thread().is_alive() and not self._hurry.wait(_POLL_SECONDS):
            pass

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


def _plain(value: object) -> object:
    value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and value.bit_length() < 64):
        return value
    return str(value)[:_LONGEST_TEXT].encode(errors="replace").decode()
