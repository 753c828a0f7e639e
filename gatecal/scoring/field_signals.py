"""One field of a pair's two sides, such as a brand or a price. An empty field is missing, and not different."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from gatecal.scoring.spelling import Amount, Details, amount_of, details_of, is_currency, spelled, without_accents
from gatecal.scoring.word_signals import Text, overlap, prepared

_AMOUNT = re.compile(r"\W{0,2}?(-?\d{1,30}(?:\.\d+)?)\W{0,2}")
_IDLE = {"Pc", "Pd", "Pe", "Pf", "Pi", "Po", "Ps", "Zl", "Zp", "Zs", "Cc", "Cf"}  # punctuation and spaces
_NAMES = ("equal", "letter_overlap", "containment", "numbers_differ", "amount_gap")


class _Cell(NamedTuple):
    text: Text
    letters: str  # all of them, however long the cell is
    details: Details
    amount: Amount | None


def field_signals(one: str, other: str, reads_values: bool = True) -> dict[str, float]:
    if not (one and other):
        return {**dict.fromkeys(_NAMES, math.nan), "missing": 1.0}
    values = _of_values(_read(one), _read(other)) if reads_values else _of_letters(one, other)
    return {**dict(zip(_NAMES, map(float, values), strict=True)), "missing": 0.0}


@lru_cache(4096)
def _read(cell: str) -> _Cell:
    spelling = spelled(cell)
    plain = without_accents(spelling)
    letters = "".join(letter for letter in plain if unicodedata.category(letter) not in _IDLE or letter in "#%")
    return _Cell(
        prepared(unicodedata.normalize("NFC", plain)), letters or plain, details_of(spelling), amount_of(spelling)
    )


def _of_values(a: _Cell, b: _Cell) -> tuple[float, ...]:
    """Labels seldom show that a sign or a unit matters, and nearly always that a number does. So those count as one."""
    gap = math.nan
    if a.amount and b.amount:
        signs = {a.amount.signs, b.amount.signs}
        same_signs = len(signs) == 1 or ("" in signs and is_currency(max(signs)))  # a currency may be left out
        is_equal = same_signs and a.amount.digits == b.amount.digits
        differ = not is_equal
        gap = _share_of_the_larger(a.amount.value, b.amount.value) if same_signs else 1.0
    else:
        numbers = (a.details.numbers, b.details.numbers)
        differ = bool(numbers[0] - numbers[1] and numbers[1] - numbers[0]) or a.details.signs != b.details.signs
        is_equal = a.letters == b.letters and not differ
    shorter, longer = sorted((a.letters, b.letters), key=len)
    containment = 1.0 if is_equal or (shorter in longer and not differ) else _shared_words(a.text, b.text)
    return is_equal, overlap(a.text.ngrams, b.text.ngrams), containment, differ, gap


def _of_letters(one: str, other: str) -> tuple[float, ...]:
    """The meaning that these signals have in a stored model without `reads_values`."""
    a = prepared(one)
    b = prepared(other)
    shorter, longer = sorted((a.letters, b.letters), key=len)
    gap = _gap(one, other)
    return (
        a.letters == b.letters if math.isnan(gap) else gap == 0,
        overlap(a.ngrams, b.ngrams),
        1.0 if shorter in longer else _shared_words(a, b),
        not (a.numbers <= b.numbers or b.numbers <= a.numbers) if math.isnan(gap) else gap > 0,
        gap,
    )


def _shared_words(a: Text, b: Text) -> float:
    return len(set(a.words) & set(b.words)) / max(min(len(set(a.words)), len(set(b.words))), 1)


def _share_of_the_larger(one: float, other: float) -> float:
    return abs(one - other) / (max(abs(one), abs(other)) or 1)


def _gap(*texts: str) -> float:
    """How far two amounts are apart, as a share of the larger; NaN for other texts."""
    plain = (re.sub(r",(?=\d{3}\b)", "", text).replace(",", ".") for text in texts)
    amounts = [float(found[1]) for text in plain if (found := _AMOUNT.fullmatch(text))]
    return _share_of_the_larger(*amounts) if len(amounts) == 2 else math.nan
