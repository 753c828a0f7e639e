"""A field's cells in the form in which they are compared: plain letters, and what they say as a number or a date."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.digests import Json
from gatecal.kinds.table import dates
from gatecal.kinds.table.rows import columns_of, places_by_source
from gatecal.old_formats import cells as old_cells
from gatecal.scoring.spelling import amount_of, is_currency, spelled, without_accents

TEXT = "text"
NUMBER = "number"
DATE = "date"

_SAMPLE = 500
_MOST = 0.8  # of a field's filled cells, for it to be of one kind
_STAND_INS = ["NaN", "NaT", "NULL", "null", "None"]  # as programs write an empty cell; Nan, Nat and Null are names
_STAND_INS_OR_WORDS = ["nan", "na", "none", "NA", "NONE"]
_LEAST_SHARE_OF_WORDS = 0.2  # of a field's cells that are written like one of those, for it to be a word there
# What people type where a form insists on a value.
_PLACEHOLDER = (
    r"^(#?n/[ak]|n\.a\.|<na>|\\n|\(?(unknown|not (known|given|provided|available|applicable|specified))\)?|tb[acd]"
    r"|(test|none|no-?e?mail|unknown|dummy)@(test|none|no-?e?mail|unknown|dummy|example|email)\.[a-z]+"
    r"|(0000-00-00|0001-01-01|1753-01-01|1899-12-3[01]|1900-01-01|9999-12-31|0?1[-/.]0?1[-/.]1900)([t ]00:00\S*)?"
    r"|\(?(0[-.() ]*){7,})$"
)
# Most cells have none of this, and only their letter case changes.
_NEEDS_SPELLING = (
    r"[^\x00-\x7f]|\d([-.,/:) ]+\d|['\"]| ?(m[WVPJ]|[KMGT]b))|(^|\W)[-.]\W?\d|(^|\W)[A-Za-z]{1,2}[-*](\W|$)"
    r"|\d[-)]$"
)
_MONTHS = re.findall(r"\w+", "january february march april may june july august september october november december")
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/., ]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})(?:[t ](\d\d?:.*))?"
)
_DIGITS_OF_A_DATE = re.compile(r"\d\D{0,16}\d\d|\d\d\D{1,16}\d")
_MIDNIGHT = re.compile(r"[0:.]+ ?(z|utc|[-+][\d:]+)?")
_INSIDE_A_WORD = r"([\p{L}\p{N}])[-/.']([\p{L}\p{N}])"
_PUNCTUATION = r"[^\p{L}\p{N}\p{M}\p{S}\p{Co}\x{10000}-\x{10ffff}#%]+"
_MIXED = re.compile(r"(?=\w*\d)(?=\w*[^\W\d])\w+")
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_LEAST_WORDS_OF_PROSE = 5
_MOST_CODES_IN_PROSE = 0.03


class Kind(NamedTuple):
    """It says how a field is written. A table's first version settles it."""

    name: str
    words: Sequence[str] = ()  # that would stand for an empty cell in another field
    currency: str = ""  # the usual one, which a cell may leave out
    has_decimal_commas: bool = False
    is_month_first: bool = False  # Only a record that has no `orders` goes by this.
    is_released: bool = False  # Such a field is read by `old_formats.cells`.
    orders: Mapping[str, str] = {}  # of each source's dates. A row from outside has the first.
    last_year: int = 0  # that a year of two digits can mean


class Cells(NamedTuple):
    letters: Any
    spellings: Any  # which still have their accents and punctuation; None in an old format
    amounts: Floats  # a date's is equal if its day and month are swapped


def stored_kinds(stored: Sequence[str | Json]) -> list[Kind]:
    return [Kind(**old_cells.as_today(kind)) for kind in stored]


def kinds_of(rows: Any, fields: int) -> list[Kind]:
    sources = places_by_source(rows)
    return [kind_of(cells, sources) for cells in columns_of(rows, fields)]


def columns_to_compare(rows: Any, kinds: Sequence[Kind]) -> list[Any]:
    """Return the rows' fields, with the dates of all sources written alike."""
    sources = places_by_source(rows)
    return [
        _with_dates_alike(cells, kind, sources) if kind.orders and sources else cells
        for cells, kind in zip(columns_of(rows, len(kinds)), kinds, strict=True)
    ]


def _with_dates_alike(cells: Any, kind: Kind, sources: Mapping[str, Ints]) -> Any:
    columns = _by_source(cells, sources)
    # A source may have been added since the table's first version.
    orders = kind.orders if columns.keys() <= kind.orders.keys() else {**dates.orders_of(columns), **kind.orders}
    parts = [dates.as_iso(column, orders[name], kind.last_year) for name, column in columns.items()]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(list(sources.values()))))


def _by_source(cells: Any, sources: Mapping[str, Ints]) -> dict[str, Any]:
    cells = _without_stand_ins(pa.chunked_array(cells).combine_chunks(), ())
    return {name: cells.take(places) for name, places in sources.items()}


