"""What all live stores share: secrets in their settings, cheap looks for sensors, and their own index."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.base.environment import expanded, hidden
from gatecal.base.roles import SHEET_MARK, joined
from gatecal.base.texts import as_text, clean
from gatecal.errors import GatecalError, InputError, SourceError
from gatecal.sources.columns import header
from gatecal.sources.columns.paths import picker
from gatecal.sources.spec import RawBatch, RowSource, TableSpec

if TYPE_CHECKING:
    from gatecal.base.arrays import Floats

PAGE_ROWS = 2000
SECONDS_TO_ANSWER = 10
LOOKS_BETWEEN_LISTINGS = 10

_PROBES = 4
_PROBE_DEPTH = 10


class StoreIndex(NamedTuple):
    """This is a store's own search. A hit has a cell for each wanted role, and a `score` in the metric's units."""

    settings: str  # all that shapes its answers, besides the rows
    dimensions: int
    search: Callable[["Floats", int, Sequence[str]], list[list[Json]]]
    columns: Mapping[str, str] = {}  # for each role that it has
    answers: str = ""  # a digest of what a few fixed searches find, which a rebuilt index alters


class Survey(NamedTuple):
    """This is what a first look at a table shows."""

    rows: list[Json]  # a few, without their vectors
    vectors: dict[str, list[Any]]  # for each vector column, those rows' vectors
    key: str | None
    metric: str | None
    collections: Sequence[str] = ()  # where one table holds several


class _NamedError(SourceError):
    """Its message names the store already."""


class UnreadableError(_NamedError):
    """The store or the way to it has failed, and none of gatecal's own checks."""


class Database(RowSource):
    url: str | None = None
    filter: Json = {}

    is_live: ClassVar[bool] = True

    def outline(self, spec: TableSpec) -> object:
        """Return a cheap answer that most changes alter. It is None where listing the parts is cheap itself."""
        return None

    def still_holds(self, spec: TableSpec, fingerprints: list[Any], turn: int) -> bool:
        """Look for what the outline misses, a little on each turn."""
        return turn < LOOKS_BETWEEN_LISTINGS

    def index(self, spec: TableSpec, metric: str, search: dict[str, str]) -> StoreIndex:
        raise NotImplementedError

    def tables(self, base: Path) -> list[str]:
        """Return the tables or collections at its address."""
        raise NotImplementedError

    def survey(self, base: Path) -> Survey:
        raise NotImplementedError

    def looked_at(self, spec: TableSpec) -> Json:
        outline = self._outline_digest(spec)
        return {**super().looked_at(spec), "listed": outline, "seen": outline, "turn": 0, "waited": 0}

    def glanced_at(self, spec: TableSpec, last: Json) -> Json | None:
        if not (outline := self._outline_digest(spec)):
            return None
        turn = last["turn"] + 1
        if outline == last["listed"] and self.still_holds(spec, last["fingerprints"], turn):
            return {**last, "seen": outline, "turn": turn, "waited": 0}
        # Listing a large collection is costly, so a burst of writes is given time to end.
        if outline not in (last["listed"], last["seen"]) and last["waited"] < LOOKS_BETWEEN_LISTINGS:
            return {**last, "seen": outline, "waited": last["waited"] + 1}
        return None

    def _outline_digest(self, spec: TableSpec) -> str | None:
        outline = self.outline(spec)
        return None if outline is None else digest(outline, self.location(spec.base))

    def addresses(self) -> list[str | None]:
        """Return the settings that may hold secrets."""
        return [self.url]

    def describe(self) -> Json:
        """Return its address as the project file writes it, without any key."""
        return {"database": hidden(next(filter(None, self.addresses()), self.source), *self.addresses())}

    def location(self, base: Path) -> str:
        return digest([expanded(setting) for setting in self.addresses() if setting])

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except _NamedError:
            raise
        except GatecalError as error:
            raise _NamedError(f"{self.name}: {error}", error.checks) from None
        except Exception as error:  # each client has errors of its own, and Chroma raises a bare Exception
            lines = str(getattr(error, "orig", None) or error).strip().splitlines() or [type(error).__name__]
            cause = hidden(" ".join(line.strip() for line in lines[:2]), *self.addresses())[:300].rstrip(".")
            remedy = "Check that the store is up, and the settings in `data`."
            if "conflict with recovery" in cause:
                remedy = "Turn on hot_standby_feedback on this replica, or name the primary."
            raise UnreadableError(f"{self.name}: it cannot be read: {cause}. {remedy}") from None


