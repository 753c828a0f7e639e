"""Dagster's SQLite storage compiles each statement anew, and reads its migrations again for each database.

That is most of a small run. Here both are kept, nothing waits for the disk, and Dagster does all else as it would.
"""

from functools import lru_cache
from importlib import import_module

_MODULES = ("event_log.sqlite.sqlite_event_log", "runs.sqlite.sqlite_run_storage")


def keep_compiled_statements():
    from alembic.script import ScriptDirectory
    from sqlalchemy import create_engine, event

    @lru_cache(64)
    def engine(url, poolclass, timeout):
        made = create_engine(url, poolclass=poolclass, connect_args={"timeout": timeout})
        event.listen(made, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
        return made

    def kept(url, poolclass, connect_args=None):
        return engine(url, poolclass, (connect_args or {}).get("timeout", 5))

    def scripts(config):
        place = config.get_main_option("script_location"), config.config_file_name
        if place not in known:
            known[place] = read(config)
        return known[place]

    known, read = {}, ScriptDirectory.from_config
    ScriptDirectory.from_config = scripts
    for module in _MODULES:
        import_module(f"dagster._core.storage.{module}").create_engine = kept
