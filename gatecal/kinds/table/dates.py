"""A field's dates, rewritten as 1984-03-17. Each source writes its day, month and year in one order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Ints, Mask

# An order's own formats. A date that fits none is tried in the other ones.
_ORDERS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%d %b %y"),
    "ymd": ("%y %m %d", "%y %b %d", "%d %m %Y"),
}
_OTHER_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%d %m %Y", "%m %d %Y")
_DATE_AND_TIME = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(?P<date>.{5,24}?)(?:,?[t :](?P<time>\d\d?:\d\d.*))?$"
_TO_THREE_PARTS = (
    (r"^((?:18|19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"(\d)(?:st|nd|rd|th)\b(?: of)?", r"\1"),
    (r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?", r" \1 "),
    (r"[-/.,' ]+", " "),
)
_ISO_OR_EMPTY = r"^(\d{4}-\d\d-\d\d([T ]\d\d:.*)?)?$"
_ANY_CENTURY = 2068  # as the last year, which is C's own choice
_SAMPLE = 5000
_RARE = 0.01  # of the years at either end, which may be slips


class _Dates(NamedTuple):
    """These are the cells of a column that are dates."""

    places: Ints
    year: Ints
    month: Ints
    day: Ints
    is_short: Mask  # Its year has two digits.
    is_own: Mask  # It is written in the order that was tried.
    time: Any

    @property
    def days(self) -> frozenset[int]:
        """Return each date as a number, without its century."""
        return frozenset((self.year % 100 * 10_000 + self.month * 100 + self.day).tolist())


def as_iso(cells: Any, order: str, last_year: int) -> Any:
    """A year of two digits lies in the hundred up to `last_year`. A cell that is no date stays as it is."""
    is_open = pc.invert(pc.match_substring_regex(cells, _ISO_OR_EMPTY))
    coded = pc.dictionary_encode(cells.filter(is_open))
    if not len(coded):
        return cells
    texts = coded.dictionary.to_pylist()
    found = _parsed(coded.dictionary, order)
    for place, year, month, day, is_short, _, time in zip(*(part.tolist() for part in found), strict=True):
        whole_year = last_year - (last_year - year) % 100 if is_short else year
        texts[place] = f"{whole_year:04}-{month:02}-{day:02} {time}".rstrip()
    return pc.replace_with_mask(cells, is_open, pa.array(texts, cells.type).take(coded.indices))


def share_of_dates(sample: Sequence[str]) -> float:
    """Return the share of the cells that are a date in some order."""
    cells = pa.array(sample, pa.large_string())
    return len({place for order in _ORDERS for place in _parsed(cells, order).places}) / max(len(sample), 1)


def orders_of(columns: Mapping[str, Any]) -> dict[str, str]:
    """Return each source's order: that in which most of its cells are dates.

    Of equals, it is the one that shares most dates with the other sources, and then the one with the fewest years.
    """
    read = {name: {order: _parsed(_distinct(cells), order) for order in _ORDERS} for name, cells in columns.items()}
    orders: dict[str, str] = {}

    def merit(name: str, order: str) -> tuple[int, int, int]:
        own = read[name][order]
        others = [read[other][theirs].days for other, theirs in orders.items() if other != name]
        return int(own.is_own.sum()), len(own.days & set().union(*others)), -len(set(own.year))

    def is_in_doubt(name: str) -> bool:
        return len({found.days for found in read[name].values() if len(found.places) and found.is_own.all()}) > 1

    for name in sorted(columns, key=is_in_doubt):
        orders[name] = max(_ORDERS, key=lambda order: merit(name, order))
    return {name: orders[name] for name in columns}


def last_year_of(columns: Mapping[str, Any], orders: Mapping[str, str]) -> int:
    """Return the end of the hundred years that lie around the field's own."""
    found = [_parsed(_distinct(cells), orders[name]) for name, cells in columns.items()]
    if len(whole := np.concatenate([one.year[~one.is_short] for one in found])):
        first, last = np.quantile(whole, [_RARE, 1 - _RARE]).astype(int)
        return int(max(last, (first + last) // 2 + 50))
    if not len(years := np.unique(np.concatenate([one.year for one in found]) % 100)):
        return _ANY_CENTURY
    gaps = np.diff(years, append=years[0] + 100)  # No year is written in the longest, so the century turns there.
    return int(2000 + (years[gaps.argmax()] + gaps.max() // 2) % 100)


def _distinct(cells: Any) -> Any:
    distinct = pc.unique(cells)
    return distinct[:: len(distinct) // _SAMPLE + 1]


def _parsed(cells: Any, order: str) -> _Dates:
    parts = pc.extract_regex(pc.utf8_lower(cells), _DATE_AND_TIME)
    texts = pc.struct_field(parts, "date")
    for pattern, replacement in _TO_THREE_PARTS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    texts = pc.utf8_trim_whitespace(texts)
    left = np.flatnonzero(pc.fill_null(pc.match_substring_regex(texts, r"^\w{1,4} \w{1,3} \d{1,4}$"), False))
    texts = texts.to_numpy(zero_copy_only=False)
    found = np.zeros((5, len(cells)), dtype=int)
    for form in (*_ORDERS[order], *_OTHER_FORMATS):
        if not len(left):
            break
        dates = pd.to_datetime(texts[left], format=form, errors="coerce")
        if (fits := dates.notna()).any():
            dates = dates[fits]
            is_own = form in _ORDERS[order] or form not in _OTHER_FORMATS[-2:]
            found[:, left[fits]] = np.broadcast_arrays(dates.year, dates.month, dates.day, "%y" in form, is_own)
            left = left[~fits]
    places = np.flatnonzero(found[1])
    year, month, day, is_short, is_in_order = found[:, places]
    times = pc.struct_field(parts, "time").take(places).to_numpy(zero_copy_only=False)
    return _Dates(places, year, month, day, is_short > 0, is_in_order > 0, times)
