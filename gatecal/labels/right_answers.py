"""A sheet's `right_answer` cells, as the pool spells those answers."""

import warnings
from collections.abc import Callable, Collection
from functools import cached_property

from gatecal.base.digests import Json
from gatecal.base.texts import clean
from gatecal.errors import GatecalWarning, InputError
from gatecal.labels.entries import RIGHT, WRONG
from gatecal.labels.spreadsheet import is_same_cell
from gatecal.wording.numbers import listed

RIGHT_ANSWER = "right_answer"
NO_ANSWER = "none"


class RightAnswers:
    def __init__(self, sheet: str, answers: Callable[[], Collection[str]]) -> None:
        self._sheet = sheet
        self._fetch = answers
        self._found: dict[str, str] = {}

    def named(self, cell: str, offer: Json, label: str | None, where: str) -> str:
        """Return the answer that a cell names, which is empty for `none`. It must agree with any label beside it."""
        if not offer.get("served_answer"):
            raise InputError(f"{where}: this row was served no answer, so it takes no {RIGHT_ANSWER}. Fill in `label`.")
        if cell not in self._found:
            self._found[cell] = self._spelt(clean(cell))
        answer = self._found[cell]
        if label in (RIGHT, WRONG) and (label == RIGHT) != (answer == offer["served_answer"]):
            raise InputError(
                f"{where}: `label` calls the served answer {offer['served_answer'][:40]!r} {label}, and {RIGHT_ANSWER} "
                f"is {cell[:40]!r}. Mend one of them, or leave it empty. Nothing was stored."
            )
        return answer

    def warn_of_unknown_ones(self) -> None:
        if unknown := [repr(answer[:40]) for answer in self._found.values() if answer and answer not in self._answers]:
            message = (
                f"{self._sheet}: the pool has no answer {listed(unknown)}, so whatever such a row is served counts as "
                "wrong. If that is a misspelling, mend it and take the sheet again."
            )
            warnings.warn(message, GatecalWarning, stacklevel=5)

    @cached_property
    def _answers(self) -> Collection[str]:
        return self._fetch()

    def _spelt(self, typed: str) -> str:
        if typed in self._answers:
            return typed
        alike = [answer for answer in self._answers if is_same_cell(typed, answer)]
        return alike[0] if len(alike) == 1 else "" if typed.casefold() == NO_ANSWER else typed
