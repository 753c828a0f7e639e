"""The source seam, and how a table is read. A kind of source is a subclass of `RowSource`, listed in settings.py."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import field_validator

from gatecal.base.digests import Json
from gatecal.base.roles import TEXT_ROLES, VECTOR_ROLES, field_role
from gatecal.base.sections import Column, Count, Section
from gatecal.base.versions import versioned
from gatecal.errors import InputError

CARRIED = "carried:"
TWIN = "\0"  # after a carried name, once for each earlier column of that name


class RawBatch(NamedTuple):
    rows: Any  # each row's number, as the user's editor shows it
    columns: dict[str, Any]  # an Arrow array for each role
    is_sheet: bool
    is_escaped: bool = False  # a sheet in a text format has an apostrophe before each formula
    is_typed: bool = True  # in delimited text every cell is a text
    schema: Any = None  # for rows that came as Arrow


class Part(NamedTuple):
    """This is a file, or whatever else a row can be traced back to."""

    name: str
    fingerprint: object  # cheap to get, and another whenever the rows may be others
    read: Callable[["TableSpec"], Iterator[RawBatch]]
    describe: Callable[[], Json] = dict  # what a record's lineage keeps about it


class RowSource(Section):
    """This is the value of a `data` key."""

    source: str

    is_live: ClassVar[bool] = False  # a database: it is written to all the time, and its parts are one table's pages
    has_transactions: ClassVar[bool] = False  # then one pass over its parts sees one moment

    @property
    def name(self) -> str:
        """Return what messages call it."""
        return self.source

    def parts(self, spec: "TableSpec") -> Iterable[Part]:
        """Return its parts as they are now. A database's part can be read until the next one is asked for."""
        raise NotImplementedError

    def files(self, base: Path) -> list[Path]:
        """Return its files on this machine, which no output may replace. `base` is the project's folder."""
        return []

    def own_frame(self) -> Any:
        """Return the DataFrame that the user has given, for rows that are in memory."""
        return None

    def looked_at(self, spec: "TableSpec") -> Json:
        """Return its parts' `fingerprints`, with notes for the next look."""
        return {"fingerprints": [part.fingerprint for part in self.parts(spec)]}

    def glanced_at(self, spec: "TableSpec", last: Json) -> Json | None:
        """Return the last look brought up to date, where that is possible without listing the parts."""
        return None

    def rows_to_list(self, spec: "TableSpec") -> int:
        """Return how many rows are transferred to list its parts."""
        return 0


class TableKeys(Section):
    """This is a `data` key with the keys beside it. `TableSettings` adds the sources, which import this module."""

    data: RowSource
    columns: dict[str, Column | list[Column]] = {}
    """Each role's name in the file, or its position from 1. By default a column is named after its role."""
    header: bool | None = None
    """Whether the first row has the names. By default it has, unless it is plainly data."""
    encoding: str | None = None
    """Such as `"cp1252"` or `"utf-16"`. It is UTF-8 by default, and is never guessed."""
    table: str | None = None
    """The key of a JSON object that holds the rows, or a workbook's sheet."""
    join: Json = {}  # For a role whose column holds ids, this names the table with their texts.

    @abstractmethod
    def parts(self, spec: "TableSpec") -> Iterable[Part]: ...

    @abstractmethod
    def joined_tables(self) -> Mapping[str, "TableKeys"]: ...

    @field_validator("columns")
    @classmethod
    def _only_texts_have_fields(cls, columns: Json) -> Json:
        for role, column in columns.items():
            if isinstance(column, list) and not (column and role in TEXT_ROLES):
                raise ValueError(f"'{role}' takes one column. Only a text can be joined from a list of columns.")
        return {
            role: column[0] if isinstance(column, list) and len(column) == 1 else column
            for role, column in columns.items()
        }


