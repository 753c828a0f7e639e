"""Which rows of a SQL database a `data` key names."""

from typing import ClassVar, Self

from pydantic import model_validator

from gatecal.sources.stores.database import Database


class SqlTable(Database):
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
