"""One field of a pair's two sides, such as a brand or a price. An empty field is missing, and not different."""

import math
import re

from gatecal.scoring.word_signals import overlap, prepared

_AMOUNT = re.compile(r"\W{0,2}?(-?\d{1,30}(?:\.\d+)?)\W{0,2}")
_NAMES = ("equal", "letter_overlap", "containment", "numbers_differ", "amount_gap")


def field_signals(one: str, other: str) -> dict[str, float]:
    if not (one and other):
        return {**dict.fromkeys(_NAMES, math.nan), "missing": 1.0}
    a = prepared(one)
    b = prepared(other)
    shorter, longer = sorted((a.letters, b.letters), key=len)
    shared = len(set(a.words) & set(b.words)) / max(min(len(set(a.words)), len(set(b.words))), 1)
    gap = _gap(one, other)
    values = (
        a.letters == b.letters if math.isnan(gap) else gap == 0,
        overlap(a.runs, b.runs),
        1.0 if shorter in longer else shared,
        not (a.numbers <= b.numbers or b.numbers <= a.numbers) if math.isnan(gap) else gap > 0,
        gap,
    )
    return {**dict(zip(_NAMES, map(float, values), strict=True)), "missing": 0.0}


def _gap(*texts: str) -> float:
    """How far two amounts are apart, as a share of the larger; NaN for other texts."""
    plain = (re.sub(r",(?=\d{3}\b)", "", text).replace(",", ".") for text in texts)
    amounts = [float(found[1]) for text in plain if (found := _AMOUNT.fullmatch(text))]
    return abs(amounts[0] - amounts[1]) / (max(map(abs, amounts)) or 1) if len(amounts) == 2 else math.nan
