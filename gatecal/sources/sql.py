"""Rows of a table or a query, in any database that SQLAlchemy reaches. What differs between those is in dialects.py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from gatecal.base.environment import expanded
from gatecal.sources.base import Part
from gatecal.sources.database import Database, StoreIndex, Survey

if TYPE_CHECKING:
    from gatecal.sources.dialects import Relation
    from gatecal.sources.spec import TableSpec


class Sql(Database):
    source: str = "sql"
    url: str
    table: str | None = None
    query: str | None = None

    has_transactions: ClassVar[bool] = True

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError("give either 'table' or 'query'.")
        return self

    @property
    def name(self) -> str:
        return f"table {self.table}" if self.table else "the SQL query"

    def parts(self, spec: "TableSpec") -> Iterator[Part]:
        with self._opened(spec.base) as relation:
            yield from relation.parts(spec)

    def files(self, base: Path) -> list[Path]:
        is_file = expanded(self.url).startswith("sqlite")
        return self._dialect().files_at(self.url, base) if is_file else []

    def outline(self, spec: "TableSpec") -> object:
        with self._opened(spec.base) as relation:
            return relation.outline(spec)

    def index(self, spec: "TableSpec", metric: str, search: dict[str, str]) -> StoreIndex:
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
        from gatecal.errors import needs_extra

        with needs_extra("pgvector"):
            from gatecal.sources.dialects import Relation, Sqlite
            from gatecal.sources.postgres import Postgres

        scheme = expanded(self.url).partition(":")[0].partition("+")[0]
        return {"postgres": Postgres, "postgresql": Postgres, "sqlite": Sqlite}.get(scheme, Relation)
