"""A pool's rows and vectors lie in immutable segments, which its versions share.

A segment holds rows in the order of their arrival, each with its hash. A version names its segments, and how often it
has each of their rows. Its items are those rows, sorted by hash.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.digests import Json, digest
from gatecal.old_formats import pools as old_pools
from gatecal.search.vectors import Vectors, VectorWriter, by_segment
from gatecal.store.artifacts import SEGMENTS, Artifact, Store

MOST_ROWS = 2**17
MOST_TEXT_BYTES = 2**26
MOST_SMALL_SEGMENTS = 32

_TABLE_FILE = "rows.arrow"
_COUNTS_FILE = "counts.npz"


def _column(segment: Artifact, name: str) -> Any:
    """The column is mapped from disk while it is referred to."""
    if old_pools.is_one_file(segment):
        return old_pools.column(segment, name)
    with pa.memory_map(str(segment.file(_TABLE_FILE))) as file:
        return pa.ipc.open_file(file).read_all()[name]


def _hashes(segments: Sequence[Artifact]) -> Ints:
    return np.concatenate([np.empty(0, np.uint64), *(_column(one, "hash").to_numpy().copy() for one in segments)])


def counts_in(version: Path) -> Ints:
    with np.load(version / _COUNTS_FILE) as archive:
        return np.asarray(archive["counts"])


class Items:
    """One version of a pool. Only numbers are kept in memory: a text is read from its segment when it is asked for."""

    def __init__(self, segments: Sequence[Artifact], counts: Ints | None, roles: Sequence[str] = ()) -> None:
        self.segments = list(segments)
        self.roles = roles
        every = _hashes(segments)
        self.starts = np.cumsum([0, *(segment.meta["rows"] for segment in segments)])
        self.slots: Ints = np.arange(len(every))
        if counts is not None:
            self.slots = self.slots.repeat(counts)
            self.slots = self.slots[np.argsort(every[self.slots])]
        self.hashes = every[self.slots]

    @classmethod
    def of(cls, version: Artifact) -> "Items":
        roles = version.meta.get("roles", ())
        if old_pools.is_one_file(version):
            return cls([version], None, roles)
        return cls(version.segments, counts_in(version.folder), roles)

    def __len__(self) -> int:
        return len(self.slots)

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def __getitem__(self, name: str) -> "Column":
        return Column(self, name)

    def vectors(self, normalize: bool = False) -> Vectors:
        if not self.segments:
            return Vectors.open([], 1, self.slots)
        first = self.segments[0]
        slots = old_pools.vector_slots(first) if old_pools.is_one_file(first) else self.slots
        return Vectors.open([segment.folder for segment in self.segments], first.meta["dimensions"], slots, normalize)

    def in_segments(self) -> Iterator[Ints]:
        """Return the positions of each segment's items, in order."""
        return (places for _, places, _ in by_segment(self.slots, self.starts))

    def described(self, positions: Ints | range, *roles: str) -> Any:
        """Return a DataFrame of these items, with those of the roles that the pool has.

        A missing item's cells are NaN.
        """
        import pandas as pd

        positions = np.asarray(positions)
        found = pd.DataFrame(
            {role: self[role].take(positions) for role in roles if role in self}, range(len(positions))
        )
        return found[positions >= 0].astype(str).reindex(found.index)


class Column(NamedTuple):
    items: Items
    name: str

    def take(self, positions: Ints | range) -> Any:
        found = np.full(np.shape(positions), "", dtype=object)
        slots = self.items.slots[np.ravel(positions)] if len(self.items) else self.items.slots
        for number, places, within in by_segment(slots, self.items.starts):
            found.ravel()[places] = _column(self.items.segments[number], self.name).take(within).to_numpy()
        return found

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Return a number for each item, from a function that is given one segment's cells at a time."""
        parts = [np.asarray(function(_column(segment, self.name).to_numpy())) for segment in self.items.segments]
        return np.concatenate(parts or [self.items.slots])[self.items.slots]

    def codes(self) -> Ints:
        """Return a number for each distinct text, and -1 for an empty one."""
        return np.asarray(self.map(text_codes))


def text_codes(texts: Any) -> Ints:
    """Return a number for each text, which is valid within this process only."""
    from pandas.util import hash_array

    texts = np.asarray(texts, dtype=object)
    return np.where(texts == "", -1, (hash_array(texts) >> np.uint64(1)).astype(np.int64))


