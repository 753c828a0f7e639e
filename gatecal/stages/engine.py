"""What the stages compute with: the store, the loaded models, and one machine or a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.encoders.base import Encoded, Encoder
from gatecal.encoders.cache import VectorCache
from gatecal.encoders.endpoint import requests_of
from gatecal.encoders.loading import load_encoder
from gatecal.encoders.model import EmbeddingModel
from gatecal.record import probes
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:
    from gatecal.stages.cluster import Cluster

CHUNK_TEXTS = 1024  # the most that a crash can make a run embed twice


class Engine:
    def __init__(self, store: Store, cleanup: ExitStack, dask: str | None = None) -> None:
        self.store, self._cleanup, self._dask = store, cleanup, dask
        self.embedded = 0
        self._encoders: dict[str, Encoder] = {}

    @cached_property
    def cluster(self) -> "Cluster | None":
        if self._dask is None:
            return None
        from gatecal.stages.cluster import Cluster

        return self._cleanup.enter_context(Cluster(self._dask))

    def encoder(self, space: EmbeddingModel) -> Encoder:
        if space.key not in self._encoders:
            self._encoders[space.key] = load_encoder(space)
        return self._encoders[space.key]

    def describe(self, space: EmbeddingModel) -> Json:
        """What the store keeps about a model. Unless it is stored, this proves that the model loads and runs."""
        if stored := self.store.find("models", space.key):
            return stored.meta
        found = space.probes
        if space.model.backend != "vectors" and found is None:
            encoder, texts = self.encoder(space), [space.model.query_prefix + text for text in probes.TEXTS]
            found = probes.pack(encoder.encode(texts).vectors) if space.output is None else None
        return {
            "version": space.version,
            "model": space.declared,
            "revision": space.revision,
            "folder": str(space.folder) if space.folder else None,
            "output": space.output,
            "dimensions": probes.unpack(found).shape[1] if found else None,
            "probes": found,
        }

    def model(self, space: EmbeddingModel) -> Artifact:
        description = self.describe(space)

        def make(_folder: Path) -> Json:
            return description

        return self.store.put("models", space.key, make)

    def embed(self, space: EmbeddingModel, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        """The vectors of distinct texts, in pieces with their positions. What is not cached is embedded and cached."""
        cache, missing = VectorCache(self.store.root, space.key), np.ones(len(texts), dtype=bool)
        for positions, found in cache.lookup(texts):
            missing[positions] = False
            yield positions, found
        # Texts of like length in one chunk make fuller batches.
        todo = sorted(np.flatnonzero(missing).tolist(), key=lambda position: (len(texts[position]), texts[position]))
        if not todo:
            return
        ordered = [texts[position] for position in todo]
        columns = ("Embedding", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("", total=len(todo))
            for part, encoded in self._encode(space, ordered):
                cache.add(ordered[part], encoded)
                self.embedded += len(encoded.vectors)
                progress.advance(task, len(encoded.vectors))
                yield todo[part], encoded

    def embed_all(self, space: EmbeddingModel, texts: Sequence[str], cached: bool = True) -> Encoded:
        """The vectors of one or more texts, which may repeat, in their order."""
        slots: dict[str, int] = {}
        rows = [slots.setdefault(text, len(slots)) for text in texts]
        if cached:
            positions, pieces = zip(*self.embed(space, list(slots)), strict=True)
            rows = np.argsort(np.concatenate(positions))[rows].tolist()
        else:
            pieces = tuple(encoded for _, encoded in self._encode(space, list(slots)))
        return Encoded(*(np.concatenate(arrays)[rows] for arrays in zip(*pieces, strict=True)))

    def unreadable(self, space: EmbeddingModel, texts: Any) -> Mask:
        """Which rows of a frame of texts hold one that the model cannot read."""
        if not space.has_tokenizer:
            return np.zeros(len(texts), dtype=bool)
        cells = texts.to_numpy().ravel().tolist()
        distinct, lost = list(dict.fromkeys(cells)), set[str]()
        for start in range(0, len(distinct), CHUNK_TEXTS):
            chunk = distinct[start : start + CHUNK_TEXTS]
            lost.update(compress(chunk, self.encoder(space).unreadable(chunk)))
        return np.asarray(np.reshape([text in lost for text in cells], texts.shape).any(axis=1))

    def _encode(self, space: EmbeddingModel, texts: list[str]) -> Iterator[tuple[slice, Encoded]]:
        remote = space.model.backend == "openai"
        # One request is one chunk, so that nothing that was paid for waits in memory.
        parts = (
            list(requests_of(texts))
            if remote
            else [slice(i, i + CHUNK_TEXTS) for i in range(0, len(texts), CHUNK_TEXTS)]
        )
        chunks = (texts[part] for part in parts)
        cluster = None if remote else self.cluster
        results = cluster.encode(space, chunks) if cluster else map(self.encoder(space).encode, chunks)
        return zip(parts, results, strict=True)
