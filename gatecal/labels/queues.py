"""What the store keeps of a gate's labelling: its ledger, and a queue of rows for each epoch."""

import hashlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from gatecal.base.digests import render, seal, unseal
from gatecal.labels.ledger import Ledger
from gatecal.store import files
from gatecal.store.storage import Storage
from gatecal.wording.outlook import Advice

# A row's place starts with one of these. A row that was picked by its score is no part of the log, and comes first.
PICKED = "-"
PILOT = "0000"
FIRST_PART = "0001"

_ADVICE = "advice.json"


class Labelling:
    """`space` tells apart the queues of logs whose own scores or vectors come from different models."""

    def __init__(self, storage: Storage, gate: str, space: str = "") -> None:
        self.storage = storage
        self.ledger = Ledger(storage, gate)
        self.folder = self.ledger.folder
        self._space = space

    def queue(self) -> str:
        """Return the name of today's queue, which may not be there yet."""
        parts = self.storage.list(f"{self.folder}/queue-{self._space}-*/*.parquet")
        return max((PurePosixPath(key).parent.name for key in parts), default=self._queue_of(1))

    @property
    def epoch(self) -> int:
        return epoch_of(self.queue())

    def begin_epoch(self, first_part: bytes = b"") -> None:
        """Start a new queue, in which every label so far trains. The caller holds the claim of the labelling."""
        self._keep(f"{self._queue_of(self.epoch + bool(self.parts()))}/{FIRST_PART}", ".parquet", first_part)

    def queue_folder(self) -> Path:
        return self.storage.fetch(f"{self.folder}/{self.queue()}")

    def parts(self, queue: str | None = None) -> list[Path]:
        """Return the files of today's queue, or of a named one, in their order."""
        return self._fetched(f"{queue or self.queue()}/*.parquet")

    def add_part(self, number: int, content: bytes) -> None:
        self._keep(f"{self.queue()}/{number:04}", ".parquet", content)

    def replace_parts(self, parts: list[bytes], scratch: Path) -> None:
        """Give today's epoch another queue, which appears whole."""
        files.make_private(scratch)
        for number, content in enumerate(parts, 1):
            (scratch / _with_checksum(f"{number:04}", ".parquet", content)).write_bytes(content)
        self.storage.put_folder(f"{self.folder}/{self._queue_of(self.epoch)}", scratch)

    def looks(self, purpose: str = "*") -> list[Path]:
        """Return a file for each look at the log, oldest first, with the rows that were new then."""
        return self._fetched(f"seen/*-{purpose}-*.npy")

    def add_look(self, purpose: str, content: bytes) -> None:
        self._keep(f"seen/{len(self.looks()):06}-{purpose}", ".npy", content)

    def advice(self) -> Advice | None:
        """Return the advice that the labellers were last given."""
        stored = unseal(self.storage.read(f"{self.folder}/{_ADVICE}") or b"")
        return Advice(stored["about"], stored["target"]) if stored else None

    def keep_advice(self, advice: Advice) -> None:
        self.storage.replace(f"{self.folder}/{_ADVICE}", render(seal(advice._asdict())))

    def checked_files(self) -> Iterator[tuple[str, str]]:
        """Yield the keys of the files that never change, each with the start of its SHA-256, which is in its name."""
        for pattern in ("queue-*/*.parquet", "seen/*.npy"):
            for key in self.storage.list(f"{self.folder}/{pattern}"):
                yield key, PurePosixPath(key).stem.rpartition("-")[2]

    def copy_to(self, other: "Labelling") -> None:
        """Copy the ledger to a gate that has none."""
        if content := self.storage.read(self.ledger.journal.key):
            other.storage.make_private(other.folder)
            other.storage.write_once(other.ledger.journal.key, content)
            other.ledger.guard()

    def _queue_of(self, epoch: int) -> str:
        return f"queue-{self._space}-{epoch:03}-requests"

    def _fetched(self, pattern: str) -> list[Path]:
        return list(map(self.storage.fetch, self.storage.list(f"{self.folder}/{pattern}")))

    def _keep(self, name: str, suffix: str, content: bytes) -> None:
        self.storage.make_private(self.folder)
        self.storage.write_once(f"{self.folder}/{_with_checksum(name, suffix, content)}", content)


def uses_at(places: Any) -> dict[str, Any]:
    """Return what the rows at a Series of places were drawn for, as columns. Nothing else reads that off a place.

    Their `use` is the ledger's. A row that `is_picked` is no part of the log, and `part` counts the looks at that.
    """
    part = places.str[:4].astype(int)
    return {"use": (part > 0).map({True: "certify", False: "train"}), "is_picked": part < 0, "part": part}


def epoch_of(queue: str) -> int:
    return int(queue.split("-")[2])


def _with_checksum(name: str, suffix: str, content: bytes) -> str:
    return f"{name}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
