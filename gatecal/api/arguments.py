"""Rows and models as callers pass them, turned into the tables of a project file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.roles import RELEVANT
from gatecal.base.texts import plain
from gatecal.encoders.function.naming import name_of
from gatecal.errors import InputError
from gatecal.sources.formats.suffixes import SUFFIXES, format_of


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_in_memory(data: object) -> bool:
    """Return False for a path, and for the keys of a database."""
    return not (is_path(data) or (isinstance(data, Mapping) and isinstance(data.get("source"), str)))


def as_source(data: Any) -> str | Json:
    """Return a `data` key for a path, a database, a frame, an Arrow table, a dict of columns, or a list."""
    if is_in_memory(data):
        import pandas as pd

        own = data.copy(deep=False) if isinstance(data, pd.DataFrame) else None
        return {"source": "frame", "table": as_arrow(data), "frame": own}
    return os.fspath(data) if is_path(data) else dict(data)


def as_sources(data: Any) -> str | Json | list[str | Json]:
    """Return a `rows` key. A list or a dict of tables is several sources; one of rows, cells or columns is one."""
    if isinstance(data, list | tuple) and any(map(_is_a_table, data)):
        return list(map(as_source, data))
    if (
        isinstance(data, Mapping)
        and is_in_memory(data)
        and any(is_path(one) or _is_a_table(one) for one in data.values())
    ):
        return {str(name): as_source(one) for name, one in data.items()}
    return as_source(data)


def _is_a_table(data: object) -> bool:
    if isinstance(data, str):
        return format_of(Path(data)) in SUFFIXES
    if isinstance(data, Mapping):  # A row may have a column called `source` too.
        return data.get("source") in ("sql", "qdrant", "chroma") and bool({"url", "path"} & set(data))
    return isinstance(data, os.PathLike) or hasattr(data, "columns")


def as_arrow(data: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    if isinstance(data, pd.Series | list | tuple) or getattr(data, "ndim", None) == 1:
        rows = list(data)
        data = pd.DataFrame(rows) if rows and isinstance(rows[0], Mapping) else {"text": rows}
    if isinstance(data, pd.DataFrame | Mapping):
        names = [str(name) for name in data]
        columns = [_column(str(name), values) for name, values in data.items()]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"The columns differ in length: {dict(zip(names, map(len, columns), strict=True))}.")
        return pa.table(columns, names=names)
    data = data.collect() if hasattr(data, "collect_schema") and hasattr(data, "collect") else data  # a lazy frame
    if hasattr(data, "to_arrow"):
        return data.to_arrow()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise InputError(
        f"A {type(data).__name__} holds no rows. Give a path, a DataFrame, an Arrow table or a dict of columns."
    )


def as_model(model: Any) -> Json:
    """Return a [models] table for a hub id, a folder, a dict of its keys, or the user's own function or model."""
    if model is None or isinstance(model, Mapping):
        return dict(model or {})
    return (
        {"name": os.fspath(model)}
        if is_path(model)
        else {"backend": "function", "name": name_of(model), "function": model}
    )


def _column(name: str, values: Any) -> Any:
    import numpy as np
    import pyarrow as pa

    from gatecal.sources.columns.batches import as_ids

    if getattr(values, "ndim", 1) == 2:
        return pa.FixedSizeListArray.from_arrays(np.ravel(values), values.shape[1])
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"The column '{name}' must be a list or an array, not a {type(values).__name__}.")
    try:
        return values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):  # cells of mixed types
        cells = [None if cell is None or (cell != cell) is True else cell for cell in values]
        if plain(name) == RELEVANT:
            return pa.array(list(map(as_ids, cells)))
        if any(isinstance(cell, list | dict | tuple | np.ndarray) for cell in cells):  # as a role, that asks for a path
            return pa.array([{"mixed cells": True}] * len(cells))
        return pa.array([None if cell is None else str(cell) for cell in cells])
