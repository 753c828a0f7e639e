"""Entries that are only ever appended to. Each line names the checksum of the one before."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gatecal.base.digests import Json, seal, unseal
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
        """Another after each append. None before the first."""
        return self.storage.version(self.key)

    def entries(self) -> list[Json]:
        return self._parsed(self._whole_lines())

    def is_as_written(self) -> bool:
        """Whether it is, byte for byte, what appending its entries gives."""
        return (self.storage.read(self.key) or b"") == _lines(self.entries())

    def append(self, new: Sequence[Json]) -> None:
        """The caller holds a claim. The entries are safe when this returns."""
        if not new:
            return
        content = self._whole_lines()
        previous = next((entry["checksum"] for entry in self._parsed(content)[-1:]), None)
        sealed = []
        for entry in new:
            sealed.append(seal({**entry, "at": now(), "previous": previous}))
            previous = sealed[-1]["checksum"]
        lost_line_end = b"\n" if content and not content.endswith(b"\n") else b""
        self.storage.append(self.key, lost_line_end + _lines(sealed), after=len(content))

    def _whole_lines(self) -> bytes:
        """Without a last line that a kill cut short, before anyone was told that it was stored."""
        content = self.storage.read(self.key) or b""
        end = content.rfind(b"\n") + 1
        return content if unseal(content[end:]) else content[:end]

    def _parsed(self, content: bytes) -> list[Json]:
        entries: list[Json] = []
        for number, line in enumerate(content.splitlines(), 1):
            entry = unseal(line)
            if entry is None or entry["previous"] != (entries[-1]["checksum"] if entries else None):
                raise DamagedError(f"{self.name} is damaged at line {number}. Restore it from a backup.")
            entries.append(entry)
        return entries


def _lines(entries: Sequence[Json]) -> bytes:
    return b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)
