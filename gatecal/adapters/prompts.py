"""The part in which two prompts differ. A long template that they share would make any two questions look alike."""

import re
from itertools import takewhile

_AFTER_A_BREAK = re.compile(r"(?<=\n)|(?<=[.!?:>] )|(?<=[。\uff01\uff1f\uff1a])")
_WORD = re.compile(r"\S+\s*|\s+")
_WORDS_OF_A_TEMPLATE = 12  # so many in a row are seldom shared by chance


def differing_parts(one: str, other: str) -> tuple[str, str] | None:
    """Return the prompts without the lines, sentences and long runs of words that they share at both ends.

    None if they fill a template differently in two places, since the text between those would hide both.
    """
    sides = _trimmed([_AFTER_A_BREAK.split(text) for text in (one, other)], 1)
    shared_inside = {piece.strip() for piece in sides[0][1:-1]} & {piece.strip() for piece in sides[1][1:-1]}
    words = _trimmed([_WORD.findall("".join(side)) for side in sides], _WORDS_OF_A_TEMPLATE)
    first, second = ("".join(side).strip() for side in words)
    return None if shared_inside - {""} or _runs(first) & _runs(second) else (first, second)


def _trimmed(sides: list[list[str]], least: int) -> list[list[str]]:
    """Drop the pieces that both start with, and those that both end with, where there are at least so many."""
    for _ in range(2):
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(*sides, strict=False)))
        sides = [side[shared if shared >= least else 0 :][::-1] for side in sides]
    return sides


def _runs(text: str) -> set[tuple[str, ...]]:
    words = text.split()
    return {tuple(words[i : i + _WORDS_OF_A_TEMPLATE]) for i in range(len(words) - _WORDS_OF_A_TEMPLATE + 1)}
