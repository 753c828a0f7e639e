"""Claims on object storage. A claim is an object that its holder keeps rewriting, and it ends once that stops."""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from gatecal.errors import GatecalError
from gatecal.store.objects import Listed, Objects

SECONDS_TO_LIVE = 60.0
_BEATS = 6  # in that time
_LONGEST_PAUSE = 1.0
_FOLDER = "locks/claims"


class Claims:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    @contextmanager
    def hold(self, name: str, once: bool = False) -> Iterator[None]:
        """With `once`, no rival knows the name."""
        folder = f"{_FOLDER}/{name}"
        pause = 0.02
        key = self._try(folder, 0, has_rivals=not once)
        while key is None:
            before = self._objects.under(folder)
            if not self._has_a_living_one(before):
                key = self._try(folder, max((int(one.rpartition("/")[2]) + 1 for one in before), default=0))
            if key is None:
                time.sleep(random.uniform(0, pause := min(2 * pause, _LONGEST_PAUSE)))
        heart = _Heart(self._objects, key)
        heart.start()
        try:
            yield
        finally:
            heart.end()

    def is_held(self, pattern: str) -> bool:
        found = self._objects.under(_FOLDER)
        return self._has_a_living_one({key: found[key] for key in found if fnmatchcase(key.split("/")[-2], pattern)})

    def _try(self, folder: str, number: int, has_rivals: bool = True) -> str | None:
        """Whoever finds no living rival after making an object has the claim. Of two, at least one sees the other."""
        key = f"{folder}/{number}"
        mark = uuid.uuid4().bytes
        if not self._objects.create(key, mark) and self._objects.get(key) != mark:  # a request may be sent twice
            return None
        found = self._objects.under(folder) if has_rivals else {}
        rivals = {other: entry for other, entry in found.items() if other != key}
        if self._has_a_living_one(rivals):
            self._objects.delete(key)
            return None
        for dead in rivals:
            self._objects.delete(dead)
        return key

    def _has_a_living_one(self, claims: dict[str, Listed]) -> bool:
        return bool(claims) and self._objects.now() < max(one.modified for one in claims.values()) + SECONDS_TO_LIVE


class _Heart(threading.Thread):
    def __init__(self, objects: Objects, key: str) -> None:
        super().__init__(daemon=True)
        self._objects = objects
        self._key = key
        self._ended = threading.Event()
        self._last_beat = time.time()

    def run(self) -> None:
        while not self._ended.wait(SECONDS_TO_LIVE / _BEATS) and self._is_own:
            started = time.time()
            with suppress(GatecalError):  # the next one may get through
                self._objects.put(self._key, uuid.uuid4().bytes)
                self._last_beat = started

    def end(self) -> None:
        self._ended.set()
        self.join()
        if self._is_own:
            with suppress(GatecalError):  # it runs out by itself
                self._objects.delete(self._key)

    @property
    def _is_own(self) -> bool:
        """After a long silence, the name may be another holder's."""
        return time.time() < self._last_beat + SECONDS_TO_LIVE * (1 - 1 / _BEATS)
