"""Where a decision log's lines go. Each writer has files of its own, and starts a new one each day and at a size."""

import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gatecal.base.environment import hidden
from gatecal.base.forks import only_in_this_process
from gatecal.store import files
from gatecal.store.growing import GrowingFile
from gatecal.store.objects import Objects

_FILE_BYTES = 64 * 2**20
_OBJECT_BYTES = 2**20


class LogFiles:
    name: str
    seconds_between_writes: float
    keeps_lines_that_fail: bool

    def write(self, lines: bytes) -> None:
        raise NotImplementedError

    def before_exit(self, flush: Callable[[], None]) -> None:
        """Where the writer's thread cannot write once the program has ended."""


class InAFolder(LogFiles):
    seconds_between_writes = 0.1
    keeps_lines_that_fail = False

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._folder = folder
        self._file: Path | None = None

    def write(self, lines: bytes) -> None:
        """A write that fails leaves neither half a line nor an empty file."""
        path = self._todays_file()
        mode = files.private_mode(self._folder)
        size = path.stat().st_size if path.exists() else 0
        try:
            # As bytes, since a codec is imported on first use, and a worker that is forked meanwhile gets half of it.
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                stream.write(lines)
        except OSError:
            self._file = None  # in case the torn line cannot be taken back
            with suppress(OSError):
                os.truncate(path, size) if size else path.unlink()
                self._file = path
            raise

    def _todays_file(self) -> Path:
        file = self._file
        if file and file.exists() and _is_todays(file.name) and file.stat().st_size < _FILE_BYTES:
            return file
        if not self._folder.exists():
            files.make_private(self._folder)
        self._file = self._folder / _new_name()
        return self._file


class InABucket(LogFiles):
    seconds_between_writes = 5.0
    keeps_lines_that_fail = True  # a request may have arrived although its answer did not

    def __init__(self, url: str) -> None:
        self.name = hidden(url, url)
        self._objects = Objects(url)
        self._file = GrowingFile(self._objects, _new_name())
        self._lock = threading.Lock()

    def write(self, lines: bytes) -> None:
        """Lines that failed go to the same place again, so that none is there twice."""
        with self._lock:
            if not self._file.has_failed and (self._file.has_ended or not _is_todays(self._file.name)):
                self._start_another()
            content = self._file.content + lines
            self._file.write(content, ends=len(content) >= _OBJECT_BYTES)
            self._file.delete(self._file.take_merged())

    def before_exit(self, flush: Callable[[], None]) -> None:
        """The client needs thread pools, which Python closes before it waits for threads or runs `atexit`."""

        def end() -> None:
            flush()
            with self._lock:
                if not self._file.has_failed:
                    self._start_another()

        threading._register_atexit(only_in_this_process(end))  # type: ignore[attr-defined]

    def _start_another(self) -> None:
        self._file.end()
        self._file.delete(self._file.take_merged())
        self._file = GrowingFile(self._objects, _new_name())


def _new_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.jsonl"


def _is_todays(name: str) -> bool:
    return name.startswith(f"{datetime.now(UTC):%Y%m%d}")
