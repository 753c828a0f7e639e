"""A text's words, and which of them are common."""

import re
import unicodedata
from functools import cache
from importlib.resources import files
from itertools import groupby, pairwise

from gatecal.base.scripts import is_wide, other_script

_ACCENTS = re.compile("[\u0300-\u036f]")
_ESCAPES = re.compile(r"\\[nrt]")  # as a reply in JSON has them
_UNSPACED = {"THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
_SENTENCE_END = re.compile(r"[.!?:]\W*\s\W*$|\n\W*$|^\W*$")


def is_common(word: str) -> bool:
    """Return whether it is an everyday word of English. No word of another language is known to be common."""
    word = word.casefold()
    return word in _common_words() or word.removesuffix("s") in _common_words()


def starts_a_sentence(text: str, position: int) -> bool:
    return bool(_SENTENCE_END.search(text[max(position - 8, 0) : position]))


def words_of(text: str) -> list[tuple[str, bool]]:
    """Return each word of two letters or more, without its accents, and whether it starts a sentence.

    Where no spaces set the words apart, any two letters in a row count as one.
    """
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", _ESCAPES.sub("\n", text))))
    found = []
    position = 0
    for kind, group in groupby(plain, _kind_of):
        run = "".join(group)
        if kind == "unspaced":
            found += [(first + second, False) for first, second in pairwise(run)]
        elif kind and len(run) > 1:
            found.append((run, starts_a_sentence(plain, position)))
        position += len(run)
    return found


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