def kind_of(cells: Any, sources: Mapping[str, Ints] | None = None) -> Kind:
    some = _without_stand_ins(cells[:: len(cells) // (4 * _SAMPLE) + 1], ())
    filled = [cell for cell in some.to_pylist() if cell]
    sample = filled[:: len(filled) // _SAMPLE + 1]

    def share(test: Callable[[str], object]) -> float:
        return sum(map(bool, map(test, sample))) / max(len(sample), 1)

    may_be_dates = share(_DIGITS_OF_A_DATE.search) >= _MOST
    if may_be_dates and max(share(lambda cell: _date(cell, False)), dates.share_of_dates(sample)) >= _MOST:
        columns = _by_source(cells, sources or {"": np.arange(len(cells))})
        orders = dates.orders_of(columns)
        return Kind(DATE, orders=orders, last_year=dates.last_year_of(columns, orders))
    amounts = [amount for cell in sample if (amount := amount_of(spelled(cell)))]
    if sample and len(amounts) >= _MOST * len(sample):
        currencies = Counter(sorted(amount.signs for amount in amounts if is_currency(amount.signs)))
        commas, points = (share(re.compile(rf"\d{mark}\d\d?\D*$").search) for mark in (",", r"\."))
        usual = max(currencies, key=currencies.__getitem__, default="")
        return Kind(NUMBER, currency=usual, has_decimal_commas=commas > 0 and not points)
    lower = share(lambda cell: cell.islower() and cell.replace(" ", "").isalpha()) >= _LEAST_SHARE_OF_WORDS
    upper = share(lambda cell: cell.isupper() and cell.replace(" ", "").isalpha()) >= _LEAST_SHARE_OF_WORDS
    return Kind(TEXT, [word for word in _STAND_INS_OR_WORDS if (lower if word.islower() else upper)])


def is_prose(fields: list[Any]) -> bool:
    """Return whether one field holds nearly all that a row says, in running text. A duplicate may be reworded."""
    samples = [cells[:: len(cells) // _SAMPLE + 1].to_pylist() for cells in fields]
    sizes = [sum(map(len, sample)) for sample in samples]
    longest = samples[int(np.argmax(sizes))]
    words = sum(max(len(cell.split()), len(cell.encode()) // 8) for cell in longest)  # some scripts have no spaces
    codes = sum(len(_MIXED.findall(cell)) for cell in longest)
    is_long = words >= _LEAST_WORDS_OF_PROSE * len(longest)
    return is_long and max(sizes) >= _MOST * sum(sizes) and codes <= _MOST_CODES_IN_PROSE * words


def normalised(cells: Any, kind: Kind) -> Cells:
    if kind.is_released:
        return Cells(*old_cells.normalised(cells, kind.name))
    cells = _without_stand_ins(cells, kind.words)
    if kind.orders:
        cells = dates.as_iso(cells, kind.orders[min(kind.orders)], kind.last_year)
    if kind.name == TEXT:
        spellings = _changed(pc.ascii_lower(cells), cells, _NEEDS_SPELLING, spelled)
        amounts = np.full(len(cells), np.nan)
    else:
        coded = pc.dictionary_encode(cells)
        read = [_read(cell, kind) or (spelled(cell), np.nan) for cell in coded.dictionary.to_pylist()]
        spellings = pa.array([text for text, _ in read], pa.large_string()).take(coded.indices)
        amounts = np.array([amount for _, amount in read], dtype=float)[coded.indices.to_numpy()]
    letters = _changed(spellings, spellings, r"[\x{300}-\x{36f}]", without_accents)
    for _ in range(2):  # "PS-LX350" and "PSLX350" are one code
        letters = pc.replace_substring_regex(letters, _INSIDE_A_WORD, r"\1\2")
    return Cells(pc.utf8_trim(pc.replace_substring_regex(letters, _PUNCTUATION, " "), " "), spellings, amounts)


def stands_for_nothing(cells: Any) -> Mask:
    """Return which cells of a whole column are empty, or hold a placeholder."""
    return np.asarray(pc.equal(_without_stand_ins(cells, kind_of(cells).words), ""))


def _without_stand_ins(cells: Any, words: Sequence[str]) -> Any:
    stand_ins = pa.array([word for word in _STAND_INS + _STAND_INS_OR_WORDS if word not in words], cells.type)
    is_placeholder = pc.match_substring_regex(cells, _PLACEHOLDER, ignore_case=True)
    return pc.if_else(pc.or_(pc.is_in(cells, stand_ins), is_placeholder), "", cells)


def _changed(others: Any, cells: Any, pattern: str, change: Callable[[str], str]) -> Any:
    """Python is slow, so only the cells that have the pattern go through it. The rest come from `others`."""
    has_it = pc.match_substring_regex(cells, pattern)
    coded = pc.dictionary_encode(cells.filter(has_it))
    changed = pa.array(map(change, coded.dictionary.to_pylist()), cells.type)
    return pc.replace_with_mask(others, has_it, changed.take(coded.indices))


def _read(cell: str, kind: Kind) -> tuple[str, float] | None:
    if kind.name == DATE:
        return _date(cell, kind.is_month_first)
    if not (amount := amount_of(spelled(cell.translate(_SWAPPED_MARKS) if kind.has_decimal_commas else cell))):
        return None
    return amount.signs.replace(kind.currency, "") + amount.digits, amount.value


def _date(cell: str, is_month_first: bool) -> tuple[str, float] | None:
    """Return a date as it is compared. It may be one that no calendar has, through a slip."""
    if not (found := _DATE.fullmatch(cell.lower())):
        return None
    *parts, time = found.groups("")
    is_year_first = len(parts[0]) == 4 and parts[0].isdigit()
    year = parts.pop(0 if is_year_first else 2)
    numbers = [int(part) if part.isdigit() else _month(part) for part in parts]
    if len(year) != 4 or not all(numbers):
        return None
    is_month_first = is_year_first or not parts[0].isdigit() or (is_month_first and parts[1].isdigit())
    month, day = numbers if is_month_first or numbers[1] > 12 else numbers[::-1]
    time = "" if not time or _MIDNIGHT.fullmatch(time) else " " + spelled(re.sub(r"(:\d\d):00(\.0+)?\b", r"\1", time))
    return f"{year}{month:02}{day:02}{time}", float(f"{year}{min(month, day):02}{max(month, day):02}")


def _month(name: str) -> int:
    return next((number for number, month in enumerate(_MONTHS, 1) if month.startswith(name)), 0)
