"""Cutting passages into overlapping windows that fit a model's token limit."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask

TooLong = Callable[[Sequence[str]], Mask | Sequence[bool]]

_ASSUMED_LIMIT = 512
_OVERLAP = 200  # characters that two neighbouring windows share, which is about a sentence
_SHORTEST = 16  # A window of so few characters is not cut again, whatever the model says of it.
_SPACE = re.compile(r"\s")
_TOKEN = re.compile(r"[A-Za-z]{1,5}|\S")


class Windows(NamedTuple):
    """The windows of some passages, in the passages' order. Each passage has at least one."""

    texts: list[str]
    passages: Ints  # the position of each window's passage

    def best(self, scores: Floats) -> Floats:
        """Return each passage's best score. The last axis of `scores` has one for each window."""
        if not len(self.passages):
            return scores
        return np.fmax.reduceat(scores, np.flatnonzero(np.diff(self.passages, prepend=-1)), axis=-1)


def cut_windows(passages: Sequence[str], too_long: TooLong | None = None) -> Windows:
    """Halve each passage until its windows fit. One that fits is its own window, unchanged.

    `too_long` says which of some texts the model would truncate, its prefix included. With a `Tokenizer`, that is
    `lambda texts: tokenizer.encode(texts)[1]`. For a model whose tokenizer is unknown, give `estimated(limit)`.
    """
    too_long = too_long or estimated()
    done = []
    spans = [(passage, 0, len(text)) for passage, text in enumerate(passages)]
    while spans:
        verdicts = too_long([passages[passage][start:end] for passage, start, end in spans])
        halves = []
        for (passage, start, end), is_long in zip(spans, verdicts, strict=True):
            if is_long and end - start > _SHORTEST:
                halves += [(passage, *half) for half in _halves(passages[passage], start, end)]
            else:
                done.append((passage, start, end))
        spans = halves
    done.sort()
    texts = [passages[passage][start:end] for passage, start, end in done]
    return Windows(texts, np.array([passage for passage, _, _ in done], dtype=np.int64))


def estimated(limit: int | None = None) -> TooLong:
    """Return a cautious `too_long` that needs no tokenizer: five Latin letters, or any other sign, are one token."""
    most = 0.9 * (limit or _ASSUMED_LIMIT)
    return lambda texts: [len(text) > most and len(_TOKEN.findall(text)) > most for text in texts]


def _halves(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Return two spans that overlap in the middle. They end at spaces, where the text has some."""
    middle = (start + end) // 2
    reach = min(_OVERLAP // 2, (end - start) // 8)
    after = _SPACE.search(text, middle + reach, middle + 2 * reach)
    before = list(_SPACE.finditer(text, middle - 2 * reach, middle - reach))
    return [(start, after.start() if after else middle + reach), (before[-1].end() if before else middle - reach, end)]
