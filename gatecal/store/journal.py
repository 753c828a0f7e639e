"""A file that is only ever appended to. Each line names the checksum of the one before."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gatecal.base.digests import Json, seal, unseal
from gatecal.errors import DamagedError
from gatecal.store import files


class Journal(NamedTuple):
    path: Path

    def entries(self) -> list[Json]:
        """A last line with no end is one that a kill cut short, before anyone was told that it was stored."""
        entries: list[Json] = []
        for number, line in enumerate(self._content().split(b"\n")[:-1], 1):
            entry = unseal(line)
            if entry is None or entry["previous"] != (entries[-1]["checksum"] if entries else None):
                raise DamagedError(f"{self.path} is damaged at line {number}. Restore it from a backup.")
            entries.append(entry)
        return entries

    def append(self, new: Sequence[Json]) -> None:
        """The caller holds a lock. The entries are on the disk when this returns."""
        if not new:
            return
        previous, lines = next((entry["checksum"] for entry in self.entries()[-1:]), None), []
        for entry in new:
            lines.append(json.dumps(sealed := seal({**entry, "at": files.now(), "previous": previous})) + "\n")
            previous = sealed["checksum"]
        files.make_private(self.path.parent)
        with self.path.open("ab") as stream:
            stream.truncate(self._content().rfind(b"\n") + 1)
            stream.write("".join(lines).encode())
            stream.flush()
            os.fsync(stream.fileno())
        files.sync(self.path.parent)

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""
