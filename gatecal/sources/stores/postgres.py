"""PostgreSQL. A row's place and the transaction that wrote it show any change, with no column being read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.environment import expanded
from gatecal.base.roles import VECTOR_ROLES
from gatecal.errors import InputError, needs_extra
from gatecal.sources.spec import Part, TableSpec
from gatecal.sources.stores.database import SECONDS_TO_ANSWER, StoreIndex, Survey
from gatecal.sources.stores.dialects import Relation, column
from gatecal.sources.stores.sql_table import SqlTable

BLOCKS_IN_A_PART = 4096  # of 8 kB

_NUMBERS = {"vector": ">f4", "halfvec": ">f2"}  # as each type is sent, after four bytes of header
_OPERATORS = {"cosine": "<=>", "dot": "<#>", "euclidean": "<->"}
_OPERATOR_CLASSES = {"cosine_ops": "cosine", "ip_ops": "dot", "l2_ops": "euclidean"}

# Parameters that only asyncpg or an application's pool knows. libpq refuses a URL that has one.
_FOREIGN_PARAMETERS = (
    "ssl",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "command_timeout",
    "timeout",
    "async_fallback",
    "pgbouncer",
)
_SSL_MODES = {"true": "require", "false": "disable"}

_TYPES = (
    "SELECT t.oid, typname, nspname FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = ANY(:oids)"
)
# A renamed column or enum value leaves the rows as they are, and so may another server at the same address. Replicas
# behind one address have the same rows, and each its own start.
_STORAGE = """
WITH RECURSIVE tree(oid) AS (
    SELECT CAST(to_regclass(:name) AS oid) UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT bool_and(relkind IN ('r', 'm', 'p')) AND has_table_privilege(to_regclass(:name), 'SELECT'),
    max(pg_relation_size(oid)) / CAST(current_setting('block_size') AS int),
    (SELECT string_agg(concat(attname, ' ', attnum, ' ', atttypid), ',' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = to_regclass(:name)),
    (SELECT md5(string_agg(concat(oid, ' ', enumlabel), ',' ORDER BY oid)) FROM pg_enum),
    CAST(to_regclass(:name) AS oid),
    CASE WHEN pg_is_in_recovery() THEN 'replica' ELSE CAST(pg_postmaster_start_time() AS text) END
FROM tree JOIN pg_class USING (oid)
"""
_ROW_VERSIONS = "sum(hashtidextended(ctid, CAST(CAST(xmin AS text) AS bigint) + (CAST(tableoid AS bigint) << 32)))"
_VECTOR_INDEXES = """
SELECT relname, amname, pg_get_indexdef(c.oid), indrelid = to_regclass(:name) FROM pg_class c
JOIN pg_am a ON a.oid = relam JOIN pg_index ON indexrelid = c.oid
WHERE amname NOT IN ('btree', 'hash', 'gin', 'gist', 'spgist', 'brin') ORDER BY 3
"""
_INDEX_SETTINGS = (
    "SELECT concat(name, '=', setting) FROM pg_settings WHERE split_part(name, '.', 1) = ANY(:methods) ORDER BY 1"
)


class Postgres(Relation):
    lists_by_reading = False

    @classmethod
    def engine(cls, url: str, base: Path, pool: type[sa.Pool] = sa.NullPool) -> sa.Engine:
        address = sa.make_url(expanded(url))
        driver = address.drivername.partition("+")[2]
        if driver not in ("psycopg", "psycopg2") or not find_spec(driver):  # an application's own may be asynchronous
            driver = "psycopg" if find_spec("psycopg") else "psycopg2"
        if isinstance(ssl := address.query.get("ssl"), str):
            address = address.update_query_dict({"sslmode": _SSL_MODES.get(ssl.lower(), ssl)})
        address = address.difference_update_query(_FOREIGN_PARAMETERS)
        # A prepared statement may get another plan, and with it another index.
        arguments: Json = {"connect_timeout": SECONDS_TO_ANSWER} | (
            {"prepare_threshold": None} if driver == "psycopg" else {}
        )
        with needs_extra("pgvector"):
            engine = sa.create_engine(
                address.set(drivername=f"postgresql+{driver}"),
                poolclass=pool,
                pool_pre_ping=True,
                connect_args=arguments,
            )
        return engine.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)

    def begin(self) -> None:
        # A migration may hold the table.
        self.connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{SECONDS_TO_ANSWER}s'")

    def outline(self, spec: TableSpec) -> object:
        if self._storage:
            return None
        return str(self._sum([name for role, name in self.columns(spec).items() if role not in VECTOR_ROLES]))

    def checksum(self, spec: TableSpec) -> object:
        return self._sum(list(self.columns(spec).values()))

    def parts(self, spec: TableSpec) -> Iterator[Part]:
        """A table's parts are ranges of its blocks, so that new rows leave the older parts as they are."""
        if not self._storage:
            yield from super().parts(spec)
            return
        blocks, *layout = self._storage
        count = 0
        self.columns(spec)
        for start in range(0, blocks, BLOCKS_IN_A_PART):
            within = sa.text(f"ctid >= '({start},0)' AND ctid < '({start + BLOCKS_IN_A_PART},0)'")
            rows, versions = self.connection.execute(
                self.select(sa.func.count(), sa.text(_ROW_VERSIONS)).where(within)
            ).one()
            if rows:
                yield self.part(spec, [layout, start, rows, versions], within, rows_before=count)
            count += rows

    def value(self, name: str) -> Any:
        if name not in self._vector_types:
            return column(name)
        kind, schema = self._vector_types[name]
        return sa.Function(f"{kind}_send", column(name), packagenames=(schema,))

    def has_field(self, name: str, path: tuple[str, ...], value: object) -> Any:
        """Compare as JSON, since a cast would fail on another row's value of another type."""
        return sa.func.to_jsonb(column(name), type_=JSONB)[path] == sa.cast(sa.literal(json.dumps(value)), JSONB)

    def vector(self, name: str, cell: Any) -> Any:
        if name in self._vector_types and cell is not None:
            return np.frombuffer(cell, _NUMBERS[self._vector_types[name][0]], offset=4)
        return super().vector(name, cell)

    def survey(self) -> Survey:
        found = self.connection.execute(sa.text(_VECTOR_INDEXES), {"name": self._quoted_name})
        definitions = " ".join(definition for _, _, definition, is_own in found if is_own)
        metric = next((metric for name, metric in _OPERATOR_CLASSES.items() if name in definitions), None)
        return super().survey()._replace(metric=metric)

    @classmethod
    def index(cls, source: SqlTable, spec: TableSpec, metric: str, search: dict[str, str]) -> StoreIndex:
        engine = cls.engine(source.url, spec.base, sa.QueuePool)

        def tuned(connection: sa.Connection) -> sa.Connection:
            for name, value in search.items():
                connection.execute(sa.select(sa.func.set_config(name, value, True)))
            return connection

        with engine.connect() as connection:
            relation = cls(source, spec.base, tuned(connection))
            columns = relation.columns(spec)
            if columns["vector"] not in relation._vector_types:
                raise InputError(f'the column {columns["vector"]!r} is no pgvector column. Remove index = "store".')
            example = connection.scalar(
                relation.select(relation.value(columns["vector"]))
                .where(column(columns["vector"]).is_not(None))
                .limit(1)
            )
            if example is None:
                raise InputError("it holds no vector yet.")
            searched = relation._as_indexed(columns["vector"], metric)
            query = relation.vector(columns["vector"], example)
            example_search = relation._nearest(columns, {"id"} & set(columns), searched, metric)
            settings = relation._planned(example_search, query, search)

        def nearest(queries: Floats, k: int, roles: Sequence[str]) -> list[list[Json]]:
            statement = relation._nearest(columns, roles, searched, metric)
            hits = []
            with source.reaching(), engine.connect() as connection:
                tuned(connection)
                for query in queries:
                    found = connection.execute(statement, {"query": json.dumps(query.tolist()), "k": k})
                    hits.append([relation._hit(row, columns, roles, metric) for row in found if row[-1] is not None])
            return hits

        return StoreIndex(f"pgvector: {settings}", len(query), nearest, columns)

    def _nearest(self, columns: dict[str, str], roles: Iterable[str], searched: Any, metric: str) -> Any:
        schema = self._schema_of(columns["vector"])
        operator = f"OPERATOR({schema}.{_OPERATORS[metric]})"  # the extension may not be on the search path
        distance = searched.op(operator)(sa.bindparam("query", type_=sa.types.NullType()))
        return (
            self.select(*(self.value(columns[role]) for role in roles), distance)
            .order_by(distance)
            .limit(sa.bindparam("k"))
        )

    def _as_indexed(self, name: str, metric: str) -> Any:
        """Return the vector column, with the cast that its index has. Only a search that has it uses that index."""
        ending = next(ending for ending, own in _OPERATOR_CLASSES.items() if own == metric)
        indexes = self.connection.execute(sa.text(_VECTOR_INDEXES), {"name": self._quoted_name})
        own = [text for _, _, text, is_own in indexes if is_own and ending in text]
        quoted = re.escape(name.replace('"', '""'))
        is_plain = any(re.search(rf' USING \w+ \("?{quoted}"? ', text) for text in own)
        cast = re.search(rf'\(\("?{quoted}"?\)::(?:\S+\.)?((?:halfvec|vector)\(\d+\))\)', " ".join(own))
        if is_plain or not cast:
            return column(name)
        escaped = self.connection.dialect.identifier_preparer.quote_identifier(name)
        return sa.literal_column(f"CAST({escaped} AS {self._schema_of(name)}.{cast[1]})")

    def _schema_of(self, vector_column: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(self._vector_types[vector_column][1])

    def _hit(self, row: Sequence[Any], columns: dict[str, str], roles: Sequence[str], metric: str) -> Json:
        hit = dict(zip(roles, row, strict=False))
        vector = {"vector": self.vector(columns["vector"], hit["vector"])} if "vector" in hit else {}
        return {**hit, **vector, "score": {"cosine": 1 - row[-1], "dot": -row[-1], "euclidean": row[-1]}[metric]}

    def _planned(self, statement: Any, query: Floats, search: dict[str, str]) -> str:
        """Return the index that the planner picks, which for a small table or a narrow filter may be none."""
        values = {"query": json.dumps(query.tolist()), "k": 20}
        compiled = statement.params(values).compile(self.connection, compile_kwargs={"render_postcompile": True})
        plan = json.dumps(
            self.connection.exec_driver_sql(f"EXPLAIN (FORMAT JSON) {compiled}", compiled.params).scalar()
        )
        indexes = self.connection.execute(sa.text(_VECTOR_INDEXES), {"name": self._quoted_name})
        used = {
            definition.partition(" USING ")[2]: method
            for name, method, definition, _ in indexes
            if f'"Index Name": {json.dumps(name)}' in plan
        }
        tuning = self.connection.scalars(sa.text(_INDEX_SETTINGS), {"methods": list(used.values())}).all()
        for name in search:  # PostgreSQL takes any name with a dot in it
            if not self.connection.scalar(
                sa.text("SELECT count(*) FROM pg_settings WHERE name = :name"), {"name": name}
            ):
                raise InputError(f'PostgreSQL has no setting {name!r}. Mend `search`, such as "hnsw.ef_search=100".')
        return ", ".join([*used, *tuning]) or "an exact scan"

    def _sum(self, names: list[str]) -> object:
        """Return a checksum that the server computes, for rows that have no place of their own."""
        cells = [sa.func.md5(self.value(name)) if name in self._vector_types else column(name) for name in names]
        checksum = sa.func.sum(sa.func.hashtextextended(sa.cast(sa.func.row(*cells), sa.Text), 0))
        return [names, *self.connection.execute(self.select(sa.func.count(), checksum)).one()]

    @cached_property
    def _quoted_name(self) -> str | None:
        if not self.source.table:
            return None
        return ".".join('"' + part.replace('"', '""') + '"' for part in (self.rows.schema, self.rows.name) if part)

    @cached_property
    def _storage(self) -> list[Any] | None:
        """Return a real table's number of blocks, and its layout. It is None for a view or a query."""
        if not self.source.table:
            return None
        is_stored, *found = self.connection.execute(sa.text(_STORAGE), {"name": self._quoted_name}).one()
        return found if is_stored else None

    @cached_property
    def _vector_types(self) -> dict[str, tuple[str, str]]:
        """Return the type of each pgvector column, and the schema that it is in."""
        found = self.connection.execute(sa.text(_TYPES), {"oids": list(self.types.values())})
        known = {oid: (kind, schema) for oid, kind, schema in found if kind in _NUMBERS}
        return {name: known[oid] for name, oid in self.types.items() if oid in known}
