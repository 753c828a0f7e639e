"""Every kind of source that a `data` key can name."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from gatecal.base.sections import one_of
from gatecal.sources.files import Files
from gatecal.sources.frame import Frame
from gatecal.sources.joins import joined_parts
from gatecal.sources.spec import Part, RowSource, TableKeys, TableSpec
from gatecal.sources.stores.chroma import Chroma
from gatecal.sources.stores.qdrant import Qdrant
from gatecal.sources.stores.sql import Sql

SOURCES: list[type[RowSource]] = [Files, Frame, Sql, Qdrant, Chroma]

Source = Annotated[
    RowSource,
    one_of(SOURCES, "source"),
    BeforeValidator(lambda value: {"source": "files", "path": value} if isinstance(value, str) else value),
]


class TableSettings(TableKeys):
    """A string in place of a source names files."""

    data: Source
    join: dict[str, "str | TableSettings"] = {}

    @model_validator(mode="before")
    @classmethod
    def _a_bare_source_is_its_data(cls, values: Any) -> Any:
        """This lets `traffic` and `audit` take a database as `data` does."""
        if not (cls is TableSettings and isinstance(values, dict) and "source" in values):
            return values
        own = {key: value for key, value in values.items() if key in cls.model_fields and key != "table"}
        return {**own, "data": {key: value for key, value in values.items() if key not in own}}

    def parts(self, spec: TableSpec) -> Iterable[Part]:
        return joined_parts(spec) if self.join else self.data.parts(spec)

    def joined_tables(self) -> dict[str, "TableSettings"]:
        return {
            role: TableSettings.model_validate({"data": one}) if isinstance(one, str) else one
            for role, one in self.join.items()
        }


def spec_of_files(path: str, *required: str, base: Path = Path()) -> TableSpec:
    return TableSpec(base, TableSettings.model_validate({"data": path}), required)
