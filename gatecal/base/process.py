"""Settings that a library offers only for the whole process. gatecal may be a guest there, so it puts them back."""

import threading
from collections.abc import Callable
from typing import Any

from gatecal.base.forks import PerProcess


class Borrowed:
    """This setting has gatecal's value while any thread is inside a `with` block, and its owner's otherwise."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object], value: object) -> None:
        self._read = read
        self._write = write
        self._value = value
        self._lock = PerProcess(threading.Lock)
        self._users = 0
        self._owners = None

    def __enter__(self) -> None:
        with self._lock.get():
            if not self._users:
                self._owners = self._read()
                self._write(self._value)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock.get():
            self._users -= 1
            if not self._users:
                self._write(self._owners)
