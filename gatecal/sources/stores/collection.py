"""A vector database's collection. It has no transactions, so it is read in pages that are checked against a listing."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import model_validator

from gatecal.base.digests import Json, digest
from gatecal.base.environment import expanded
from gatecal.base.forks import only_in_this_process
from gatecal.base.paths import local_path
from gatecal.base.roles import VECTOR_ROLES
from gatecal.base.sections import suggest
from gatecal.base.texts import plain
from gatecal.errors import InputError
from gatecal.sources.spec import Part, RawBatch, TableSpec
from gatecal.sources.stores.database import (
    PAGE_ROWS,
    Database,
    StoreIndex,
    Survey,
    as_batch,
    check_metric,
    columns_of,
    flattened,
    probes,
)
from gatecal.store.files import signature

if TYPE_CHECKING:
    from gatecal.base.arrays import Floats

PAGES_IN_A_LOOK = 5
ONLY_VECTOR = "vector"  # the name of a collection's vector where it has none of its own
_RARE_ROLES = ("answer", "slice", "negative_type", "group")
_PROBES = 2
_PROBE_DEPTH = 50
_SURVEYED_ROWS = 200


class Space(NamedTuple):
    dimensions: int
    metric: str
    settings: Json


class Wanted(NamedTuple):
    """It holds what a search returns, and its settings."""

    fields: Sequence[str] = ()
    vectors: bool = False
    search: dict[str, str] = {}


class Hit(NamedTuple):
    row: Json
    score: float
    vector: Any = None


class Client:
    """This is one collection of one database. A row is a dict of fields, with its `id` among them."""

    def names(self) -> list[str]:
        """Return all collections."""
        raise NotImplementedError

    def spaces(self) -> dict[str, Space]:
        """Return its vectors, by name."""
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError

    def page(self, cursor: Any, size: int, fields: Sequence[str] | None) -> tuple[list[Json], Any]:
        """Return rows in a stable order, without their vectors, and the next cursor. The first and last are None."""
        raise NotImplementedError

    def vectors(self, rows: list[Json], name: str) -> list[Any]:
        """Return each row's vector, or None for a row that has none."""
        raise NotImplementedError

    def vector_marks(self, rows: list[Json], name: str) -> object:
        """Return something that changes with these rows' vectors."""
        raise NotImplementedError

    def nearest(self, name: str, queries: "Floats", k: int, wanted: Wanted) -> list[list[Hit]]:
        raise NotImplementedError


