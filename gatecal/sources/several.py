"""Several sources as one table. Each row has its `source`, and its id begins with that, as in "crm.csv:17"."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from gatecal.base.texts import plain
from gatecal.errors import InputError
from gatecal.sources.files import Files
from gatecal.sources.spec import CARRIED, Part, RawBatch, RowSource, TableSpec

SOURCE = "source"
BEFORE_THE_ID = ":"

_MOST_LISTED = 12


class Several(RowSource):
    """A column that one of them lacks is empty there."""

    source: str = "several"
    sources: dict[str, Any]  # a RowSource under each name

    @property
    def name(self) -> str:
        return ", ".join(self.sources)

    @property
    def is_live(self) -> bool:  # type: ignore[override]
        return any(one.is_live for one in self.sources.values())

    def files(self, base: Path) -> list[Path]:
        return [path for one in self.sources.values() for path in one.files(base)]

    def rows_to_list(self, spec: TableSpec) -> int:
        return sum(own.source.data.rows_to_list(own) for own in self._specs(spec).values())

    def parts(self, spec: TableSpec) -> Iterator[Part]:
        renamings = cache(partial(self._renamings, spec))

        def read(name: str, part: Part, spec: TableSpec) -> Iterator[RawBatch]:
            names = renamings()
            for batch in part.read(self._specs(spec)[name]):
                yield _as_part_of_all(batch, name, names, spec)

        for name, own in self._specs(spec).items():
            for part in own.parts():
                title = part.name if isinstance(own.source.data, Files) else f"{name} ({part.name})"
                yield part._replace(name=title, read=partial(read, name, part))

    def _specs(self, spec: TableSpec) -> dict[str, TableSpec]:
        """A secondary table may lack the columns that are named."""
        whole = replace(spec, secondary=True, carry=True, verbatim=True)
        return {
            name: replace(whole, source=spec.source.model_copy(update={"data": one}))
            for name, one in self.sources.items()
        }

    def _renamings(self, spec: TableSpec) -> dict[str, dict[str, str]]:
        """Return the whole table's name for each column of each source. Refuse a name that none of them has."""
        headers = {name: _header(own) for name, own in self._specs(spec).items()}
        seen = {name: _own_names(header or []) for name, header in headers.items()}
        if None not in headers.values():
            found = {role for header in headers.values() for role in header or ()}
            for column in (column for role, column in spec.columns.items() if role not in found):
                has = "; ".join(f"{name} has {_listed(columns)}" for name, columns in seen.items())
                raise InputError(f"no source has a column {column!r}: {has}. Mend the name in `fields` or `columns`.")
        return dict(zip(seen, common_names(seen.values()), strict=True))


def names_of(sources: Sequence[RowSource]) -> list[str]:
    """A file goes by its own name, so that it keeps its labels in another folder. Any other source gets a number."""
    paths = [one.name if isinstance(one, Files) else f"table{number}" for number, one in enumerate(sources, 1)]
    short = Counter(PurePath(path).name for path in paths)
    names = [name if short[name := PurePath(path).name] == 1 and "*" not in name else path for path in paths]
    for name in (name for name, times in Counter(names).items() if times > 1):
        raise ValueError(f"{name} is listed twice. Remove one.")
    return names


def common_names(headers: Iterable[Iterable[Any]]) -> list[dict[Any, Any]]:
    """Return a renaming for each header. Names that differ in case or spacing become the one that came first."""
    first: dict[str, Any] = {}
    renamings = []
    for header in map(list, headers):
        renaming: dict[Any, Any] = {}
        for name in header:
            common = first.setdefault(plain(name), name)
            renaming[name] = name if common in header or common in renaming.values() else common
        renamings.append(renaming)
    return renamings


def _header(spec: TableSpec) -> list[str] | None:
    """Return the roles and the carried columns of a source's first rows. An error waits until the source is read."""
    with suppress(InputError):
        return next((list(batch.columns) for part in spec.parts() for batch in part.read(spec)), [])
    return None


def _own_names(roles: Iterable[str]) -> list[str]:
    return [role.removeprefix(CARRIED) for role in roles if role.startswith(CARRIED)]


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, islice(names, _MOST_LISTED)))


def _as_part_of_all(batch: RawBatch, name: str, renamings: dict[str, dict[str, str]], spec: TableSpec) -> RawBatch:
    import pyarrow as pa

    from gatecal.sources.columns.cells import texts

    fields = {role: column for role, column in spec.columns.items() if role != "id"}
    if fields and not fields.keys() & batch.columns.keys():
        raise InputError(
            f"it has none of the fields {_listed(fields.values())}, but {_listed(_own_names(batch.columns))}. "
            "Give its columns the names that the other sources have."
        )
    count = len(batch.rows)
    nothing = pa.nulls(count)
    columns = {role: batch.columns.get(role, nothing) for role in ("id", *spec.columns)}
    ids = texts(columns["id"], batch.rows, spec).to_pylist()
    columns["id"] = pa.array([one and f"{name}{BEFORE_THE_ID}{one}" for one in ids], pa.large_string())
    columns[SOURCE] = pa.repeat(name, count)
    if spec.carry:
        columns |= {CARRIED + common: nothing for renaming in renamings.values() for common in renaming.values()}
        for own in _own_names(batch.columns):
            columns[CARRIED + renamings[name].get(own, own)] = batch.columns[CARRIED + own]
    return batch._replace(columns=columns, schema=None)
