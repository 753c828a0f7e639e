"""Answers that only save time. Any of them may be lost."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from gatecal.base.digests import Json, digest, render, seal, unseal
from gatecal.errors import SourceError
from gatecal.store.storage import Storage

_FOLDER = "cache/memos"
_SECONDS_KEPT = 30 * 24 * 3600


class Memos:
    def __init__(self, storage: Storage, may_write: Callable[[], bool]) -> None:
        self.storage = storage
        self._may_write = may_write
        self._waiting: dict[str, bytes] = {}  # for the store to be made

    def memo(self, question: object, answer: Callable[[], Json]) -> Json:
        known = self.recall(question)
        return self.remember(question, answer()) if known is None else known

    def recall(self, question: object, max_age: float | None = None) -> Json | None:
        with suppress(OSError):
            memo = unseal(self.storage.read(_key(question)) or b"") if max_age != 0 else None
            if memo and (max_age is None or 0 <= time.time() - memo.get("at", 0) < max_age):
                return dict(memo["answer"])
        return None

    def remember(self, question: object, answer: Json) -> Json:
        self._waiting[_key(question)] = render(seal({"answer": answer, "at": time.time()}))
        # A store that is read-only or full does without.
        with suppress(OSError, SourceError, KeyError):
            while self._waiting and self._may_write():
                self.storage.replace(*self._waiting.popitem())
        return answer

    def outdated(self) -> Sequence[str]:
        """Return the keys of those that were given long ago."""
        return self.storage.written_before(_FOLDER, time.time() - _SECONDS_KEPT)


def _key(question: object) -> str:
    return f"{_FOLDER}/{digest(question)}.json"
