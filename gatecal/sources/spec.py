"""Where a table's rows are, how to read them, and which roles their columns play."""

from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

from pydantic import BeforeValidator

from gatecal.base.roles import TEXT_ROLES
from gatecal.base.sections import Column, Count, Section, one_of
from gatecal.base.versions import versioned
from gatecal.errors import InputError
from gatecal.sources.base import Part, RowSource

_REGISTERED = [
    "gatecal.sources.files:Files",
    "gatecal.sources.frame:Frame",
]
SOURCES: list[type[RowSource]] = list(map(resolve_name, _REGISTERED))
CARRIED = "carried:"


class TableSettings(Section):
    """A `data` key with the keys beside it. A string names files."""

    data: Annotated[
        RowSource,
        one_of(SOURCES, "source"),
        BeforeValidator(lambda value: {"source": "files", "path": value} if isinstance(value, str) else value),
    ]
    columns: dict[str, Column] = {}
    header: bool | None = None  # by default there is one, unless the first row is plainly data
    encoding: str | None = None


class Limits(Section):
    file_bytes: Count = 20 * 10**9
    rows: Count = 100_000_000
    text_length: Count = 1_000_000

    def exceeded(self, name: str, what: str) -> InputError:
        remedy = f"If that is intended, raise limits.{name} in [project] (--limits)."
        return InputError(f"{what} the limit of {getattr(self, name):,}. {remedy}")


@dataclass(frozen=True)
class TableSpec:
    base: Path
    source: TableSettings
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    secondary: bool = False  # traffic, an audit or rows to decide: not what a record is calibrated on
    sample: int | None = None  # keep at most so many of the rows that can be scored
    carry: bool = False  # also pass on the columns that have no role, each under CARRIED + its name

    @property
    def name(self) -> str:
        return self.source.data.name

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def texts(self) -> list[str]:
        """The texts that a row cannot be scored without."""
        return [role for role in self.required if role in TEXT_ROLES]

    @classmethod
    def of_files(cls, path: str, *required: str, base: Path = Path(), limits: Limits | None = None) -> "TableSpec":
        return cls(base, TableSettings.model_validate({"data": path}), required, limits=limits or Limits())

    def parts(self) -> list[Part]:
        return self.source.data.parts(self.base)

    def files(self) -> list[Path]:
        return [part.path for part in self.parts() if part.path]

    def reading(self) -> list[object]:
        """All that decides what the source's rows read as."""
        how = versioned("snapshot", self.source.model_dump(include={"columns", "header", "encoding"}))
        return [how, self.roles, self.positive, self.negative, self.limits.model_dump(), self.secondary, self.sample]

    def signature(self) -> list[object]:
        """Changes whenever reading the table again could give other rows."""
        return [self.reading(), self.source.data.model_dump(), [part.fingerprint for part in self.parts()]]
