"""What the stages compute with: the store, the loaded models, and one machine or a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gatecal.base.digests import Json
from gatecal.encoders.base import PAIR, QUERY, EmbeddingModel, Encoded, Encoder
from gatecal.encoders.cache import Cache, cache_in
from gatecal.encoders.probed import probed
from gatecal.kinds.base import GateKind
from gatecal.record import probes
from gatecal.stages.progress import progress
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:
    from gatecal.stages.cluster import Cluster
    from gatecal.stages.segments import Items


class Resources(ABC):
    def __init__(self, store: Store, cleanup: ExitStack, dask: str | None = None) -> None:
        self.store = store
        self._cleanup = cleanup
        self._dask = dask
        self.embedded = 0
        self.cache_for: Callable[[EmbeddingModel], Cache] = partial(cache_in, store)
        self._encoders = dict[str, Encoder]()
        self._artifacts = dict[str, Artifact]()
        self._items: dict[str, Items] = {}
        self._caches = dict[str, Cache]()

    @abstractmethod
    def builder(self, stage: str, kind: GateKind) -> Callable[[Any, Path], Json]:
        """Return the function that takes a gate's inputs, fills the stage's folder and returns its metadata."""

    @cached_property
    def cluster(self) -> "Cluster | None":
        if self._dask is None:
            return None
        from gatecal.stages.cluster import Cluster  # Dask is an extra.

        return self._cleanup.enter_context(Cluster(self._dask))

    def put(self, kind: str, key: str, build: Callable[[Path], Json], origin: Json | None = None) -> Artifact:
        """Do as `Store.put` does, but check a stored artifact's files only once."""
        if key not in self._artifacts:
            self._artifacts[key] = self.store.put(kind, key, build, origin)
        return self._artifacts[key]

    def adopt(self, artifact: Artifact) -> None:
        """Use an artifact of another store, in place of building it."""
        self._artifacts[artifact.key] = artifact

    def items(self, version: Artifact) -> "Items":
        from gatecal.stages.segments import Items

        if version.key not in self._items:
            self._items[version.key] = Items.of(version)
        return self._items[version.key]

    def loaded(self, model: EmbeddingModel) -> Encoder:
        if model.key not in self._encoders:
            self._encoders[model.key] = model.load()
        return self._encoders[model.key]

    def encoder(self, model: EmbeddingModel, cached: bool = True) -> Encoder:
        """Return an encoder that embeds each distinct text once, on the cluster if there is one."""
        return _SharedEncoder(self, model, cached)

    def describe(self, model: EmbeddingModel) -> Json:
        """Return what the store keeps about a model. Unless it is stored, this proves that the model loads and runs."""
        if stored := self.store.find("models", model.key):
            return stored.meta
        found = model.probes
        of_queries = None
        if model.settings.embeds_texts and found is None:
            encoder = self.loaded(model)
            found = probed(encoder, model.prefix(PAIR)) if model.output is None else None
        if found and model.prefix(QUERY) != model.prefix(PAIR):
            of_queries = {**found, **probed(self.loaded(model), model.prefix(QUERY))}
        return {
            "version": model.version,
            "model": model.declared,
            "revision": model.revision,
            "folder": str(model.folder) if model.folder else None,
            "output": model.output,
            "dimensions": probes.unpack(found).shape[1] if found else None,
            "probes": found,
            "query_probes": of_queries,
            "traits": model.traits,
        }

    def store_model(self, model: EmbeddingModel) -> Artifact:
        description = {} if model.key in self._artifacts else self.describe(model)
        return self.put("models", model.key, lambda _: description)

    def embed(self, model: EmbeddingModel, texts: Sequence[str]) -> Iterator[tuple[list[int], Encoded]]:
        """Yield the vectors of distinct texts in pieces, with their positions. New ones are embedded and cached."""
        cache = self._caches.setdefault(model.key, self.cache_for(model))
        missing = np.ones(len(texts), dtype=bool)
        for positions, found in cache.lookup(texts):
            missing[positions] = False
            yield positions, found
        # Texts of like length in one chunk make fuller batches.
        todo = sorted(np.flatnonzero(missing).tolist(), key=lambda position: (len(texts[position]), texts[position]))
        if not todo:
            return
        if not model.settings.has_files:  # `prune` keeps what was paid for only if it can tell whose it is
            self.store_model(model)
        ordered = [texts[position] for position in todo]
        with progress("Embedding", len(todo)) as advance:
            for part, encoded in self.encode(model, ordered):
                if (answered := np.flatnonzero(~np.isnan(encoded.vectors[:, 0]) & ~encoded.refused)).size:
                    cache.add(
                        [ordered[part.start + i] for i in answered],
                        Encoded(encoded.vectors[answered], encoded.truncated[answered]),
                    )
                self.embedded += len(answered)
                advance(len(encoded.vectors))
                yield todo[part], encoded

    def encode(self, model: EmbeddingModel, texts: list[str]) -> Iterator[tuple[slice, Encoded]]:
        parts = list(model.settings.chunks(texts))
        cluster = self.cluster if model.settings.has_files else None
        chunks = (texts[part] for part in parts)
        results = cluster.encode(model, chunks) if cluster else map(self.loaded(model).encode, chunks)
        return zip(parts, results, strict=True)


@dataclass(frozen=True)
class _SharedEncoder(Encoder):
    resources: Resources
    model: EmbeddingModel
    cached: bool

    @property
    def problem(self) -> str | None:  # type: ignore[override]
        return self.resources.loaded(self.model).problem if self.model.settings.charges else None

    def encode(self, texts: Sequence[str]) -> Encoded:
        slots: dict[str, int] = {}
        rows = [slots.setdefault(text, len(slots)) for text in texts]
        if self.cached:
            positions, pieces = zip(*self.resources.embed(self.model, list(slots)), strict=True)
            rows = np.argsort(np.concatenate(positions))[rows].tolist()
        else:
            pieces = tuple(encoded for _, encoded in self.resources.encode(self.model, list(slots)))
        return Encoded(*(np.concatenate(arrays)[rows] for arrays in zip(*pieces, strict=True)))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return (self.resources.loaded(self.model) if self.model.settings.shows_tokens else Encoder()).unreadable(texts)
