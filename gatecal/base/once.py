"""Answers that stay put for one run, tick or command."""

from collections.abc import Callable
from typing import Any, TypeVar

from gatecal.base.digests import digest
from gatecal.errors import GatecalError

T = TypeVar("T")


class Once:
    """Each question is answered once. An error is an answer too, and is raised again."""

    def __init__(self) -> None:
        self._answers: dict[str, Any] = {}

    def __call__(self, question: object, answer: Callable[[], T]) -> T:
        key = digest(question)
        if key not in self._answers:
            try:
                self._answers[key] = answer()
            except GatecalError as error:
                self._answers[key] = error
        if isinstance(self._answers[key], GatecalError):
            raise self._answers[key]
        found: T = self._answers[key]
        return found

    def forget(self, kind: type) -> None:
        self._answers = {key: value for key, value in self._answers.items() if not isinstance(value, kind)}
