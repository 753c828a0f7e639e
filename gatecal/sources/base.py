"""The source seam. A kind of source is a subclass of `RowSource`, listed in spec.py."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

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
    path: Path | None = None


class RowSource(Section):
    """The value of a `data` key."""

    source: str

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.source

    def parts(self, base: Path) -> list[Part]:
        """Its parts as they are now. `base` is the project's folder."""
        raise NotImplementedError
