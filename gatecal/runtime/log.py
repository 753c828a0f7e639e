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
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.runtime.outcomes import Outcome
from gatecal.scoring.kinds import KINDS

_MOST_WAITING = 100_000  # rows; past that, the disk is not keeping up and rows are dropped
_FILE_BYTES, _LONGEST_TEXT = 64 * 2**20, 100_000
_IDLE_SECONDS = 0.1


class DecisionLog:
    """Each process writes files of its own, and starts a new one each day and at 64 MB."""

    def __init__(self, folder: str | Path, texts: bool, share: float) -> None:
        if not isinstance(folder, str | os.PathLike) or "://" in str(folder) or not 0 < share <= 1:
            raise InputError("log is a folder on this machine, and log_share a number above 0 and up to 1.")
        self.folder, self.texts, self._share = Path(folder).expanduser().absolute(), texts, share
        self._start()

    def _start(self) -> None:
        self._process, self._lock, self._waiting = (
            os.getpid(),
            threading.Lock(),
            deque[tuple[float, int, Iterable[Json]]](),
        )
        self._thread: threading.Thread | None = None
        self._file: Path | None = None
        self._rows, self._has_complained, self._random = 0, False, random.Random()

    def asked(self, outcomes: Sequence[Outcome], columns: Mapping[str, Any]) -> None:
        """`columns` has the texts, and any slices."""
        kept = {
            name: list(cells) if self.texts or name == "slice" else [None] * len(cells)
            for name, cells in columns.items()
        }
        rows = (
            {"record": one.record, "score": one.score, "action": one.action, "answer": one.answer}
            | {name: cells[i] for name, cells in kept.items()}
            for i, one in enumerate(list(outcomes))
        )
        self._add(len(outcomes), rows)

    def decided(self, record: Record, scores: Any, actions: Any, columns: Mapping[str, Any], about: Any) -> None:
        """A gate on texts names them in every line, so that its log always reads as traffic."""
        blank = {"answer": None, **dict.fromkeys(KINDS[record.kind].texts)}
        try:
            given = {name: list(about[name]) for name in about} if self.texts and about is not None else {}
        except (TypeError, LookupError) as error:
            return self._complain(f"`about` must be a dict ({error})")
        rows = (
            blank
            | {name: cells[i] for name, cells in given.items()}
            | {"record": record.id, "score": score, "action": actions[i]}
            | {name: cells[i] for name, cells in columns.items() if cells[i] is not None}
            for i, score in enumerate(scores)
        )
        self._add(len(scores), rows)

    def _add(self, count: int, rows: Iterable[Json]) -> None:
        """`rows` is read later, on the log's own thread."""
        if self._process != os.getpid():  # a forked worker has neither its parent's thread nor its file
            self._start()
        with self._lock:
            if self._rows > _MOST_WAITING:
                return self._complain("the disk is not keeping up")
            self._waiting.append((time.time(), count, rows))
            self._rows += count
            if self._thread is None:
                # No daemon: a process that ends, a multiprocessing worker too, waits until its rows are written.
                thread = threading.Thread(target=self._work, daemon=False)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError as error:
                    self._complain(error)

    def flush(self) -> None:
        while self._rows and self._thread and self._process == os.getpid():
            time.sleep(0.005)

    def _work(self) -> None:
        while True:
            with self._lock:
                batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
                if not batches:
                    self._thread = None
                    return
            try:
                self._write("".join(line for at, _, rows in batches for line in self._lines(at, rows)))
            except Exception as error:  # whatever it is, the service goes on
                self._file = None  # so that no line follows a torn one
                self._complain(error)
            with self._lock:
                self._rows -= sum(count for _, count, _ in batches)
            time.sleep(_IDLE_SECONDS)

    def _lines(self, at: float, rows: Iterable[Json]) -> Iterator[str]:
        moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        for row in rows:
            if self._random.random() < self._share:
                yield json.dumps({"time": moment, **{str(name): _plain(value) for name, value in row.items()}}) + "\n"

    def _write(self, lines: str) -> None:
        now, file = datetime.now(UTC), self._file
        if not (file and file.exists() and file.name.startswith(f"{now:%Y%m%d}") and file.stat().st_size < _FILE_BYTES):
            self.folder.mkdir(parents=True, exist_ok=True)
            file = self._file = self.folder / f"{now:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.jsonl"
        with file.open("a", encoding="ascii") as stream:
            stream.write(lines)

    def _complain(self, cause: object) -> None:
        if not self._has_complained:
            self._has_complained = True
            logging.getLogger("gatecal").warning("Decisions are missing from the log in %s: %s", self.folder, cause)


def _plain(value: object) -> object:
    value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)[:_LONGEST_TEXT].encode(errors="replace").decode()
