"""Rows side by side, field by field, with the words in which they differ."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

_WORD = re.compile(r"\w{1,40}\s*|\W\s*")
_LONGEST_ALIKE = 70  # letters
_LONGEST_DIFFERENT = 200
_MOST_PARTS = 24


class Part(NamedTuple):
    text: str
    differs: bool


class Comparison(NamedTuple):
    caption: str
    names: list[str]  # of the rows
    fields: dict[str, list[list[Part]]]  # A field has a cell for each row, or one cell where all agree.


def compare(caption: str, names: list[str], fields: Mapping[str, Sequence[str]]) -> Comparison:
    """Each row is compared with the first. A field that is empty in all of them is left out."""
    return Comparison(caption, names, {name: _cells(values) for name, values in fields.items() if any(values)})


def _cells(values: Sequence[str]) -> list[list[Part]]:
    words = [_WORD.findall(value) for value in values]
    if len(set(values)) == 1:
        return [_parts(words[0], set())]
    first, *others = ([word.strip() for word in cell] for cell in words)
    marked: list[set[int]] = [set() for _ in values]
    for own, other in zip(marked[1:], others, strict=True):
        # An empty cell says nothing against any word.
        changes = SequenceMatcher(None, first, other).get_opcodes() if first and other else []
        for change, start, end, other_start, other_end in changes:
            if change != "equal":
                marked[0].update(range(start, end))
                own.update(range(other_start, other_end))
    return list(map(_parts, words, marked))


def _parts(words: list[str], marked: set[int]) -> list[Part]:
    """Each stretch is shortened by itself, so that a long one hides none of those after it."""
    parts = []
    for differs, places in groupby(range(len(words)), marked.__contains__):
        text = "".join(words[place] for place in places)
        longest = _LONGEST_DIFFERENT if differs else _LONGEST_ALIKE
        is_long = len(text) > longest + 10
        parts.append(Part(f"{text[: longest // 2]} … {text[-longest // 2 :]}" if is_long else text, differs))
    return parts[:_MOST_PARTS] + [Part(" …", False)] * (len(parts) > _MOST_PARTS)
