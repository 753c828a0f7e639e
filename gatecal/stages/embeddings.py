"""A snapshot's vectors under one model, and which of its texts that model cannot read."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.base.roles import TEXT_ROLES, VECTOR_ROLES
from gatecal.scoring.texts import unreadable_rows
from gatecal.search.vectors import Vectors, VectorWriter
from gatecal.sources.read import is_blank
from gatecal.stages.inputs import GateInputs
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


def embed_labels(gate: GateInputs, folder: Path) -> Json:
    return _embed(gate, gate.artifact("labels"), gate.model.settings.prefix(), folder)


def embed_pool(gate: GateInputs, folder: Path) -> Json:
    return _embed(gate, gate.artifact("pool"), gate.model.settings.prefix(documents=True), folder)


def find_unreadable(gate: GateInputs, folder: Path) -> Json:
    unreadable = unreadable_rows(gate.engine.encoder(gate.model), usable_rows(gate.artifact("labels"), *TEXT_ROLES))
    save_rows(pd.DataFrame({"unreadable": unreadable}), folder)
    return {"rows": len(unreadable), "unreadable": int(unreadable.sum())}


def open_embeddings(gate: GateInputs, of_pool: bool = False) -> Embeddings:
    snapshot, artifact = map(gate.artifact, ("pool", "pool_embeddings") if of_pool else ("labels", "label_embeddings"))
    columns, given = [f"{role}_slot" for role in VECTOR_ROLES], not gate.model.settings.embeds_texts
    rows = usable_rows(snapshot, *columns) if given else load_rows(artifact)
    folder, normalize = (snapshot.folder, bool(gate.model.settings.normalize)) if given else (artifact.folder, False)
    sides = [
        Vectors.open(folder, artifact.meta["dimensions"], rows[column].to_numpy(), normalize)
        for column in columns
        if column in rows
    ]
    return Embeddings(sides, np.zeros(len(rows), dtype=bool) if given else rows["truncated"].to_numpy())


def _embed(gate: GateInputs, snapshot: Artifact, prefix: str, folder: Path) -> Json:
    if not gate.model.settings.embeds_texts:  # given vectors stay in the snapshot
        return {"dimensions": snapshot.meta["dimensions"], "texts": 0, "truncated": 0}
    frame = usable_rows(snapshot, *TEXT_ROLES)
    roles = [role for role in TEXT_ROLES if role in frame]
    codes, distinct = pd.factorize(pd.concat([frame[role] for role in roles]))
    slots, truncated, written = np.empty(len(distinct), dtype=np.int64), np.empty(len(distinct), dtype=bool), 0
    with VectorWriter(folder) as writer:
        for positions, encoded in gate.engine.embed(gate.model, (prefix + distinct).tolist()):
            writer.append(encoded.vectors)
            slots[positions], truncated[positions] = written + np.arange(len(positions)), encoded.truncated
            written += len(positions)
    codes = codes.reshape(len(roles), -1)
    rows = {f"{role.replace('text', 'vector')}_slot": slots[side] for role, side in zip(roles, codes, strict=True)}
    save_rows(pd.DataFrame({**rows, "truncated": truncated[codes].any(axis=0)}), folder)
    dimensions = gate.artifact("model").meta["dimensions"]
    return {"dimensions": dimensions, "texts": len(distinct), "truncated": int(truncated.sum())}
