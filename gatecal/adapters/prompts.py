"""What is compared of a prompt: a message's text, and the part in which two texts differ."""

import re
from itertools import takewhile
from typing import Any

_AFTER_A_BREAK = re.compile(r"(?<=\n)|(?<=[.!?:>] )|(?<=[。\uff01\uff1f\uff1a])")
_WORD = re.compile(r"\S+\s*|\s+")
_WORDS_OF_A_TEMPLATE = 12  # so many in a row are seldom shared by chance
_PLAIN_KEYS = {"type", "text", "id", "cache_control"}  # of a text block; any other key may change the reply


def text_of(content: object) -> str:
    """Return a message's text, as a string or in blocks. It is empty if there is anything else, such as an image."""
    texts: list[Any] = []
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict) and block.get("type") == "text" and set(block) <= _PLAIN_KEYS:
            texts.append(block.get("text"))
        else:
            texts.append(block)
    return "\n".join(texts) if all(isinstance(text, str) for text in texts) else ""


def differing_parts(one: str, other: str) -> tuple[str, str] | None:
    """Return the prompts without the lines, sentences and long runs of words that they share at both ends.

    A long template would make any two questions look alike.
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
