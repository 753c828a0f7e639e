"""The source seam. A kind of source is a subclass of `RowSource`, listed in spec.py."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.sections import Section

if TYPE_CHECKING:
    from gatecal.sources.spec import TableSpec


class RawBatch(NamedTuple):
    rows: Any  # each row's number, as the user's editor shows it
    columns: dict[str, Any]  # an Arrow array for each role
    is_sheet: bool
    is_escaped: bool = False  # a sheet in a text format has an apostrophe before each formula


class Part(NamedTuple):
    """A file, or whatever else a row can be traced back to."""

    name: str
    fingerprint: object  # cheap to get, and another whenever the rows may be others
    read: Callable[["TableSpec"], Iterator[RawBatch]]
    describe: Callable[[], Json] = dict  # what a record's lineage keeps about it


class RowSource(Section):
    """The value of a `data` key."""

    source: str

    is_live: ClassVar[bool] = False  # a database: it is written to all the time, and its parts are one table's pages
    has_transactions: ClassVar[bool] = False  # then one pass over its parts sees one moment

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.source

    def parts(self, spec: "TableSpec") -> Iterable[Part]:
        """Its parts as they are now. A database's part can be read until the next one is asked for."""
        raise NotImplementedError

    def files(self, base: Path) -> list[Path]:
        """Its files on this machine, which no output may replace. `base` is the project's folder."""
        return []

    def looked_at(self, spec: "TableSpec", last: Json | None) -> Json:
        """Its parts' `fingerprints`, with notes for the next look. Given the last look, it may answer more cheaply."""
        return {"fingerprints": [part.fingerprint for part in self.parts(spec)]}