class Limits(Section):
    file_bytes: Count = 20 * 10**9
    """The bytes of one file, once it is unpacked."""
    rows: Count = 100_000_000
    """The rows of one table."""
    text_length: Count = 1_000_000
    """The characters of one text. A row may be 16 times as long."""

    @property
    def row_length(self) -> int:
        """Return the most characters of a row with all its cells."""
        return 16 * self.text_length + 2**20

    def exceeded(self, name: str, what: str) -> InputError:
        remedy = f"If that is intended, raise limits.{name} in [project] (--limits)."
        return InputError(f"{what} the limit of {getattr(self, name):,}. {remedy}")


@dataclass(frozen=True)
class TableSpec:
    base: Path
    source: TableKeys
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    secondary: bool = False  # traffic, an audit or rows to decide: not what a record is calibrated on
    sample: int | None = None  # keep at most so many of the rows that can be scored
    carry: bool = False  # also pass on the columns that have no role, each under CARRIED + its name
    verbatim: bool = False  # with `carry`, pass on those that have a role too, but for vectors, and trim no name
    may_be_empty: bool = False
    log: tuple[Part, ...] | None = None  # for files that may be growing, their parts as they stood

    @property
    def name(self) -> str:
        return self.source.data.name

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional + tuple(role for roles in self.fields.values() for role in roles)

    @property
    def fields(self) -> dict[str, list[str]]:
        """Return the roles of the fields, for each text that is joined from several columns."""
        lists = {role: column for role, column in self.source.columns.items() if isinstance(column, list)}
        known = (role for role in lists if role in self.required + self.optional)
        return {role: [field_role(role, i + 1) for i in range(len(lists[role]))] for role in known}

    @property
    def columns(self) -> dict[str, int | str]:
        """Return the one column that is named for each role."""
        named: dict[str, int | str] = {}
        for role, column in self.source.columns.items():
            named |= (
                dict(zip(self.fields.get(role, ()), column, strict=False))
                if isinstance(column, list)
                else {role: column}
            )
        return named

    def needs(self, columns: dict[str, int | str]) -> list[str]:
        """Return the roles that a file must have, if these columns are named."""
        split = {role: roles for role, roles in self.fields.items() if roles[0] in columns}
        wanted = [part for role in self.required for part in split.get(role, [role])]
        return [role for role in self.roles if role in wanted or (role in columns and not self.secondary)]

    @property
    def texts(self) -> list[str]:
        """Return the texts that a row cannot be scored without."""
        return [role for role in self.required if role in TEXT_ROLES]

    @property
    def is_live(self) -> bool:
        return self.source.data.is_live

    @property
    def has_vectors(self) -> bool:
        return bool(set(VECTOR_ROLES) & set(self.required))

    def parts(self) -> Iterable[Part]:
        return self.log or self.source.parts(self)

    def part_names(self) -> list[str]:
        """Return what a row's `file` number stands for."""
        return [self.name] if self.is_live else [part.name for part in self.parts()]

    def as_log(self) -> "TableSpec":
        """Return the table up to the last whole line that each of its files has now, whatever is appended meanwhile."""
        return self if self.is_live else replace(self, log=tuple(self.parts()))

    def files(self) -> list[Path]:
        return [path for spec in (self, *self.joined.values()) for path in spec.source.data.files(self.base)]

    @property
    def joined(self) -> dict[str, "TableSpec"]:
        tables = self.source.joined_tables()
        return {
            role: TableSpec(self.base, tables[role], ("id", "text"), limits=self.limits, secondary=True)
            for role in tables
        }

    def reading(self) -> list[object]:
        """Return all that decides what the source's rows read as."""
        stated = {"columns", "header", "encoding", *(key for key in ("table", "join") if getattr(self.source, key))}
        how = versioned("snapshot", self.source.model_dump(include=stated))
        return [how, self.roles, self.positive, self.negative, self.limits.model_dump(), self.secondary, self.sample]

    def identity(self) -> list[object]:
        return [self.reading(), self.source.data.model_dump()]

    def signature(self) -> list[object]:
        """Return a value that changes whenever reading the table again could give other rows."""
        return [*self.identity(), [part.fingerprint for part in self.parts()]]
