"""Claims on object storage. A claim is an object that its holder keeps rewriting, and it ends once that stops.

No name is used twice. So a deletion that is sent again ends nobody else's claim, and rivals write to no common key.
"""

import random
import secrets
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
_FIRST_PAUSE = 0.04
_LONGEST_PAUSE = 1.0
_FOLDER = "locks/claims"


class Claims:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    @contextmanager
    def hold(self, name: str, once: bool = False) -> Iterator[None]:
        """With `once`, no rival knows the name."""
        folder = f"{_FOLDER}/{name}"
        pauses = _pauses()
        while True:
            with self._bid(folder) as bid:
                if once or self._wins(folder, bid):
                    yield
                    return
            while self._living(self._objects.under(folder)):
                time.sleep(next(pauses))

    def is_held(self, pattern: str) -> bool:
        found = self._objects.under(_FOLDER)
        return bool(self._living({key: found[key] for key in found if fnmatchcase(key.split("/")[-2], pattern)}))

    @contextmanager
    def _bid(self, folder: str) -> Iterator["_Bid"]:
        bid = _Bid(self._objects, f"{folder}/{time.time_ns():020}-{secrets.token_hex(8)}")
        self._objects.create(bid.key, b"")
        bid.start()
        try:
            yield bid
        finally:
            bid.end()

    def _wins(self, folder: str, bid: "_Bid") -> bool:
        """Whoever finds no living rival after making an object has the claim. Of two, at least one sees the other.

        Where both do, the one whose name comes first stays until the other has gone.
        """
        pauses = _pauses()
        while True:
            rivals = {key: entry for key, entry in self._objects.under(folder).items() if key != bid.key}
            living = self._living(rivals)
            if not bid.is_alive_for_rivals or any(key < bid.key for key in living):
                return False
            if not living:
                for dead in rivals:
                    self._objects.delete(dead)
                return True
            time.sleep(next(pauses))

    def _living(self, claims: dict[str, Listed]) -> list[str]:
        return [key for key, entry in claims.items() if self._objects.now() < entry.modified + SECONDS_TO_LIVE]


class _Bid(threading.Thread):
    """It keeps one object alive, which is the claim once it has no rival."""

    def __init__(self, objects: Objects, key: str) -> None:
        super().__init__(daemon=True)
        self.key = key
        self._objects = objects
        self._ended = threading.Event()
        self._last_beat = time.time()

    def run(self) -> None:
        while not self._ended.wait(SECONDS_TO_LIVE / _BEATS) and self.is_alive_for_rivals:
            started = time.time()
            with suppress(GatecalError):  # the next one may get through
                self._objects.put(self.key, uuid.uuid4().bytes)
                self._last_beat = started

    def end(self) -> None:
        self._ended.set()
        self.join()
        with suppress(GatecalError):  # it runs out by itself
            self._objects.delete(self.key)

    @property
    def is_alive_for_rivals(self) -> bool:
        """After a long silence, another may have taken the claim."""
        return time.time() < self._last_beat + SECONDS_TO_LIVE * (1 - 1 / _BEATS)


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(0, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
