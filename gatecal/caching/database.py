"""Connections to a cache's SQLite file that threads can share, and that a fork does not inherit."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gatecal.errors import SourceError
from gatecal.store import files

_SECONDS_FOR_A_LOCK = 1  # A caller may be waiting.
_SETTINGS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
_all = weakref.WeakSet["Connection"]()
_listing = threading.Lock()


class Connection:
    def __init__(self, path: Path, schema: str) -> None:
        self._path = path
        self._schema = schema
        self._lock = threading.Lock()
        self._open: sqlite3.Connection | None = None
        self._inode: int | None = None
        with _listing:
            _all.add(self)

    @contextmanager
    def using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._inode != _inode_of(self._path):  # The file has been deleted or replaced.
                    self._close()
                self._open = self._open or self._connect()
                yield self._open
            except sqlite3.Error as error:
                self._close()
                remedy = "Check its disk and its rights. If it is damaged, delete it: only the replies are lost."
                raise SourceError(f"{self._path} cannot be used: {error}. {remedy}") from None

    def close(self) -> None:
        with self._lock:
            self._close()

    def _connect(self) -> sqlite3.Connection:
        """One at a time connects, since SQLite does not wait for another that is setting up a new file."""
        mode = files.private_mode(self._path.parent)
        with FileLock(f"{self._path}.lock", _SECONDS_FOR_A_LOCK, mode=mode):
            if not self._path.exists():
                for suffix in ("-wal", "-shm"):  # Other connections may still have those of a deleted file open.
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                self._path.touch(mode)
            self._inode = _inode_of(self._path)
            connection = sqlite3.connect(self._path, _SECONDS_FOR_A_LOCK, isolation_level=None, check_same_thread=False)
            connection.executescript(_SETTINGS + self._schema)
        return connection

    def _close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None


def _inode_of(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


def _close_all() -> None:
    """A child would take its parent's locks on the file for its own, and so could damage it."""
    _listing.acquire()
    for connection in _all:
        connection._lock.acquire()
        connection._close()


def _release_all() -> None:
    for connection in _all:
        connection._lock.release()
    _listing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_parent=_release_all, after_in_child=_release_all)
