"""A request and its reply, as every front hands them to the cache."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from gatecal.base.digests import digest
from gatecal.serving.reuse import Prompt


class Request:
    """`context` is all that must be equal, as JSON values by name. `forget` goes by the names in `owned_by`."""

    def __init__(
        self, text: str, context: Mapping[str, object], has_named_answers: bool, owned_by: tuple[str, ...] | None = None
    ) -> None:
        self.text = text
        self.has_named_answers = has_named_answers
        self.owners = owners_of({name: context[name] for name in owned_by or context})
        self._context = digest(context, has_named_answers)
        self.key = digest(self._context, text)

    @cached_property
    def prompt(self) -> Prompt:
        return Prompt.of(self.text)

    @cached_property
    def scope(self) -> str:
        """A free text is never served for other literals, so those part the scope, and cost no call of the judge."""
        return self._context if self.has_named_answers else digest(self._context, self.prompt.literals)


class Reply(NamedTuple):
    body: str  # what a hit gives back
    text: str  # what it says, for the guards and the judge
    tokens: int = 0  # what the call has cost
    name: str | None = None  # for a named answer that is fit to be shown in `status`


def owners_of(context: Mapping[str, object]) -> list[str]:
    return [digest(name, value) for name, value in context.items()]