class _Draft:
    """A segment that is being written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = 0
        self.text_bytes = 0
        self.dimensions = None
        self._tables = list[Any]()
        self._open = ExitStack()
        self.vectors: VectorWriter | None = None

    def append(self, table: Any, vectors: Floats | None) -> None:
        self._tables.append(table)
        self.rows += len(table)
        self.text_bytes += table.nbytes
        if vectors is not None:
            self.vectors = self.vectors or self._open.enter_context(VectorWriter(self.folder))
            self.vectors.append(vectors)
            self.dimensions = vectors.shape[1]

    def close(self) -> None:
        self._open.close()

    def complete(self) -> None:
        self.close()
        table = pa.concat_tables(self._tables).combine_chunks()
        self._tables = []
        self.digest = hashlib.sha256(table["hash"].to_numpy().astype("<u8")).hexdigest()[:32]
        with (self.folder / _TABLE_FILE).open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)

    def move_to(self, folder: Path) -> Json:
        for path in self.folder.iterdir():
            shutil.move(path, folder)
        return {"rows": self.rows, "dimensions": self.dimensions}


class Segments:
    """The stored segments of one family, in which equal hashes mean equal rows, and the new ones for a version."""

    def __init__(self, store: Store, family: object, cleanup: ExitStack) -> None:
        self._store = store
        self._family = digest(family)[:12]
        self._cleanup = cleanup
        self._drafts = list[_Draft]()
        self._draft: _Draft | None = None

    @cached_property
    def stored(self) -> list[Artifact]:
        keys = self._store.keys(SEGMENTS, f"{self._family}-")
        return [found for key in keys if (found := self._store.find(SEGMENTS, key))]

    @cached_property
    def _known(self) -> Ints:
        return np.sort(_hashes(self.stored))

    def lack(self, hashes: Ints) -> Mask:
        if not len(known := self._known):
            return np.ones(len(hashes), dtype=bool)
        # Sorted, they are found much faster.
        order = np.argsort(hashes)
        lacking = np.empty(len(hashes), dtype=bool)
        lacking[order] = known[known.searchsorted(hashes[order]).clip(max=len(known) - 1)] != hashes[order]
        return lacking

    def append(self, table: Any, vectors: Floats | None) -> None:
        """Keep these rows aside. Nothing is stored until `version` is called."""
        if self._draft is None:
            self._draft = _Draft(self._cleanup.enter_context(self._store.scratch()))
            self._cleanup.callback(self._draft.close)
        self._draft.append(table, vectors)
        if self._draft.rows >= MOST_ROWS or self._draft.text_bytes >= MOST_TEXT_BYTES:
            self.set_aside()

    def set_aside(self) -> None:
        if self._draft:
            self._draft.complete()
            self._drafts.append(self._draft)
            self._draft = None

    def covering(self, hashes: Ints, roles: Sequence[str]) -> Items:
        """Return those of these rows that are stored."""
        return Items(*_chosen(self.stored, hashes), roles)

    def version(self, hashes: Ints, folder: Path) -> Json:
        """Store the new segments, and write the version that has these sorted hashes. Returns its metadata."""
        segments, counts = _chosen([*self.stored, *self._commit()] if len(hashes) else [], hashes)
        if outdated := segments and _to_rewrite(segments, counts):
            self._rewrite(Items(segments, np.minimum(counts, 1)), outdated)
            kept = [segment for number, segment in enumerate(segments) if number not in outdated]
            segments, counts = _chosen([*kept, *self._commit()], hashes)
        assert counts.sum() == len(hashes)
        np.savez_compressed(folder / _COUNTS_FILE, counts=counts.astype(np.uint32))
        return {SEGMENTS: [segment.key for segment in segments]}

    def _commit(self) -> list[Artifact]:
        self.set_aside()
        self._store.upgrade()
        drafts = self._drafts
        self._drafts = []
        return [
            self._store.put(
                SEGMENTS,
                f"{self._family}-{draft.digest}",
                draft.move_to,
                None,
                draft.vectors.checksums if draft.vectors else None,
            )
            for draft in drafts
        ]

    def _rewrite(self, items: Items, worn: set[int]) -> None:
        vectors = items.vectors() if items.segments[0].meta["dimensions"] else None
        for number, places, within in by_segment(items.slots, items.starts):
            if number in worn:
                with pa.memory_map(str(items.segments[number].folder / _TABLE_FILE)) as file:
                    self.append(pa.ipc.open_file(file).read_all().take(within), vectors[places] if vectors else None)


def _chosen(segments: list[Artifact], hashes: Ints) -> tuple[list[Artifact], Ints]:
    """Return the segments that hold these sorted hashes, and how often each of their rows is used.

    A row that is in several comes from the one that has most to offer.
    """
    segments = list({segment.key: segment for segment in segments}.values())
    every = _hashes(segments)
    sizes = np.array([segment.meta["rows"] for segment in segments], dtype=np.int64)
    slots = np.argsort(every)
    places = hashes.searchsorted(every[slots]).clip(max=len(hashes) - 1)
    is_used = hashes[places] == every[slots]
    slots = slots[is_used]
    places = places[is_used]
    owners = np.arange(len(segments)).repeat(sizes)
    rank = np.lexsort((sizes, -np.bincount(owners[slots], minlength=len(segments)))).argsort()
    best = np.full(len(hashes), none := np.iinfo(np.int64).max)
    np.minimum.at(best, places, rank[owners[slots]] * len(every) + slots)
    best = best[hashes.searchsorted(hashes)]  # equal rows share the first one's place
    counts = np.bincount(best[best != none] % max(len(every), 1), minlength=len(every))
    is_needed = np.bincount(owners, counts, len(segments)) > 0
    return [segment for segment, needed in zip(segments, is_needed, strict=True) if needed], counts[is_needed[owners]]


def _to_rewrite(segments: list[Artifact], counts: Ints) -> set[int]:
    """Return the segments to write again: those that are mostly unused, and the small ones once there are many."""
    sizes = np.array([segment.meta["rows"] for segment in segments])
    used = np.add.reduceat((counts > 0).astype(np.int64), np.cumsum(sizes) - sizes)
    text_bytes = np.array([segment.file(_TABLE_FILE).stat().st_size for segment in segments])
    is_small = (sizes < MOST_ROWS / 8) & (text_bytes < MOST_TEXT_BYTES / 8)
    return set(np.flatnonzero((2 * used < sizes) | (is_small & (is_small.sum() > MOST_SMALL_SEGMENTS))).tolist())
