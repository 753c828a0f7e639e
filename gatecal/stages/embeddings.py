"""A snapshot's vectors under one model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.base.versions import versioned
from gatecal.encoders.model import EmbeddingModel
from gatecal.search.vectors import Vectors, VectorWriter
from gatecal.sources.read import is_blank
from gatecal.sources.spec import TEXT_ROLES, VECTOR_ROLES
from gatecal.stages.engine import Engine
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.store.artifacts import Artifact


class Embeddings(NamedTuple):
    sides: list[Vectors]  # one, or two for pairs
    truncated: Mask


def is_blank_row(snapshot: Artifact, frame: Any) -> Mask:
    """Which rows lack a text to embed. Beside given vectors, a text is optional."""
    embedded = not set(VECTOR_ROLES) & set(snapshot.meta["roles"])
    return is_blank(frame, [role for role in TEXT_ROLES if role in frame and embedded])


def usable_rows(snapshot: Artifact, *columns: str) -> Any:
    """The rows that are scored: those with a known label and their texts. The index is the position in the snapshot."""
    frame = load_rows(snapshot, *columns, "label") if columns else load_rows(snapshot)
    return frame[(frame["label"] >= 0) & ~is_blank_row(snapshot, frame)] if "label" in frame else frame


def build_embeddings(engine: Engine, snapshot: Artifact, space: EmbeddingModel, documents: bool = False) -> Artifact:
    prefix = space.model.document_prefix if documents else space.model.query_prefix

    def make(folder: Path) -> Json:
        if space.model.backend == "vectors":  # they stay in the snapshot
            return {"dimensions": snapshot.meta["dimensions"], "texts": 0, "truncated": 0}
        frame = usable_rows(snapshot, *TEXT_ROLES)
        roles = [role for role in TEXT_ROLES if role in frame]
        codes, distinct = pd.factorize(pd.concat([frame[role] for role in roles]))
        slots, truncated, written = np.empty(len(distinct), dtype=np.int64), np.empty(len(distinct), dtype=bool), 0
        with VectorWriter(folder) as writer:
            for positions, encoded in engine.embed(space, (prefix + distinct).tolist()):
                writer.append(encoded.vectors)
                slots[positions], truncated[positions] = written + np.arange(len(positions)), encoded.truncated
                written += len(positions)
        codes = codes.reshape(len(roles), -1)
        rows = {f"{role.replace('text', 'vector')}_slot": slots[side] for role, side in zip(roles, codes, strict=True)}
        save_rows(pd.DataFrame({**rows, "truncated": truncated[codes].any(axis=0)}), folder)
        return {"dimensions": model.meta["dimensions"], "texts": len(distinct), "truncated": int(truncated.sum())}

    model = engine.model(space)
    return engine.store.derive(
        "embeddings", {"snapshot": snapshot, "model": model}, versioned("embeddings", {"prefix": prefix}), make
    )


def build_readability(engine: Engine, snapshot: Artifact, space: EmbeddingModel) -> Artifact:
    """Which rows have a text that the model's vocabulary cannot spell."""

    def make(folder: Path) -> Json:
        unreadable = engine.unreadable(space, usable_rows(snapshot, *TEXT_ROLES).filter(TEXT_ROLES))
        save_rows(pd.DataFrame({"unreadable": unreadable}), folder)
        return {"rows": len(unreadable), "unreadable": int(unreadable.sum())}

    inputs = {"snapshot": snapshot, "model": engine.model(space)}
    return engine.store.derive("readability", inputs, versioned("readability", {}), make)


def open_embeddings(engine: Engine, snapshot: Artifact, space: EmbeddingModel, documents: bool = False) -> Embeddings:
    artifact, given = build_embeddings(engine, snapshot, space, documents), space.model.backend == "vectors"
    columns = [f"{role}_slot" for role in VECTOR_ROLES]
    rows = usable_rows(snapshot, *columns) if given else load_rows(artifact)
    folder, normalize = (snapshot.folder, bool(space.model.normalize)) if given else (artifact.folder, False)
    sides = [
        Vectors.open(folder, artifact.meta["dimensions"], rows[column].to_numpy(), normalize)
        for column in columns
        if column in rows
    ]
    return Embeddings(sides, np.zeros(len(rows), dtype=bool) if given else rows["truncated"].to_numpy())
