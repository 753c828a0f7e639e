"""Entries that are only ever appended to. Each line names the checksum of the one before."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gatecal.base.digests import Json, digest, seal, unseal
from gatecal.errors import DamagedError
from gatecal.store.files import now
from gatecal.store.storage import Storage


class Journal(NamedTuple):
    storage: Storage
    key: str

    @property
    def name(self) -> str:
        return self.storage.name(self.key)

    @property
    def version(self) -> object:
        """Return a value that changes with each append. It is None before the first."""
        return self.storage.version(self.key)

    def entries(self) -> list[Json]:
        return _parsed(self._checked(self._whole_lines()))

    def readable(self) -> tuple[list[Json], bool]:
        """Return the entries up to any damaged line, and whether that is all of them."""
        lines, is_whole = _chained(self._whole_lines())
        return _parsed(lines), is_whole

    def mend(self, last: Json | None) -> None:
        """Keep the readable entries, and end them with a copy of the last one. The file as it was is set aside."""
        content = self.storage.read(self.key) or b""
        entries, _ = self.readable()
        if last and last["checksum"] not in {entry["checksum"] for entry in entries}:
            entries.append(seal({**last, "previous": entries[-1]["checksum"] if entries else None}))
        if content != _lines(entries):
            self.storage.write_once(f"{self.key}.damaged-{digest(content.hex())[:8]}", content)
            self.storage.remove(self.key)
            self.storage.append(self.key, _lines(entries), after=0)

    def is_as_written(self) -> bool:
        """Return whether it is, byte for byte, what appending its entries gives."""
        return (self.storage.read(self.key) or b"") == _lines(self.entries())

    def append(self, new: Sequence[Json]) -> None:
        """The caller holds a claim. The entries are safe when this returns."""
        if not new:
            return
        content = self._whole_lines()
        previous = next((json.loads(line)["checksum"] for line in self._checked(content)[-1:]), None)
        sealed = []
        for entry in new:
            sealed.append(seal({**entry, "at": now(), "previous": previous}))
            previous = sealed[-1]["checksum"]
        lost_line_end = b"\n" if content and not content.endswith(b"\n") else b""
        self.storage.append(self.key, lost_line_end + _lines(sealed), after=len(content))

    def _whole_lines(self) -> bytes:
        """Leave out a last line that a kill cut short, before anyone was told that it was stored."""
        content = self.storage.read(self.key) or b""
        end = content.rfind(b"\n") + 1
        return content if unseal(content[end:]) else content[:end]

    def _checked(self, content: bytes) -> list[bytes]:
        lines, is_whole = _chained(content)
        if not is_whole:
            raise DamagedError(f"{self.name} is damaged at line {len(lines) + 1}. Restore it from a backup.")
        return lines


class _Link(NamedTuple):
    previous: str | None
    checksum: str


def _chained(content: bytes) -> tuple[list[bytes], bool]:
    """Return the lines up to any damaged one, and whether that is all of them."""
    lines = content.splitlines()
    previous = None
    for number, line in enumerate(lines):
        link = _link(line)
        if link is None or link.previous != previous:
            return lines[:number], False
        previous = link.checksum
    return lines, True


@lru_cache(2**14)
def _link(line: bytes) -> _Link | None:
    """A journal is read again after each append, and checking its lines is most of that work."""
    entry = unseal(line)
    return None if entry is None else _Link(entry["previous"], entry["checksum"])


def _parsed(lines: list[bytes]) -> list[Json]:
    """One document is parsed far faster than each of its lines."""
    entries: list[Json] = json.loads(b"[%s]" % b",".join(line.removeprefix(BOM_UTF8) for line in lines))
    return entries


def _lines(entries: Sequence[Json]) -> bytes:
    return b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)
