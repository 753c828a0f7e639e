"""The log that a gate that learns is kept by. Unlike the decision log it is never sampled, and a check waits for it.

Each process writes files of its own. Readers keep the size to which they have read each, so they read only what is new.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gatecal.base.digests import Json
from gatecal.base.forks import only_in_this_process
from gatecal.errors import GatecalError, SourceError
from gatecal.learning.budget import DAY
from gatecal.learning.lines import begun_at, is_id, new_file_name, new_id, place_of
from gatecal.store import files
from gatecal.store.clients import SECONDS_BETWEEN_WRITES
from gatecal.store.growing import SUFFIX, GrowingFile, GrowingFiles
from gatecal.store.objects import Objects

FOLDER = "_requests"  # Readers of the decision log pass over a name that starts with an underscore.
_BYTES_AT_ONCE = 32 * 2**20
_MOST_UNWRITTEN_FILES = 8


class _InAFolder:
    is_remote = False
    file_bytes = 4 * 2**20

    def __init__(self, log: Path, gate: str) -> None:
        self._folders = [log, log / FOLDER, log / FOLDER / gate]

    def create(self) -> None:
        for folder in self._folders:
            if not folder.exists():
                files.make_private(folder)

    def sizes(self) -> dict[str, int]:
        found = {}
        with self._reading():  # Unlike a glob, this fails where the folder cannot be read.
            for path in self._folders[-1].iterdir():
                with suppress(FileNotFoundError):
                    found[path.name.removesuffix(SUFFIX)] = path.stat().st_size
        return found

    def read(self, name: str, start: int, one_line: bool = False) -> bytes:
        with self._reading(), self._path(name).open("rb") as stream:
            stream.seek(start)
            return stream.readline() if one_line else stream.read()
        return b""

    def write(self, name: str, content: bytes, start: int) -> None:
        """Writing at a known place makes it safe to try again after a write that was cut short."""
        path = self._path(name)
        if not path.exists():
            self.create()
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, files.private_mode(path.parent)))
        with path.open("r+b") as stream:
            stream.seek(start)
            stream.write(content)

    def close(self) -> None:
        """Each write leaves a whole file."""

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with suppress(FileNotFoundError):
                yield
        except OSError as error:
            raise SourceError(
                f"The log {error.filename} cannot be read: {error.strerror}. Check its path and rights."
            ) from None

    def _path(self, name: str) -> Path:
        return self._folders[-1] / (name + SUFFIX)


class _InABucket:
    is_remote = True
    file_bytes = 2**17

    def __init__(self, log: str, gate: str) -> None:
        self._objects = Objects(f"{log}/{FOLDER}/{gate}")
        self._files = GrowingFiles(self._objects)
        self._open: GrowingFile | None = None
        self._deletions: list[threading.Timer] = []

    def create(self) -> None:
        """A bucket has no folders."""

    def sizes(self) -> dict[str, int]:
        return {name.removesuffix(SUFFIX): size for name, size in self._files.sizes().items()}

    def read(self, name: str, start: int, one_line: bool = False) -> bytes:
        content = self._files.read(name + SUFFIX, start, start + 1 if one_line else None)
        return content[: content.find(b"\n") + 1] if one_line else content

    def write(self, name: str, content: bytes, start: int) -> None:
        """`content` is the whole file."""
        if self._open is None or self._open.name != name + SUFFIX:
            if self._open:
                self._open.end()
                self._delete_merged_later(self._open)
            self._open = GrowingFile(self._objects, name + SUFFIX)
        self._open.write(content, ends=len(content) >= self.file_bytes)
        self._delete_merged_later(self._open)

    def close(self) -> None:
        if self._open:
            self._open.end()
            self._open.delete(self._open.take_merged())
        for deletion in self._deletions:
            deletion.join()

    def remove(self, name: str) -> None:
        self._files.remove(name + SUFFIX)

    def _delete_merged_later(self, file: GrowingFile) -> None:
        """A check waits for the write. It need not wait for these keys, which may be too young to be written again."""
        if merged := file.take_merged():
            deletion = threading.Timer(SECONDS_BETWEEN_WRITES, file.delete, [merged])
            deletion.daemon = True
            with suppress(RuntimeError):  # A program that is ending starts no thread. They then go with their file.
                deletion.start()
            self._deletions = [one for one in (*self._deletions, deletion) if one.is_alive()]


class RequestLog:
    def __init__(self, place: Path | str, gate: str) -> None:
        """`place` is that of the decision log."""
        self.files = _InAFolder(place, gate) if isinstance(place, Path) else _InABucket(place, gate)

    def sizes(self) -> dict[str, int]:
        return {name: size for name, size in self.files.sizes().items() if is_id(f"r{name}")}

    def read(self, sizes: dict[str, int], with_requests: bool = True) -> Iterator[list[Json]]:
        """Yield the lines beyond these sizes in batches, oldest file first. The sizes are moved past each batch."""
        lines: list[Json] = []
        count = 0
        for name, size in sorted(self.sizes().items()):
            if size > (start := sizes.get(name, 0)):
                content = self.files.read(name, start)
                whole = content[: content.rfind(b"\n") + 1]
                sizes[name] = start + len(whole)
                wanted = (text for text in whole.splitlines() if with_requests or b'"action":' not in text)
                lines += filter(None, map(_parsed, wanted))
                count += len(whole)
            if count >= _BYTES_AT_ONCE:
                yield lines
                lines = []
                count = 0
        if count:
            yield lines

    def request(self, id: str) -> Json | None:
        return _request_in(self.files.read(*place_of(id), one_line=True), id)


@dataclass
class _File:
    name: str
    content: bytearray = field(default_factory=bytearray)
    lines: int = 0
    written: int = 0


class Writer:
    """One process's end of the log. Lines that could not be written are tried again with the next."""

    def __init__(self, log: RequestLog) -> None:
        self.problem: str | None = None
        self.dropped = 0
        self.size = 0  # the bytes of all its lines
        self._log = log
        self._files: list[_File] = []
        self._has_written = False
        self._adding = threading.Lock()
        self._writing = threading.Lock()
        if log.files.is_remote:  # The client needs thread pools, which Python closes before it runs `atexit`.
            threading._register_atexit(only_in_this_process(self._close))  # type: ignore[attr-defined]

    @property
    def may_wait(self) -> bool:
        """Whether served answers can wait for the next write. Losing one only loses what it has earned."""
        return self._log.files.is_remote and self._has_written and not self.problem

    def add(self, line: Json) -> Json:
        """Return the line with its id and number. It is in the log after the next `write`."""
        now = time.time()
        with self._adding:
            file = self._files[-1] if self._files else None
            if file is None or len(file.content) >= self._log.files.file_bytes or now > begun_at(file.name) + DAY:
                self._files.append(file := _File(new_file_name(now)))
            if len(self._files) > _MOST_UNWRITTEN_FILES:  # The oldest has the last checks that were drawn.
                self.dropped += self._files.pop(1).lines
            line = {"id": new_id(file.name, len(file.content)), "number": file.lines, **line}
            content = json.dumps(line, separators=(",", ":")).encode() + b"\n"
            file.content += content
            self.size += len(content)
            file.lines += 1
        return line

    def write(self) -> None:
        with self._writing:
            try:
                for file in list(self._files):
                    with self._adding:
                        start = 0 if self._log.files.is_remote else file.written
                        end = len(file.content)
                        content = bytes(file.content[start:]) if end > file.written else b""
                    if content:
                        self._log.files.write(file.name, content, start)
                        file.written = end
                        self._has_written = True
                self.problem = None
            except (GatecalError, OSError) as error:
                self.problem = str(error)
            with self._adding:
                self._files[:-1] = [file for file in self._files[:-1] if file.written < len(file.content)]

    def request(self, id: str) -> Json | None:
        """Return any process's request. This one's latest are at hand."""
        name, offset = place_of(id)
        with self._adding:
            for file in self._files:
                if file.name == name:
                    return _request_in(bytes(file.content[offset : file.content.find(b"\n", offset) + 1]), id)
        return self._log.request(id)

    def _close(self) -> None:
        self.write()
        with self._writing:
            self._log.files.close()


def _request_in(text: bytes, id: str) -> Json | None:
    line = _parsed(text)
    return line if line and line["id"] == id and "action" in line else None


def _parsed(text: bytes) -> Json | None:
    """A file that was deleted while it was being written goes on behind a run of zeros."""
    with suppress(ValueError):
        line = json.loads(text.lstrip(b"\0"))
        if isinstance(line, dict) and is_id(line.get("id")) and "number" in line and "at" in line:
            return line
    return None
