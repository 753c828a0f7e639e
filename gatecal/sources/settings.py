"""Every kind of source that a `data` key can name."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, WrapValidator, model_validator

from gatecal.base.sections import one_of
from gatecal.sources.files import Files
from gatecal.sources.frame import Frame
from gatecal.sources.joins import joined_parts
from gatecal.sources.several import Several, names_of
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


def _one_or_several(value: Any, one: Callable[[Any], RowSource]) -> RowSource:
    """A list names several sources. So does a table that is not itself one, and its keys are their names."""
    if isinstance(value, Several):
        return value
    is_named = isinstance(value, dict) and not isinstance(value.get("source"), str)
    if not (is_named or isinstance(value, list | tuple)):
        return one(value)
    if not value:
        raise ValueError("it names no source. Add a file.")
    sources = list(map(one, value.values() if is_named else value))
    return Several(sources=dict(zip(value if is_named else names_of(sources), sources, strict=True)))


OneOrSeveral = Annotated[Source, WrapValidator(_one_or_several)]


class TableSettings(TableKeys):
    """A string in place of a source names files."""

    data: Source
    """A file, a folder, a glob, a URL or a live store."""
    join: dict[str, "str | TableSettings"] = {}
    """For a role whose column holds ids, the file with their texts."""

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
