"""Files that grow in a bucket, where no object can be appended to.

Each write makes a new object, named after the bytes of the file that it holds. Eight objects of one level become one of
the next, so a byte is written about five times and a file has a few dozen objects at most. A file that has ended is one
object under its own name. Objects may overlap, and then agree.
"""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gatecal.base.forks import NO_FORK
from gatecal.errors import GatecalError, SourceError
from gatecal.store.objects import Objects

SUFFIX = ".jsonl"
_MERGED_AT_ONCE = 8
_PIECE = re.compile(r"(.+)\.bytes-(\d{9,})-(\d{9,})\.jsonl")
_LONGEST_IDLE = 24 * 3600  # in seconds
_PIECES_KEPT = 64
_LISTINGS = 8  # for one read


class Piece(NamedTuple):
    start: int
    end: int
    key: str


def files_among(sizes: Mapping[str, int]) -> dict[str, list[Piece]]:
    """Return each file's pieces, from the objects' keys and sizes."""
    files: dict[str, list[Piece]] = {}
    for key, size in sizes.items():
        match = _PIECE.fullmatch(key)
        start = int(match[2]) if match else 0
        files.setdefault(match[1] + SUFFIX if match else key, []).append(Piece(start, start + size, key))
    return files


def size_of(pieces: Iterable[Piece]) -> int:
    return max((piece.end for piece in pieces), default=0)


class GrowingFiles:
    """It reads the files of one folder, by the latest listing that it has."""

    def __init__(self, objects: Objects, listed: dict[str, list[Piece]] | None = None) -> None:
        self._objects = objects
        self._listed = listed or {}
        self._content = lru_cache(_PIECES_KEPT)(self._fetched)

    def sizes(self) -> dict[str, int]:
        self._listed = listed = self._list("")
        return {name: size_of(pieces) for name, pieces in listed.items()}

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        """Return the file from `start`, at least up to `end`. What has been deleted for good reads as zeros."""
        pieces = self._listed.get(name, [])
        for _ in range(_LISTINGS):
            content, is_whole = self._joined(pieces, start, size_of(pieces) if end is None else end)
            if is_whole:
                return content
            before = pieces
            pieces = self._listed[name] = self._pieces_of(name)  # They may have been merged meanwhile.
            if pieces == before:
                return content
        raise SourceError(f"{self._objects.name}/{name} has kept changing while it was being read. Try again.")

    def remove(self, name: str) -> None:
        for piece in self._pieces_of(name):
            self._objects.delete(piece.key)
        self._listed.pop(name, None)

    def _joined(self, pieces: list[Piece], start: int, end: int) -> tuple[bytes, bool]:
        """Return the bytes, and whether none is missing."""
        content = bytearray()
        has_gaps = False
        for piece in sorted(pieces, key=lambda piece: (piece.start, -piece.end)):
            position = start + len(content)
            if piece.end > position and max(piece.start, position) < end:
                with suppress(FileNotFoundError):
                    found = self._content(piece)[max(position - piece.start, 0) :]
                    has_gaps |= piece.start > position
                    content += bytes(max(piece.start - position, 0)) + found
        return bytes(content), not has_gaps and start + len(content) >= end

    def _fetched(self, piece: Piece) -> bytes:
        if (content := self._objects.get(piece.key)) is None:
            raise FileNotFoundError
        return content

    def _pieces_of(self, name: str) -> list[Piece]:
        return self._list(name.removesuffix(SUFFIX)).get(name, [])

    def _list(self, prefix: str) -> dict[str, list[Piece]]:
        return files_among({key: entry.size for key, entry in self._objects.starting_with(prefix).items()})


class GrowingFile:
    """This is the writer's end of a file. One thread at a time writes."""

    def __init__(self, objects: Objects, name: str) -> None:
        self.name = name
        self.content = b""
        self.has_failed = False
        self._objects = objects
        self._levels: list[tuple[int, Piece]] = []
        self._sent = set[str]()  # A request that has failed may have arrived.
        self._merged: list[str] = []
        self._written_at = 0.0

    def write(self, content: bytes, ends: bool = False) -> None:
        """`content` is the whole file. It begins with all that was given before, even if that write has failed."""
        kept = [] if ends else list(self._levels)
        level = 0
        while [one for one, _ in kept[1 - _MERGED_AT_ONCE :]] == [level] * (_MERGED_AT_ONCE - 1):
            del kept[1 - _MERGED_AT_ONCE :]
            level += 1
        start = size_of(piece for _, piece in kept)
        key = self.name if ends else f"{self.name.removesuffix(SUFFIX)}.bytes-{start:09}-{len(content):09}{SUFFIX}"
        self._sent.add(key)
        self.has_failed = True
        with NO_FORK:
            self._objects.put(key, content[start:])
        self.has_failed = False
        self.content = content
        self._written_at = time.time()
        self._levels = [*kept, (level, Piece(start, len(content), key))]
        needed = {piece.key for _, piece in self._levels}
        self._merged += self._sent - needed - {self.name}
        self._sent = needed

    @property
    def has_ended(self) -> bool:
        return self.name in self._sent and not self.has_failed

    def end(self) -> None:
        """Make it one object if that can be done. A file that has long been idle may have been deleted since."""
        if time.time() < self._written_at + _LONGEST_IDLE and not (self.has_ended or self.has_failed):
            with suppress(GatecalError):
                self.write(self.content, ends=True)

    def take_merged(self) -> list[str]:
        """Return the objects that hold nothing which a later one lacks. They are for `delete`."""
        return [self._merged.pop() for _ in range(len(self._merged))]

    def delete(self, merged: list[str]) -> None:
        """Any thread may do this. Those that cannot be deleted are among the next that are taken."""
        with suppress(GatecalError):
            while merged:
                self._objects.delete(merged[-1])
                merged.pop()
        self._merged.extend(merged)
