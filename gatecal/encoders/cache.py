"""Vectors by model and text, in immutable chunks."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gatecal.encoders.base import Encoded
from gatecal.store import archives

_KEY_BYTES = 16


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:_KEY_BYTES]


class VectorCache:
    def __init__(self, store_root: Path, space_key: str) -> None:
        self.folder = store_root / "cache" / "vectors" / space_key

    def lookup(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        """Which of these distinct texts are cached, chunk by chunk, with their vectors."""
        wanted = {_key(text): position for position, text in enumerate(texts)}
        for path in sorted(self.folder.glob("*.npz")):
            keys = [key for array in archives.load(path, "keys") or () for key in array.tolist()]
            rows = [row for row, key in enumerate(keys) if key in wanted]
            if rows and (arrays := archives.load(path, "vectors", "truncated")):
                yield [wanted.pop(keys[row]) for row in rows], Encoded(*(array[rows] for array in arrays))

    def add(self, texts: Sequence[str], encoded: Encoded) -> None:
        keys = np.frombuffer(b"".join(map(_key, texts)), dtype=f"V{_KEY_BYTES}")
        archives.save(self.folder, keys=keys, vectors=encoded.vectors, truncated=encoded.truncated)
