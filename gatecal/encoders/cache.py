"""Vectors by model and text: on disk in immutable chunks, or in memory."""

import hashlib
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gatecal.encoders.base import EmbeddingModel, Encoded
from gatecal.store import archives, files
from gatecal.store.artifacts import Store
from gatecal.store.storage import Storage

SHARED = "vectors"  # their folder in a bucket
_KEY_BYTES = 16
_BYTES_IN_MEMORY = 2**30


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:_KEY_BYTES]


class VectorCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._keys = dict[Path, Any]()  # each chunk's, read once

    def lookup(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        """Yield which of these distinct texts are cached, chunk by chunk, with their vectors."""
        keys = np.frombuffer(b"".join(map(_key, texts)), dtype=f"S{_KEY_BYTES}")
        order = np.argsort(keys)
        is_wanted = np.ones(len(texts), dtype=bool)
        for path in sorted(self.folder.glob("*.npz")) if len(texts) else ():
            if path not in self._keys and (saved := archives.load(path, "keys")):
                self._keys[path] = saved[0].view(keys.dtype)
            own = self._keys.get(path, keys[:0])
            positions = order[keys.searchsorted(own, sorter=order).clip(max=len(keys) - 1)]
            rows = np.flatnonzero((keys[positions] == own) & is_wanted[positions])
            if len(rows) and (arrays := archives.load(path, "vectors", "truncated")):
                is_wanted[positions[rows]] = False
                yield positions[rows].tolist(), Encoded(*(array[rows] for array in arrays))

    def add(self, texts: Sequence[str], encoded: Encoded) -> None:
        self._saved(texts, encoded)

    def _saved(self, texts: Sequence[str], encoded: Encoded) -> Path:
        keys = np.frombuffer(b"".join(map(_key, texts)), dtype=f"V{_KEY_BYTES}")
        return archives.save(self.folder, keys=keys, vectors=encoded.vectors, truncated=encoded.truncated)


class SharedVectorCache(VectorCache):
    """Its chunks lie in a bucket too, for other machines. Each fetches only those that hold a text that it needs."""

    def __init__(self, folder: Path, storage: Storage, model: str) -> None:
        super().__init__(folder)
        self._storage = storage
        self._shared = f"{SHARED}/{model}"

    def lookup(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        wanted = np.frombuffer(b"".join(map(_key, texts)), dtype=f"S{_KEY_BYTES}")
        for index in self._storage.fetch(f"{self._shared}/keys").glob("*") if len(texts) else ():
            chunk = self.folder / f"{index.name}.npz"
            is_needed = not chunk.exists() and np.isin(np.fromfile(index, wanted.dtype), wanted).any()
            if is_needed and (content := self._storage.read(f"{self._shared}/{chunk.name}")):
                files.write(chunk, content, durable=False)
        return super().lookup(texts)

    def add(self, texts: Sequence[str], encoded: Encoded) -> None:
        chunk = self._saved(texts, encoded)
        self._storage.replace(f"{self._shared}/{chunk.name}", chunk.read_bytes())
        self._storage.replace(f"{self._shared}/keys/{chunk.stem}", b"".join(map(_key, texts)))


def cache_in(store: Store, model: EmbeddingModel) -> VectorCache:
    folder = store.cache("vectors", model.key)
    return SharedVectorCache(folder, store.storage, model.key) if store.storage.is_remote else VectorCache(folder)


class MemoryCache:
    """It holds vectors that last from one call of `calibrate` to the next. The least recently used model goes first."""

    _kept: ClassVar[list[tuple[str, Any, "MemoryCache"]]] = []

    def __init__(self) -> None:
        self._found = dict[str, tuple[Any, bool]]()
        self._bytes = 0

    @classmethod
    def of(cls, model: EmbeddingModel) -> "MemoryCache":
        # Two functions can agree on the probes and differ elsewhere, as one that was edited in a notebook may.
        function = getattr(model.settings, "function", None)
        owner = getattr(function, "__self__", function)
        try:
            identity: Any = weakref.ref(owner)
        except TypeError:
            identity = lambda: owner  # noqa: E731
        same = [entry for entry in cls._kept if entry[0] == model.key and entry[1]() is owner]
        entry = same[0] if same else (model.key, identity, cls())
        cls._kept[:] = [*(other for other in cls._kept if other is not entry), entry]
        while len(cls._kept) > 1 and sum(cache._bytes for *_, cache in cls._kept) > _BYTES_IN_MEMORY:
            del cls._kept[0]
        return entry[2]

    def lookup(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        if positions := [position for position, text in enumerate(texts) if text in self._found]:
            yield positions, Encoded(*map(np.array, zip(*(self._found[texts[i]] for i in positions), strict=True)))

    def add(self, texts: Sequence[str], encoded: Encoded) -> None:
        if self._bytes < _BYTES_IN_MEMORY:
            self._found |= zip(texts, zip(*encoded, strict=True), strict=True)
            self._bytes += encoded.vectors.nbytes


Cache = VectorCache | MemoryCache
