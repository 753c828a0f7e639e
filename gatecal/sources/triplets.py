"""Rows of an anchor, a positive and a negative. Each stands for two labelled pairs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gatecal.base.roles import TRIPLET_ROLES
from gatecal.errors import InputError
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.spec import Part, RawBatch, TableSpec

_ANCHORS = ("anchor", "query", "question", "sentence")


def pairs_or_triplets(part: Part, spec: TableSpec) -> Iterator[RawBatch]:
    """A file is read as triplets if `columns` names those, or if it has their columns and none of a pair."""
    columns = spec.source.columns
    if set(columns) & set(TRIPLET_ROLES):
        yield from _as_pairs(part, spec, columns)
        return
    try:
        yield from part.read(spec)
    except InputError as error:
        for anchor in _ANCHORS if lacks_columns(error) and not set(columns) & set(spec.required) else ():
            try:
                yield from _as_pairs(part, spec, {**columns, "anchor": anchor})
                return
            except InputError as other:
                if not lacks_columns(other):
                    raise
        raise


def _as_pairs(part: Part, spec: TableSpec, columns: object) -> Iterator[RawBatch]:
    source = spec.source.model_copy(update={"columns": columns})
    for batch in part.read(replace(spec, source=source, required=TRIPLET_ROLES)):
        shared = {role: column for role, column in batch.columns.items() if role not in TRIPLET_ROLES}
        for role, label in (("positive", (spec.positive or ("1",))[0]), ("negative", (spec.negative or ("0",))[0])):
            pairs = {"text_a": batch.columns["anchor"], "text_b": batch.columns[role]}
            yield batch._replace(columns={**shared, **pairs, "label": pa.array(np.full(len(batch.rows), label))})
