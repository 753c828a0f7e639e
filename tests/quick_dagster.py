"""Dagster's SQLite storage connects and compiles anew for each statement, and reads its migrations for each database.

That is most of a small run. Here all three are kept, nothing waits for the disk, and Dagster does all else as it would.
"""

import sqlite3
from collections import defaultdict
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from importlib import import_module
from itertools import chain
from pathlib import Path

_MODULES = ("event_log.sqlite.sqlite_event_log", "runs.sqlite.sqlite_run_storage")
_IDLE = ContextVar("idle connections, by their file", default=None)


class _Connection(sqlite3.Connection):
    path = None

    def close(self):
        if (idle := _IDLE.get()) is None:
            super().close()
        else:
            idle[self.path].append(self)


def _connect(path, timeout):
    if (idle := _IDLE.get()) and idle[path]:
        return idle[path].pop()
    connection = sqlite3.connect(path, timeout, check_same_thread=False, factory=_Connection)
    connection.path = path
    connection.execute("PRAGMA synchronous = OFF")
    return connection


@contextmanager
def _keeping_connections():
    """None outlasts its run, so a test may copy, damage or delete a database between runs."""
    idle = defaultdict(list)
    before = _IDLE.set(idle)
    try:
        yield
    finally:
        _IDLE.reset(before)
        for connection in chain(*idle.values()):
            sqlite3.Connection.close(connection)


def _copying_empty_databases(open_instance):
    """Dagster makes the tables of the first new instance. Later ones with its settings start as copies of it."""
    empty = {}

    def opened(folder, *arguments, **options):
        home = Path(folder)
        settings = home / "dagster.yaml"
        if list(home.glob("*")) != [settings] or b"storage" in (key := settings.read_bytes()):
            return open_instance(folder, *arguments, **options)
        if key not in empty:
            open_instance(folder, *arguments, **options).dispose()
            empty[key] = {path.relative_to(home): path.read_bytes() for path in home.rglob("*.db")}
        for name, content in empty[key].items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
        return open_instance(folder, *arguments, **options)

    return staticmethod(opened)


def keep_compiled_statements():
    from alembic.script import ScriptDirectory
    from dagster import DagsterInstance, JobDefinition
    from sqlalchemy import Engine, create_engine, make_url
    from sqlalchemy.util import LRUCache

    with create_engine("sqlite://").connect() as first:
        dialect = first.dialect
    options = {"compiled_cache": LRUCache(1000)}

    @lru_cache(64)
    def engine(url, poolclass, timeout):
        pool = poolclass(partial(_connect, url.database, timeout), dialect=dialect)
        return Engine(pool, dialect, url, execution_options=options)

    def kept(url, poolclass, connect_args=None):
        return engine(parsed(url), poolclass, (connect_args or {}).get("timeout", 5))

    def scripts(config):
        place = config.get_main_option("script_location"), config.config_file_name
        if place not in known:
            known[place] = read(config)
        return known[place]

    parsed = lru_cache(64)(make_url)
    known, read = {}, ScriptDirectory.from_config
    ScriptDirectory.from_config = scripts
    JobDefinition.execute_in_process = _keeping_connections()(JobDefinition.execute_in_process)
    DagsterInstance.from_config = _copying_empty_databases(DagsterInstance.from_config)
    for module in _MODULES:
        import_module(f"dagster._core.storage.{module}").create_engine = kept
    import_module("gatecal.pipelines.event_log").create_engine = kept
