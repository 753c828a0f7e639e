"""What the store keeps of a gate's labelling: its queues, the rows that were handed out, and every label."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.store import files
from gatecal.store.journal import Journal
from gatecal.store.labels import RIGHT, SKIPPED, WRONG, Labels, RowLabels
from gatecal.store.layout import gate_key
from gatecal.store.storage import Storage

# How a queue_id starts. A letter also keeps a spreadsheet from reading it as a number.
QUEUE = "q"
AUDIT = "a"
JUDGEMENTS_FILE = "judgements.json"
DETAILS_FILE = "details.json"
# How a row's place starts. A row that was picked to teach is no part of the log, and stands before the scout's.
PICKED = "-"
SCOUT = "0000"
FIRST_PART = "0001"
SECOND_PART = "0002"
# After the name of a queue that holds every request. The second release kept one row for each text.
OF_REQUESTS = "-requests"


def queue_name(folder: str) -> str:
    """A queue stays the same one when its repeats are put back."""
    return folder.removesuffix(OF_REQUESTS)


class Judgements(NamedTuple):
    right: dict[str, bool]  # whether accepting each labelled row is right; not for a skipped or a disputed one
    after_the_scout: list[str] = []  # the rows that were asked for to test a cut, and so may not teach
    scout_is_done: bool = False  # then another pool or model asks for no new scout
    unsure: list[str] = []  # the skipped and the disputed rows
    answers: dict[str, str] = {}  # by row_id, the answer that should be served, where a label names it
    epoch: int | None = None


class Audited(NamedTuple):
    is_wrong: bool
    drawn_at: str
    arrival: str | None  # which request of the log it was; the second release did not say


class Labelling:
    """`space` tells apart the queues of logs whose own scores or vectors come from different models."""

    def __init__(self, storage: Storage, gate: str, space: str = "") -> None:
        self.storage = storage
        self.folder = f"{gate_key(gate)}/labelling"
        self.labels = Journal(storage, f"{self.folder}/labels.jsonl")
        self.offers = Journal(storage, f"{self.folder}/offers.jsonl")
        self._space = space

    @property
    def version(self) -> list[object]:
        """Another whenever a row has been handed out or labelled. Empty before the first."""
        return [version for journal in (self.labels, self.offers) if (version := journal.version)]

    def queue(self, restart: bool = False) -> str:
        """The name of today's queue, which may not be there yet; or of the one that would follow it."""
        parts = self.storage.list(f"{self.folder}/queue-{self._space}-*/*.parquet")
        started = sorted({PurePosixPath(key).parent.name for key in parts})
        if started and not restart:
            return started[-1]
        return f"queue-{self._space}-{len(set(map(queue_name, started))) + 1:03}{OF_REQUESTS}"

    @property
    def epoch(self) -> int:
        """The number of today's queue."""
        return int(queue_name(self.queue()).rpartition("-")[2])

    def queue_folder(self) -> Path:
        return self.storage.fetch(f"{self.folder}/{self.queue()}")

    def parts(self, queue: str | None = None) -> list[Path]:
        """The files of today's queue, or of a named one, in their order."""
        return self._fetched(f"{queue or self.queue()}/*.parquet")

    def add_part(self, queue: str, name: str, content: bytes) -> None:
        self._keep(f"{queue}/{name}", ".parquet", content)

    def add_queue(self, queue: str, parts: Mapping[str, bytes], scratch: Path) -> None:
        """A queue of several parts that appears whole."""
        self.storage.make_private(self.folder)
        files.make_private(scratch)
        for name, content in parts.items():
            (scratch / _with_checksum(name, ".parquet", content)).write_bytes(content)
        self.storage.put_folder(f"{self.folder}/{queue}", scratch)

    def looks(self, purpose: str = "*") -> list[Path]:
        """A file for each look at the log, oldest first, with the rows that were new then."""
        return self._fetched(f"seen/*-{purpose}-*.npy")

    def add_look(self, purpose: str, content: bytes) -> None:
        self._keep(f"seen/{len(self.looks()):06}-{purpose}", ".npy", content)

    def read(self) -> Labels:
        return Labels(self.labels.entries())

    def judgements(self, labels: Labels | None = None) -> Judgements:
        rows = sorted((labels or self.read()).standing(QUEUE).items())
        queue = self.queue()
        return Judgements(
            right={name: row.label == RIGHT for name, row in rows},
            after_the_scout=[name for name, row in rows if _certifies_in(queue, row.first)],
            scout_is_done=queue in {row.first.get("tested_in") for _, row in rows},
            unsure=[name for name, row in rows if row.label not in (RIGHT, WRONG)],
            answers=_right_answers(row for _, row in rows),
        )

    def key(self, judgements: Judgements | None = None) -> str:
        """Changes whenever the labels could give another record."""
        right, *more = judgements or self.judgements()
        return digest("judgements", self.queue(), right, *filter(None, more))

    def audited(self, basis: str) -> list[Audited]:
        """The audited requests, in the order of their draw. A skipped one shows nothing.

        A request whose text has a label counts once the row that it `waits_for` has one. Otherwise a sheet that nobody
        fills in would leave an audit of the common texts alone.
        """
        labels = self.read()
        found = []
        for draw in self.draws(basis):
            label = audit_label(labels, draw["queue_id"])
            is_waiting = draw.get("waits_for") and labels.of(draw["waits_for"]) is None
            if label not in (None, SKIPPED) and not is_waiting:
                found.append(Audited(label != RIGHT, draw["at"], draw.get("arrival")))
        return found

    def draws(self, basis: str) -> list[Json]:
        return [offer for offer in self.offers.entries() if offer.get("basis") == basis]

    def checked_files(self) -> Iterator[tuple[str, str]]:
        """The keys of the files that never change, each with the start of its SHA-256, which is in its name."""
        for pattern in ("queue-*/*.parquet", "seen/*.npy"):
            for key in self.storage.list(f"{self.folder}/{pattern}"):
                yield key, PurePosixPath(key).stem.rpartition("-")[2]

    def append(self, journal: Journal, entries: Sequence[Json]) -> None:
        if entries:
            self.storage.make_private(self.folder)
            journal.append(entries)

    def copy_to(self, other: "Labelling") -> None:
        """The labels and what was handed out, to a gate that has none."""
        for own, theirs in ((self.labels, other.labels), (self.offers, other.offers)):
            if content := self.storage.read(own.key):
                other.storage.make_private(other.folder)
                other.storage.write_once(theirs.key, content)

    def _fetched(self, pattern: str) -> list[Path]:
        return list(map(self.storage.fetch, self.storage.list(f"{self.folder}/{pattern}")))

    def _keep(self, name: str, suffix: str, content: bytes) -> None:
        self.storage.make_private(self.folder)
        self.storage.write_once(f"{self.folder}/{_with_checksum(name, suffix, content)}", content)


def row_id_of(queue_id: str) -> str:
    return queue_id[1:].partition("-")[0]


def _certifies_in(queue: str, entry: Json) -> bool:
    """In any later queue, the label teaches."""
    return bool(entry.get("after_the_scout")) and queue_name(entry.get("queue", queue)) == queue_name(queue)


def _right_answers(rows: Iterable[RowLabels]) -> dict[str, str]:
    """A row may have been labelled beside several answers. Its last label stands, and may name none."""
    found: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: row.position):
        name = row_id_of(row.latest["queue_id"])
        if row.right_answer is None:
            found.pop(name, None)
        else:
            found[name] = row.right_answer
    return dict(sorted(found.items()))


def _with_checksum(name: str, suffix: str, content: bytes) -> str:
    return f"{name}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"


def audit_label(labels: Labels, queue_id: str) -> str | None:
    """An audited row's own label, or else the one that the queue has for the same text and answer."""
    from_the_queue = labels.of(QUEUE + queue_id[1:])
    return labels.of(queue_id) or (None if from_the_queue == SKIPPED else from_the_queue)
