"""A table or a query within one transaction that is never committed. Every name goes through SQLAlchemy's quoting."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from gatecal.base.digests import Json, digest
from gatecal.base.environment import expanded
from gatecal.base.roles import EMBEDDED_AS, VECTOR_ROLES
from gatecal.base.sections import suggest
from gatecal.errors import InputError
from gatecal.sources.spec import Part, RawBatch, TableSpec
from gatecal.sources.stores.database import (
    PAGE_ROWS,
    SECONDS_TO_ANSWER,
    StoreIndex,
    Survey,
    as_batch,
    columns_of,
    flattened,
)
from gatecal.sources.stores.frameworks import LANGCHAIN_COLLECTIONS, LANGCHAIN_ROWS, NODE_COLUMNS, node_fields
from gatecal.sources.stores.sql_table import SqlTable
from gatecal.store.files import signature

SURVEYED_ROWS = 200
_LEAST_DIMENSIONS = 2


def column(name: str) -> Any:
    return sa.column(sa.quoted_name(name, quote=True))


def _in_full(cell: Any) -> object:
    """`repr` shortens a row and an array, and gives only the address of a buffer."""
    if isinstance(cell, bytes | bytearray | memoryview):
        return cell.hex()
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)


class Relation:
    """This serves any database. Only reading all its rows tells whether one has been edited."""

    lists_by_reading = True

    def __init__(self, source: SqlTable, base: Path, connection: sa.Connection) -> None:
        self.source = source
        self.base = base
        self.connection = connection
        self.begin()
        self.rows: Any = self._table(source.table) if source.table else self._subquery(str(source.query))
        with connection.execute(sa.select(sa.text("*")).select_from(self.rows).where(sa.false())) as result:
            self.types = {name: kind for name, kind, *_ in result.cursor.description}
        self.has_nodes = set(self.types) >= NODE_COLUMNS and EMBEDDED_AS not in self.types
        self._conditions = [self._condition(name, value) for name, value in flattened(source.filter).items()]

    @classmethod
    def engine(cls, url: str, base: Path) -> sa.Engine:
        return sa.create_engine(expanded(url), poolclass=sa.NullPool)

    @classmethod
    def files_at(cls, url: str, base: Path) -> list[Path]:
        return []

    @classmethod
    def tables(cls, source: SqlTable, base: Path) -> list[str]:
        inspector = sa.inspect(cls.engine(source.url, base))
        return sorted([*inspector.get_table_names(), *inspector.get_view_names()])

    @classmethod
    def index(cls, source: SqlTable, spec: TableSpec, metric: str, search: dict[str, str]) -> StoreIndex:
        raise InputError('of SQL databases, only PostgreSQL with pgvector can be searched. Remove index = "store".')

    def begin(self) -> None:
        if self.connection.dialect.name in ("mysql", "mariadb"):
            self.connection.exec_driver_sql("START TRANSACTION READ ONLY")

    def select(self, *values: Any) -> Any:
        return sa.select(*values).select_from(self.rows).where(*self._conditions)

    def columns(self, spec: TableSpec) -> dict[str, str]:
        found = columns_of(list(self.types), spec)
        return found | ({EMBEDDED_AS: "metadata_"} if self.has_nodes and EMBEDDED_AS in spec.roles else {})

    def has_field(self, name: str, path: tuple[str, ...], value: object) -> Any:
        """Return the condition that a field of a JSON column has this value."""
        field = sa.type_coerce(column(name), sa.JSON)[path]
        if isinstance(value, str):
            return field.as_string() == value
        return (field.as_boolean() if isinstance(value, bool) else field.as_float()) == value

    def _condition(self, name: str, wanted: Any) -> Any:
        values = wanted if isinstance(wanted, list) else [wanted]
        root, *path = name.split(".")
        if name in self.types:
            # With no type of their own, they take the column's: a UUID or an enum is no VARCHAR.
            return column(name).in_([sa.bindparam(None, value, sa.types.NullType()) for value in values])
        if root in self.types:
            return sa.or_(sa.false(), *(self.has_field(root, tuple(path), value) for value in values))
        if name == "collection" and self.is_langchains:
            return column("collection_id").in_(self._collections("uuid").where(column("name").in_(values)))
        raise InputError(f"the filter names no column {name!r}. {suggest(name, list(self.types))}")

    @property
    def is_langchains(self) -> bool:
        return bool(self.source.table and self.rows.name == LANGCHAIN_ROWS)

    def _collections(self, name: str) -> Any:
        return sa.select(column(name)).select_from(sa.table(LANGCHAIN_COLLECTIONS, schema=self.rows.schema))

    def outline(self, spec: TableSpec) -> object:
        return [self.columns(spec), self.count()]

    def count(self) -> int:
        return int(self.connection.scalar(self.select(sa.func.count())))

    def parts(self, spec: TableSpec) -> Iterator[Part]:
        yield self.part(spec, self.checksum(spec))

    def checksum(self, spec: TableSpec) -> object:
        pages = self._pages(self.select(*map(column, self.columns(spec).values())))
        rows = (json.dumps(tuple(row), default=_in_full) for page in pages for row in page)
        return sum(int.from_bytes(hashlib.sha256(row.encode()).digest()) for row in rows)

    def part(self, spec: TableSpec, state: object, *conditions: Any, rows_before: int = 0) -> Part:
        fingerprint = digest(self.source.location(self.base), self.columns(spec), str(state))
        return Part(self.source.name, fingerprint, partial(self._read, conditions, rows_before), self.source.describe)

    def value(self, name: str) -> Any:
        """Return the expression that fetches a column."""
        return column(name)

    def vector(self, name: str, cell: Any) -> Any:
        """Read a vector that is stored as float32 bytes, as JSON, or as the database's own array."""
        if isinstance(cell, bytes | memoryview):
            return np.frombuffer(cell, "<f4")
        return json.loads(cell) if isinstance(cell, str) else cell

    def primary_key(self) -> str | None:
        keys = (
            sa.inspect(self.connection).get_pk_constraint(self.rows.name, self.rows.schema)
            if self.source.table
            else None
        )
        return keys["constrained_columns"][0] if keys and len(keys["constrained_columns"]) == 1 else None

    def survey(self) -> Survey:
        found = self.connection.execute(self.select(*map(self.value, self.types)).limit(SURVEYED_ROWS))
        rows = [dict(zip(self.types, row, strict=True)) for row in found]
        columns = {name: [row[name] for row in rows] for name in self.types}
        vectors = {
            name: self._vectors(name, cells) for name, cells in columns.items() if self._holds_vectors(name, cells)
        }
        rows = [flattened({name: row[name] for name in row if name not in vectors}) for row in rows]
        if self.has_nodes:
            rows = [row | node_fields(cell) for row, cell in zip(rows, columns["metadata_"], strict=True)]
        collections = self.connection.scalars(self._collections("name")).all() if self.is_langchains else ()
        return Survey(rows, vectors, "node_id" if self.has_nodes else self.primary_key(), None, sorted(collections))

    def _holds_vectors(self, name: str, cells: Sequence[Any]) -> bool:
        try:
            matrix = np.array([self.vector(name, cell) for cell in cells if cell is not None], dtype=np.float32)
        except (TypeError, ValueError):
            return False
        return matrix.ndim == 2 and matrix.shape[1] >= _LEAST_DIMENSIONS

    def _read(self, conditions: Sequence[Any], count: int, spec: TableSpec) -> Iterator[RawBatch]:
        """A row's number is its primary key, where that is a whole number."""
        with self.source.reaching():
            columns = self.columns(spec)
            key = self.primary_key()
            values = [*map(self.value, columns.values()), column(key) if key else sa.null()]
            for page in self._pages(self.select(*values).where(*conditions)):
                *found, keys = zip(*page, strict=True)
                cells: Json = dict(zip(columns, found, strict=True))
                for role in set(VECTOR_ROLES) & set(cells):
                    cells[role] = self._vectors(columns[role], cells[role])
                if self.has_nodes and EMBEDDED_AS in cells:
                    cells[EMBEDDED_AS] = [node_fields(cell).get(EMBEDDED_AS) for cell in cells[EMBEDDED_AS]]
                is_numbered = all(type(number) is int for number in keys)
                yield as_batch(keys if is_numbered else range(count + 1, count + 1 + len(page)), cells, columns, spec)
                count += len(page)

    def _vectors(self, name: str, cells: Sequence[Any]) -> list[Any]:
        try:
            return [None if cell is None else np.asarray(self.vector(name, cell), np.float32).ravel() for cell in cells]
        except (TypeError, ValueError):
            raise InputError(
                f"the column {name!r} holds no vectors. Name one with float32 bytes or JSON lists."
            ) from None

    def _pages(self, statement: Any) -> Iterator[Sequence[Any]]:
        with self.connection.execute(statement.execution_options(yield_per=PAGE_ROWS)) as result:
            yield from result.partitions()

    def _table(self, name: str) -> Any:
        inspector = sa.inspect(self.connection)
        schema, _, last = name.partition(".")
        for table, within in [(name, None), *([(last, schema)] if last else [])]:
            if (not within or inspector.has_schema(within)) and inspector.has_table(table, within):
                return sa.table(sa.quoted_name(table, quote=True), schema=within and sa.quoted_name(within, quote=True))
        raise InputError(f"there is no such table. {suggest(name, inspector.get_table_names()[:50])}")

    def _subquery(self, query: str) -> Any:
        escaped = query.strip().removesuffix(";").replace(":", r"\:")  # SQLAlchemy would read :name as a parameter
        return sa.text(f"{escaped}\n").columns().subquery("source")


class Sqlite(Relation):
    """The database's files tell whether anything has changed."""

    lists_by_reading = False

    @classmethod
    def engine(cls, url: str, base: Path) -> sa.Engine:
        import sqlite3

        path = cls.files_at(url, base)[0]
        if not path.is_file():
            raise InputError(
                "there is no such SQLite file. Mend `url`: a relative path starts at the project's folder."
            )
        connect = partial(
            sqlite3.connect, f"{path.as_uri()}?mode=ro", SECONDS_TO_ANSWER, uri=True, check_same_thread=False
        )
        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)

    @classmethod
    def files_at(cls, url: str, base: Path) -> list[Path]:
        name = (sa.make_url(expanded(url)).database or "").removeprefix("file:")
        path = (base / Path(name).expanduser()).resolve()
        return [path, path.with_name(f"{path.name}-wal")]

    def outline(self, spec: TableSpec) -> object:
        return None

    def checksum(self, spec: TableSpec) -> object:
        # A reader alone creates an empty write-ahead log.
        return [
            signature(path)
            for path in self.files_at(self.source.url, self.base)
            if path.exists() and path.stat().st_size
        ]
