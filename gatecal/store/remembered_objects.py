"""Objects that are not asked for twice while a run works. A run reads the same few dozens of times."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from gatecal.store.objects import Listed, Objects

T = TypeVar("T")


class RememberedObjects(Objects):
    """An answer that is remembered is one that an earlier request could have had. Whoever claims must `forget`."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._thread = threading.local()

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Remember the answers for the calling thread."""
        before = self._answers
        self._thread.answers = {} if before is None else before
        try:
            yield
        finally:
            self._thread.answers = before

    def forget(self) -> None:
        """Forget all but the artifacts that were found, which never change."""
        answers = self._answers or {}
        for question in [one for one in answers if not (one[1].endswith("/manifest.json") and answers[one])]:
            del answers[question]

    def get(self, key: str) -> bytes | None:
        return self._answer(super().get, key)

    def under(self, folder: str) -> dict[str, Listed]:
        return self._answer(super().under, folder)

    def info(self, key: str) -> Listed | None:
        return self._answer(super().info, key)

    def put(self, key: str, content: bytes) -> None:
        self._changes(key)
        super().put(key, content)

    def create(self, key: str, content: bytes) -> bool:
        self._changes(key)
        return super().create(key, content)

    def upload(self, path: Path, key: str) -> None:
        self._changes(key)
        super().upload(path, key)

    def delete(self, key: str) -> None:
        self._changes(key)
        super().delete(key)

    @property
    def _answers(self) -> dict[tuple[str, str], Any] | None:
        return getattr(self._thread, "answers", None)

    def _answer(self, ask: Callable[[str], T], key: str) -> T:
        if (answers := self._answers) is None:
            return ask(key)
        if (question := (ask.__name__, key)) not in answers:
            answers[question] = ask(key)
        found: T = answers[question]
        return found

    def _changes(self, key: str) -> None:
        answers = self._answers or {}
        for question in [one for one in answers if key.startswith(one[1])]:
            del answers[question]
