"""A snapshot's vectors under one model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.arrays import Mask
from gatecal.digests import Json
from gatecal.encoders.space import Space
from gatecal.pool.vectors import Vectors, VectorWriter
from gatecal.stages.engine import Engine
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.store.artifacts import Artifact
from gatecal.tables.spec import TEXT_ROLES, VECTOR_ROLES


class Embeddings(NamedTuple):
    sides: list[Vectors]  # one, or two for pairs
    truncated: Mask


def usable_rows(snapshot: Artifact, *columns: str) -> Any:
    """The rows that are scored: all but those with another label. The index is the position in the snapshot."""
    frame = load_rows(snapshot, *columns, "label") if columns else load_rows(snapshot)
    return frame[frame["label"] >= 0] if "label" in frame else frame


def build_embeddings(engine: Engine, snapshot: Artifact, space: Space, documents: bool = False) -> Artifact:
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
    return engine.store.derive("embeddings", {"snapshot": snapshot, "model": model}, {"prefix": prefix}, make)


def open_embeddings(engine: Engine, snapshot: Artifact, space: Space, documents: bool = False) -> Embeddings:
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
