"""The guards of a cache: which other prompts a reply may be served for. They need no label and no model.

    terms = ReuseTerms.of("I am Priya. Where is order 17?", "Priya, it has left.")
    terms.allow(Prompt.of("Priya here, where has order 17 got to?"))  # True; False for Tom, or for order 71

Both types hold only digests, so they can be stored without the texts.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from gatecal.base.digests import digest
from gatecal.serving.literals import literals
from gatecal.serving.words import Words, is_common

_DIGEST_LENGTH = 16


class Prompt(NamedTuple):
    """It holds what the guards read of a new prompt."""

    literals: str
    words: frozenset[str]

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(_literals_digest(text), _digests(Words.of(text).written))


class ReuseTerms(NamedTuple):
    """It holds what a prompt must have to be given another prompt's reply."""

    literals: str  # the numbers, codes, dates and signs of the reply's own prompt, in their order
    echoed: frozenset[str]  # the rare words of that prompt which the reply repeats

    @classmethod
    def of(cls, prompt: str, reply: str, read: Prompt | None = None) -> Self:
        """`read` is that prompt, if it has been read already."""
        return cls(read.literals if read else _literals_digest(prompt), _digests(echoed_words(prompt, reply)))

    def allow(self, prompt: Prompt, any_literals: bool = False) -> bool:
        """`any_literals` is for an answer of which `ignores_literals` holds."""
        return (any_literals or prompt.literals == self.literals) and self.echoed <= prompt.words


def ignores_literals(given_to: Iterable[str | None]) -> bool:
    """Return whether an answer does not turn on literals, from the `literals` of the prompts that it was given to.

    That follows only where answers are names, such as intents. Two free texts can be equal by chance, as "Yes." is.
    """
    return len(set(given_to)) > 1


def echoed_words(prompt: str, reply: str) -> set[str]:
    """Return the rare words that both have. A common word that is written as a name, such as Bill, counts as rare."""
    asked = Words.of(prompt)
    said = Words.of(reply)
    names = asked.capitalised | (said.capitalised - said.written)
    shared = asked.casefolded & said.casefolded
    return {word for word in shared if word in names or not is_common(word)}


def _literals_digest(text: str) -> str:
    return digest(literals(text))[:_DIGEST_LENGTH]


def _digests(words: Iterable[str]) -> frozenset[str]:
    return frozenset(digest(word)[:_DIGEST_LENGTH] for word in set(map(str.casefold, words)))