class Collection(Database):
    collection: str
    path: str | None = None
    api_key: str | None = None

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.url) == bool(self.path):
            raise ValueError("give either 'url' or 'path'.")
        return self

    @property
    def name(self) -> str:
        return f"collection {self.collection}"

    def connect(self, folder: Path | None) -> Client:
        """Return a client for the server, or for a copy of the database's folder."""
        raise NotImplementedError

    def addresses(self) -> list[str | None]:
        return [self.url, self.path, self.api_key and f"?api_key={self.api_key}"]

    def parts(self, spec: TableSpec) -> Iterator[Part]:
        with self.reaching():
            client = self._client(spec.base)
            cursor = None
            count = 0
            columns, fields, vectors = self._columns(client, spec)
            where = digest(self.location(spec.base), columns)
            while True:
                rows, following = client.page(cursor, PAGE_ROWS, fields)
                marks = digest([client.vector_marks(rows, name) for name in vectors]) if rows else None
                read = partial(self._read, client, rows, columns, count)
                yield Part(self.name, [cursor, _mark(rows, fields), marks, where], read, self.describe)
                cursor = following
                count += len(rows)
                if cursor is None:
                    return

    def outline(self, spec: TableSpec) -> object:
        """Return the count, and what a few fixed searches find, which shows vectors that were replaced in bulk."""
        with self.reaching():
            if self.path:
                return self._state(spec.base)
            client = self._client(spec.base)
            columns, _, vectors = self._columns(client, spec)
            spaces = client.spaces()
            found = [
                client.nearest(name, probes(spaces[name].dimensions, _PROBES), _PROBE_DEPTH, Wanted())
                for name in vectors
            ]
            hits = [[hit.row["id"], f"{hit.score:.5g}"] for of_space in found for near in of_space for hit in near]
            return [columns, client.count(), sorted(map(str, hits))]

    def rows_to_list(self, spec: TableSpec) -> int:
        with self.reaching():
            return self._client(spec.base).count()

    def still_holds(self, spec: TableSpec, fingerprints: list[Any], turn: int) -> bool:
        if self.path:
            return True
        with self.reaching():
            client = self._client(spec.base)
            _, fields, _ = self._columns(client, spec)
            due = {(turn * PAGES_IN_A_LOOK + i) % len(fingerprints) for i in range(PAGES_IN_A_LOOK)}
            pages = (fingerprints[i] for i in due)
            return all(_mark(client.page(cursor, PAGE_ROWS, fields)[0], fields) == mark for cursor, mark, *_ in pages)

    def index(self, spec: TableSpec, metric: str, search: dict[str, str]) -> StoreIndex:
        with self.reaching():
            client = self._client(spec.base)
            columns = self._columns(client, spec)[0]
            check_metric((space := client.spaces()[columns["vector"]]).metric, metric)

        def nearest(queries: "Floats", k: int, roles: Sequence[str]) -> list[list[Json]]:
            fields = {role: columns[role] for role in roles if role != "vector"}
            with self.reaching():
                today = self._client(spec.base) if self.path else client
                found = today.nearest(
                    columns["vector"], queries, k, Wanted(list(fields.values()), "vector" in roles, search)
                )
            return [
                [
                    {role: row.get(fields[role]) for role in fields} | {"score": score, "vector": vector}
                    for row, score, vector in hits
                ]
                for hits in found
            ]

        settings = ", ".join(
            f"{name}={value}" for name, value in sorted(flattened(space.settings).items()) if value is not None
        )
        return StoreIndex(f"{self.source}: {settings}", space.dimensions, nearest, columns)

    def tables(self, base: Path) -> list[str]:
        with self.reaching():
            return sorted(self._connected(base).names())

    def survey(self, base: Path) -> Survey:
        with self.reaching():
            client = self._client(base)
            rows = client.page(None, _SURVEYED_ROWS, None)[0]
            spaces = client.spaces()
            vectors = {}
            for name in spaces if rows else ():
                vectors[name] = client.vectors(rows, name)
            return Survey(rows, vectors, "id", next((space.metric for space in spaces.values()), None))

    def _columns(self, client: Client, spec: TableSpec) -> tuple[dict[str, str], list[str], list[str]]:
        """Return each role's field or vector; then the fields alone, and the vectors alone."""
        spaces = list(client.spaces())
        seen = dict[str, None]()
        named = {role: name for role, name in spec.columns.items() if isinstance(name, str)}
        awaited = {plain(name) for role, name in named.items() if role not in VECTOR_ROLES and not spec.secondary}
        # A collection has no schema, and a field may be rare.
        rows, cursor = client.page(None, _SURVEYED_ROWS, None)
        while True:
            seen |= dict.fromkeys(name for row in rows for name in row)
            if cursor is None or awaited <= set(map(plain, seen)):
                break
            rows, cursor = client.page(cursor, PAGE_ROWS, None)
        if not seen:
            raise InputError("it is empty, or its filter matches no row.")
        unseen = [role for role in _RARE_ROLES if role in spec.optional and plain(role) not in map(plain, seen)]
        aliases = [named[role] for role in VECTOR_ROLES if role in named] if spaces == [ONLY_VECTOR] else []
        columns = columns_of(list(dict.fromkeys([*seen, *(unseen if cursor else ()), *spaces, *aliases])), spec)
        vectors = {role: ONLY_VECTOR if aliases else columns[role] for role in VECTOR_ROLES if role in columns}
        for name in set(vectors.values()) - set(spaces):
            raise InputError(f"it has no vector {name!r}. {suggest(name, spaces)}")
        return columns | vectors, [columns[role] for role in columns if role not in vectors], list(vectors.values())

    def _read(
        self, client: Client, rows: list[Json], columns: dict[str, str], count: int, spec: TableSpec
    ) -> Iterator[RawBatch]:
        if not rows:
            return
        with self.reaching():
            cells = {
                role: client.vectors(rows, name) if role in VECTOR_ROLES else [row.get(name) for row in rows]
                for role, name in columns.items()
            }
            is_numbered = all(type(row["id"]) is int and row["id"] < 2**63 for row in rows)
            yield as_batch(
                [row["id"] for row in rows] if is_numbered else range(count + 1, count + 1 + len(rows)),
                cells,
                columns,
                spec,
            )

    def _client(self, base: Path) -> Client:
        client = self._connected(base)
        if self.collection not in (names := client.names()):
            raise InputError(f"there is no such collection. {suggest(self.collection, names)}")
        return client

    def _connected(self, base: Path) -> Client:
        folder = self._folder(base) if self.path else None
        state = digest(os.getpid(), self.location(base), folder and self._state(base))
        return _kept(type(self), self.model_dump_json(), folder, state)

    def _folder(self, base: Path) -> Path:
        if not (folder := base / local_path(expanded(str(self.path)), "Unlike `url`, `path`")).is_dir():
            raise InputError(f"there is no folder {self.path}. Mend `path`.")
        return folder

    def _state(self, base: Path) -> list[object]:
        return [
            signature(path) for path in sorted(self._folder(base).rglob("*")) if path.is_file() and path.name != ".lock"
        ]


@lru_cache(4)
def _kept(kind: type[Collection], settings: str, folder: Path | None, _state: str) -> Client:
    """A folder is read from a copy: its own client would lock it, or write to it, under the application."""
    source = kind.model_validate_json(settings)
    if folder is None:
        return source.connect(None)
    copy = Path(tempfile.mkdtemp(prefix="gatecal-"))
    try:
        shutil.copytree(
            folder, copy, ignore=shutil.ignore_patterns(".lock"), copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        client = source.connect(copy)
    except BaseException:
        shutil.rmtree(copy, ignore_errors=True)
        raise
    weakref.finalize(client, only_in_this_process(partial(shutil.rmtree, copy, ignore_errors=True)))
    return client


def _mark(rows: list[Json], fields: list[str]) -> str:
    return digest(repr([[row.get(name) for name in ("id", *fields)] for row in rows]))
