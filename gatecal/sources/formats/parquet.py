"""Rows of a Parquet file. Only the columns that are used are read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gatecal.sources.columns import batches
from gatecal.sources.formats.opening import opened
from gatecal.sources.spec import RawBatch, TableSpec

_DELTA_ROWS_AT_ONCE = 64


def read(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    with opened(path) if path.suffix.lower() == ".gz" else pa.OSFile(str(path)) as stream:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        if file.metadata.num_rows > spec.limits.rows:
            raise spec.limits.exceeded("rows", "the rows pass")

        def wanted_batches(size: int, wanted: list[str]) -> Iterator[Any]:
            longest = _longest_text(stream, file, wanted, spec)
            size = max(min(size, batches.BATCH_BYTES // longest), 1)
            yield from file.iter_batches(size, None, wanted, use_threads=False)

        yield from batches.arrow_batches(file.schema_arrow.names, wanted_batches, spec)


def _longest_text(stream: Any, file: Any, wanted: list[str], spec: TableSpec) -> int:
    """A file holds a repeated value once. So the size of these columns is counted before any is unpacked."""
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    total = 0
    longest = 1
    for number, leaf in enumerate(file.schema):
        chunks = [group.column(number) for group in groups]
        if leaf.path not in wanted and leaf.path.partition(".")[0] not in wanted:
            continue
        if leaf.physical_type != "BYTE_ARRAY":
            batches.check_size(total := total + sum(chunk.num_values for chunk in chunks) * (leaf.length or 4), spec)
            continue
        batches.check_size(total + sum(chunk.total_uncompressed_size for chunk in chunks), spec)
        is_delta = any("DELTA" in encoding for chunk in chunks for encoding in chunk.encodings)
        packed = pq.ParquetFile(
            stream,
            metadata=file.metadata,
            read_dictionary=[] if is_delta else [leaf.path],
            buffer_size=2**20,
            pre_buffer=False,
        )
        for group in range(len(groups)):
            for batch in packed.reader.iter_batches(
                _DELTA_ROWS_AT_ONCE if is_delta else 2**16, [group], [number], False
            ):
                lengths = _lengths(batch.column(0))
                total = total + (pc.sum(lengths).as_py() or 0)
                longest = max(longest, pc.max(lengths).as_py() or 0)
                batches.check_size(total, spec)
    return longest


def _lengths(column: Any) -> Any:
    """Return the length of each text in a column that has one leaf."""
    if pa.types.is_dictionary(column.type):
        return _lengths(column.dictionary).take(column.indices)
    if pa.types.is_struct(column.type):
        return _lengths(column.field(0))
    if pa.types.is_nested(column.type):
        return _lengths(column.values)
    try:
        return pc.binary_length(pc.cast(getattr(column, "storage", column), pa.large_binary()))
    except batches.ARROW_REFUSALS:  # a decimal
        return pa.array([0], pa.int64())
