"""The pools of store format 1, which has no segments. All rows of a pool, or of its embeddings, lie in one file."""

from typing import Any

import pyarrow.parquet as pq

from gatecal.base.arrays import Ints
from gatecal.store.artifacts import Artifact

_FILE = "rows.parquet"


def is_one_file(artifact: Artifact) -> bool:
    return _FILE in artifact.manifest["files"]


def column(artifact: Artifact, name: str) -> Any:
    return pq.read_table(artifact.folder / _FILE, columns=[name])[name]


def vector_slots(artifact: Artifact) -> Ints:
    """Return where each row's vector lies in the artifact's file of vectors."""
    slots: Ints = column(artifact, "vector_slot").to_numpy()
    return slots
