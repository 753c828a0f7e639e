"""A queue's files. Each row has a place, and the places give the order in which rows are read."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gatecal.labels.populations.log_rows import LogRows
from gatecal.labels.queues import PICKED


def as_table(rows: LogRows) -> Any:
    table = pa.Table.from_pandas(rows.frame, preserve_index=False)
    for role, matrix in rows.matrices.items():
        table = table.append_column(role, pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]))
    return table


def placed(table: Any, part: int, pilot_size: int = 0) -> Any:
    """Return the rows with their places in this part of a queue. The first ones are the pilot sample."""
    return _with_places(table, [f"{0 if i < pilot_size else part:04}-{i:08}" for i in range(len(table))])


def picked(table: Any, part: int) -> Any:
    """Return the rows with places at which they can only train."""
    return _with_places(table, [f"{PICKED}{part:03}-{i:08}" for i in range(len(table))])


def as_part(*tables: Any) -> bytes:
    pq.write_table(stacked(tables), content := io.BytesIO())
    return content.getvalue()


def read_parts(parts: Sequence[Path]) -> Any:
    """Return a queue's rows in their order."""
    return stacked([pq.read_table(part, partitioning=None) for part in parts]).sort_by("place")


def stacked(tables: Sequence[Any]) -> Any:
    return pa.concat_tables([table.replace_schema_metadata() for table in tables], promote_options="permissive")


def _with_places(table: Any, places: list[str]) -> Any:
    table = table.select([name for name in table.column_names if name != "place"])
    return table.append_column("place", pa.array(places, pa.large_string()))
