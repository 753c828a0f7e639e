"""Rows that are in memory already, as an Arrow table."""

import uuid
from collections.abc import Iterator
from typing import Any

from pydantic import Field, field_validator

from gatecal.sources.spec import Part, RawBatch, RowSource, TableSpec


class Frame(RowSource):
    source: str = "frame"
    table: Any = Field(exclude=True)
    token: str = Field(default_factory=lambda: uuid.uuid4().hex)  # an Arrow table never changes
    frame: Any = Field(default=None, exclude=True)  # the DataFrame that the table was made from, with its own types

    @field_validator("table")
    @classmethod
    def _is_arrow(cls, table: Any) -> Any:
        if not hasattr(table, "to_batches"):
            raise ValueError("a frame can only be passed from Python.")
        return table

    def own_frame(self) -> Any:
        return self.table.to_pandas() if self.frame is None else self.frame

    def parts(self, spec: TableSpec) -> list[Part]:
        def read(spec: TableSpec) -> Iterator[RawBatch]:
            from gatecal.sources.columns.batches import arrow_batches

            return arrow_batches(self.table.column_names, lambda size, _: self.table.to_batches(size), spec)

        return [Part(self.name, self.token, read)]
