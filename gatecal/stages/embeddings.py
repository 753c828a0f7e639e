"""A snapshot's vectors under one model, and which of its texts that model cannot read."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.base.roles import TEXT_ROLES, VECTOR_ROLES
from gatecal.base.versions import VERSIONS
from gatecal.encoders.base import DOCUMENT
from gatecal.errors import ForeignVectorsError, InputError
from gatecal.old_formats import pools as old_pools
from gatecal.scoring.texts import unreadable_rows
from gatecal.search.vectors import Vectors, VectorWriter
from gatecal.sources.read import is_blank
from gatecal.stages import vector_check
from gatecal.stages.inputs import GateInputs
from gatecal.stages.segments import Items, Segments, counts_in
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.store.artifacts import SEGMENTS, Artifact

_TEXTS_AT_ONCE = 32_768


class Embeddings(NamedTuple):
    sides: list[Vectors]  # one, or two for pairs
    truncated: Mask


def is_blank_row(snapshot: Artifact, frame: pd.DataFrame) -> Mask:
    """Return which rows lack a text to embed. Beside given vectors, a text is optional."""
    return is_blank(frame, [role for role in TEXT_ROLES if role in frame and not has_vectors(snapshot)])


def has_vectors(snapshot: Artifact) -> bool:
    return bool(set(VECTOR_ROLES) & set(snapshot.meta["roles"]))


def usable_rows(snapshot: Artifact, *columns: str) -> pd.DataFrame:
    """Return the rows that have a known label and their texts. The index is the position in the snapshot."""
    frame = load_rows(snapshot, *columns, "label") if columns else load_rows(snapshot)
    return frame[(frame["label"] >= 0) & ~is_blank_row(snapshot, frame)] if "label" in frame else frame


def embed_labels(gate: GateInputs, folder: Path) -> Json:
    snapshot = gate.artifact("labels")
    prefix = gate.prefix
    if not has_vectors(snapshot):
        return _embed(gate, snapshot, prefix, folder)

    def samples() -> Iterator[vector_check.Sample]:
        rows = usable_rows(snapshot)
        for role in set(VECTOR_ROLES) & set(rows):
            drawn = rows[rows[text := role.replace("vector", "text")] != ""][: vector_check.SAMPLE_ROWS]
            vectors = Vectors.open([snapshot.folder], snapshot.meta["dimensions"], drawn[f"{role}_slot"].to_numpy())
            yield vector_check.Sample(len(rows), drawn[text].tolist(), vectors[:])

    return _given(gate, snapshot, prefix, samples)


def embed_pool(gate: GateInputs, folder: Path) -> Json:
    snapshot = gate.artifact("pool")
    prefix = gate.model.prefix(DOCUMENT)
    model = gate.model
    if has_vectors(snapshot):
        return _given(gate, snapshot, prefix, lambda: vector_check.samples_of(gate.engine.items(snapshot)))
    items = gate.engine.items(snapshot)
    encoder = gate.engine.encoder(model)
    with ExitStack() as cleanup:
        segments = Segments(
            gate.engine.store, ["vectors", VERSIONS["embeddings"], model.key, prefix, items.roles], cleanup
        )
        new = np.unique(items.hashes, return_index=True)[1]
        new = new[segments.lack(items.hashes[new])]
        new = new[np.argsort(items.slots[new])]
        for start in range(0, len(new), _TEXTS_AT_ONCE):
            positions = new[start : start + _TEXTS_AT_ONCE]
            texts = items["text"].take(positions)
            vectors, truncated = encoded = encoder.encode([prefix + text for text in texts])
            for text in texts[encoded.refused]:  # it could never be found
                raise InputError(
                    f"{gate.place_in_pool(text)}: the endpoint for '{model.name}' refuses this text of {len(text):,} "
                    "characters as too long. Shorten it, or split it into several items."
                )
            segments.append(pa.table({"hash": items.hashes[positions], "truncated": truncated}), vectors)
        meta = segments.version(items.hashes, folder)
    stored = Items(
        [found for key in meta[SEGMENTS] if (found := gate.engine.store.find(SEGMENTS, key))], counts_in(folder)
    )
    dimensions = gate.artifact("model").meta["dimensions"]
    return {
        **meta,
        "dimensions": dimensions,
        "texts": len(items),
        "truncated": int(stored["truncated"].map(np.array).sum()),
    }


def _given(
    gate: GateInputs, snapshot: Artifact, prefix: str, samples: Callable[[], Iterator[vector_check.Sample]]
) -> Json:
    """Given vectors stay in the snapshot."""
    if gate.model.settings.embeds_texts:
        found = vector_check.check(gate.engine, gate.model, prefix, samples, snapshot.key)
        if found["blocks"]:
            raise ForeignVectorsError(vector_check.refusal(found))
    return {"dimensions": snapshot.meta["dimensions"], "texts": 0, "truncated": 0}


def find_unreadable(gate: GateInputs, folder: Path) -> Json:
    unreadable = unreadable_rows(gate.engine.encoder(gate.model), usable_rows(gate.artifact("labels"), *TEXT_ROLES))
    save_rows(pd.DataFrame({"unreadable": unreadable}), folder)
    return {"rows": len(unreadable), "unreadable": int(unreadable.sum())}


def open_embeddings(gate: GateInputs) -> Embeddings:
    snapshot = gate.artifact("labels")
    artifact = gate.artifact("label_embeddings")
    columns = [f"{role}_slot" for role in VECTOR_ROLES]
    given = has_vectors(snapshot)
    rows = usable_rows(snapshot, *columns) if given else load_rows(artifact)
    folder, normalize = (snapshot.folder, bool(gate.model.settings.normalize)) if given else (artifact.folder, False)
    sides = [
        Vectors.open([folder], artifact.meta["dimensions"], rows[column].to_numpy(), normalize)
        for column in columns
        if column in rows
    ]
    return Embeddings(sides, np.zeros(len(rows), dtype=bool) if given else rows["truncated"].to_numpy())


def pool_vectors(gate: GateInputs) -> Vectors:
    snapshot = gate.artifact("pool")
    artifact = gate.artifact("pool_embeddings")
    if has_vectors(snapshot):
        return gate.engine.items(snapshot).vectors(bool(gate.model.settings.normalize))
    if not snapshot.meta["rows"]:
        return gate.engine.items(snapshot).vectors()
    if old_pools.is_one_file(artifact):
        return Vectors.open([artifact.folder], artifact.meta["dimensions"], old_pools.vector_slots(artifact))
    return gate.engine.items(artifact).vectors()


def _embed(gate: GateInputs, snapshot: Artifact, prefix: str, folder: Path) -> Json:
    frame = usable_rows(snapshot, *TEXT_ROLES)
    roles = [role for role in TEXT_ROLES if role in frame]
    codes, distinct = pd.factorize(pd.concat([frame[role] for role in roles]))
    slots = np.empty(len(distinct), dtype=np.int64)
    truncated = np.empty(len(distinct), dtype=bool)
    written = 0
    with VectorWriter(folder) as writer:
        for positions, encoded in gate.engine.embed(gate.model, [prefix + text for text in distinct.tolist()]):
            writer.append(encoded.vectors)
            slots[positions] = written + np.arange(len(positions))
            truncated[positions] = encoded.truncated
            written += len(positions)
    codes = codes.reshape(len(roles), -1)
    rows = {f"{role.replace('text', 'vector')}_slot": slots[side] for role, side in zip(roles, codes, strict=True)}
    save_rows(pd.DataFrame({**rows, "truncated": truncated[codes].any(axis=0)}), folder)
    dimensions = gate.artifact("model").meta["dimensions"]
    return {"dimensions": dimensions, "texts": len(distinct), "truncated": int(truncated.sum())}
