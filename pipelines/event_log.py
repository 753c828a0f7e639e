"""Dagster's log of events in SQLite, for a process that ends with its run."""

from contextlib import AbstractContextManager
from typing import Any, Self

from dagster._core.storage.event_log import SqliteEventLogStorage
from sqlalchemy import Connection, Engine, QueuePool, create_engine

_INDEX = "index"
_SECONDS_FOR_A_LOCK = 30


class ConnectedEventLog(SqliteEventLogStorage):
    """Dagster's own connects, compiles and checkpoints anew for each event, which is a quarter of a small run."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, Engine] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def run_connection(self, run_id: str | None = None) -> AbstractContextManager[Connection]:
        assert run_id is not None
        if run_id not in self._engines:
            with super().run_connection(run_id):  # which makes the tables
                self._engines[run_id] = create_engine(
                    self.conn_string_for_shard(run_id),
                    poolclass=QueuePool,
                    connect_args={"timeout": _SECONDS_FOR_A_LOCK},
                )
        return self._engines[run_id].begin()

    def index_connection(self) -> AbstractContextManager[Connection]:
        return self.run_connection(_INDEX)

    def dispose(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()
        super().dispose()
