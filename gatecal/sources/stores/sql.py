"""Rows of a table or a query, in any database that SQLAlchemy reaches. What differs between those is in dialects.py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.base.environment import expanded
from gatecal.errors import needs_extra
from gatecal.sources.spec import Part, TableSpec
from gatecal.sources.stores.database import StoreIndex, Survey
from gatecal.sources.stores.sql_table import SqlTable

if TYPE_CHECKING:
    from gatecal.sources.stores.dialects import Relation


class Sql(SqlTable):
    def parts(self, spec: TableSpec) -> Iterator[Part]:
        with self._opened(spec.base) as relation:
            yield from relation.parts(spec)

    def files(self, base: Path) -> list[Path]:
        is_file = expanded(self.url).startswith("sqlite")
        return self._dialect().files_at(self.url, base) if is_file else []

    def outline(self, spec: TableSpec) -> object:
        with self._opened(spec.base) as relation:
            return relation.outline(spec)

    def rows_to_list(self, spec: TableSpec) -> int:
        if not self._dialect().lists_by_reading:
            return 0
        with self._opened(spec.base) as relation:
            return relation.count()

    def index(self, spec: TableSpec, metric: str, search: dict[str, str]) -> StoreIndex:
        with self.reaching():
            return self._dialect().index(self, spec, metric, search)

    def tables(self, base: Path) -> list[str]:
        with self.reaching():
            return self._dialect().tables(self, base)

    def survey(self, base: Path) -> Survey:
        with self._opened(base) as relation:
            return relation.survey()

    @contextmanager
    def _opened(self, base: Path) -> Iterator["Relation"]:
        with self.reaching(), self._dialect().engine(self.url, base).connect() as connection:
            yield self._dialect()(self, base, connection)

    def _dialect(self) -> type["Relation"]:
        with needs_extra("pgvector"):
            from gatecal.sources.stores.dialects import Relation, Sqlite
            from gatecal.sources.stores.postgres import Postgres

        scheme = expanded(self.url).partition(":")[0].partition("+")[0]
        return {"postgres": Postgres, "postgresql": Postgres, "sqlite": Sqlite}.get(scheme, Relation)