def columns_of(names: Sequence[str], spec: TableSpec) -> dict[str, str]:
    """Return the name of each role's column."""
    layout = header.named_layout(names, spec)
    return {role: names[i] for role, i in layout.positions.items()}


def as_batch(numbers: Sequence[int], cells: Json, columns: dict[str, str], spec: TableSpec) -> RawBatch:
    from gatecal.sources.columns import batches, header

    return batches.as_batch(numbers, cells, header.Layout({}, 0, SHEET_MARK in cells, pickers=_pickers(columns, spec)))


def _pickers(columns: Mapping[str, str], spec: TableSpec) -> dict[str, Callable[[Any], Any]]:
    return {role: pick for role, name in columns.items() if (pick := picker(spec.columns.get(role), name))}


def flattened(fields: Json, prefix: str = "") -> Json:
    """Nested fields get names such as metadata.answer."""
    flat: Json = {}
    for name, value in fields.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def search_settings(text: str | None) -> dict[str, str]:
    """Read settings such as "hnsw_ef=128, rescore=false"."""
    pairs = [pair.partition("=") for pair in (text or "").split(",") if pair.strip()]
    if not all(value.strip() for *_, value in pairs):
        raise InputError(f"search = {text!r} cannot be read. Write NAME=VALUE, with commas between several.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def check_metric(own: str, wanted: str) -> None:
    if own != wanted:
        raise InputError(f'it compares by {own}, and the gate by {wanted}. Set metric = "{own}" for the gate.')


def open_index(spec: TableSpec, metric: str, search: str | None) -> StoreIndex:
    """Return the index of the table's store, with its hits' cells as a snapshot has them."""
    source = spec.source.data
    assert isinstance(source, Database)
    own = source.index(spec, metric, search_settings(search))
    pickers = _pickers(own.columns, spec)

    def cleaned(queries: "Floats", k: int, roles: Sequence[str]) -> list[list[Json]]:
        wanted = [part for role in roles for part in spec.fields.get(role, [role])]
        found = own.search(queries, k, wanted)
        for hit in (hit for hits in found for hit in hits):
            hit |= {role: pick(hit[role]) for role, pick in pickers.items() if role in wanted}
            hit |= {role: clean(as_text(hit[role])) for role in wanted if role != "vector"}
            hit |= {role: joined(map(hit.get, spec.fields[role])) for role in roles if role in spec.fields}  # type: ignore[arg-type]
        return found

    roles = {role: role for role in ("text", "id", "answer") if spec.fields.get(role, [role])[0] in own.columns}
    if "id" not in roles:
        raise InputError(
            f'{source.name}: index = "store" needs an id for each row. Name one with columns = {{ id = "NAME" }}.'
        )
    answers = [[hit["id"] for hit in hits] for hits in cleaned(probes(own.dimensions, _PROBES), _PROBE_DEPTH, ["id"])]
    narrowed = f"; filter {json.dumps(source.filter, sort_keys=True, default=str)}" if source.filter else ""
    return StoreIndex(
        ", ".join(filter(None, [own.settings, search])) + narrowed, own.dimensions, cleaned, roles, digest(answers)
    )


def probes(dimensions: int, count: int) -> "Floats":
    from gatecal.base.arrays import seeded

    return seeded(0, "store probes").standard_normal((count, dimensions)).astype("float32")
