"""A text's words, and which of them are common."""

import re
import unicodedata
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple, Self

from gatecal.base.scripts import is_wide, other_script

_ACCENTS = re.compile("[\u0300-\u036f]")
_ESCAPES = re.compile(r"\\[nrt]")  # as a reply in JSON has them
_UNSPACED = {"THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
_NOT_IN_LOWER_CASE = re.compile(r"[^ a-z](?<![^ ].)[^ ]+")  # a word that starts with none of a to z
_SENTENCE_END = re.compile(r"[.!?:]\W*\s\W*$|\n\W*$|^\W*$")


def is_common(word: str) -> bool:
    """Return whether it is an everyday word of English. No word of another language is known to be common."""
    word = word.casefold()
    return word in _common_words() or word.removesuffix("s") in _common_words()


def starts_a_sentence(text: str, position: int) -> bool:
    return bool(_SENTENCE_END.search(text[max(position - 8, 0) : position]))


class Words(NamedTuple):
    """These are a text's words of two letters or more, without their accents."""

    written: set[str]
    capitalised: set[str]  # those with a capital where no sentence starts, casefolded

    @classmethod
    def of(cls, text: str) -> Self:
        """Where no spaces set the words apart, any two letters in a row count as a word."""
        plain = _ESCAPES.sub("\n", text)
        plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", plain)))
        characters = set(plain)
        letters, unspaced = (
            plain.translate({ord(one): one if _kind_of(one) == kind else " " for one in characters})
            for kind in ("letter", "unspaced")
        )
        written = {word for word in set(letters.split()) if len(word) > 1}
        written.update(first + second for run in unspaced.split() for first, second in pairwise(run))
        capitalised = {
            word[0].casefold()
            for word in _NOT_IN_LOWER_CASE.finditer(letters)
            if word[0].istitle() and not starts_a_sentence(plain, word.start())
        }
        return cls(written, capitalised)

    @property
    def casefolded(self) -> set[str]:
        return set(map(str.casefold, self.written))


def is_unspaced(character: str) -> bool:
    """Return whether it is a letter of a script that runs its words together."""
    return is_wide(character) or other_script(character) in _UNSPACED


@cache
def _kind_of(character: str) -> str | None:
    if is_unspaced(character):
        return "unspaced"
    return "letter" if character.isalpha() or other_script(character) else None


@cache
def _common_words() -> frozenset[str]:
    _credit, *words = files("gatecal.serving").joinpath("common_words.txt").read_text("utf-8").splitlines()
    return frozenset(words)
