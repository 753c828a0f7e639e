"""A field's dates, rewritten as 1984-03-17. Each source writes its day, month and year in one order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
_ANY_CENTURY = 2068  # as the last year, which is C's own choice
_SAMPLE = 5000
_RARE = 0.01  # of the years at either end, which may be slips


def as_iso(cells: Any, order: str, last_year: int) -> Any:
    """A year of two digits lies in the hundred up to `last_year`. A cell that is no date stays as it is."""
    coded = pc.dictionary_encode(cells)
    found = _parsed(coded.dictionary, order)
    years = found["year"].mask(found["is_short"], last_year - (last_year - found["year"]) % 100)
    dates = years.astype(str).str.zfill(4) + "-" + found["month"].astype(str) + "-" + found["day"].astype(str)
    texts = pa.array((dates + " " + found["time"]).str.rstrip().reindex(range(len(coded.dictionary))), cells.type)
    return pc.coalesce(texts, coded.dictionary).take(coded.indices)


def share_of_dates(sample: Sequence[str]) -> float:
    """Return the share of the cells that are a date in some order."""
    cells = pa.array(sample, pa.large_string())
    return len({place for order in _ORDERS for place in _parsed(cells, order).index}) / max(len(sample), 1)


def orders_of(columns: Mapping[str, Any]) -> dict[str, str]:
    """Return each source's order: that in which most of its cells are dates.

    Of equals, it is the one that shares most dates with the other sources, and then the one with the fewest years.
    """
    read = {name: {order: _parsed(_distinct(cells), order) for order in _ORDERS} for name, cells in columns.items()}
    orders: dict[str, str] = {}

    def merit(name: str, order: str) -> tuple[int, int, int]:
        own = read[name][order]
        others = [_days(read[other][theirs]) for other, theirs in orders.items() if other != name]
        return int(own["is_own"].sum()), len(_days(own) & set().union(*others)), -own["year"].nunique()

    def is_in_doubt(name: str) -> bool:
        return len({frozenset(_days(found)) for found in read[name].values() if found["is_own"].all()}) > 1

    for name in sorted(columns, key=is_in_doubt):
        orders[name] = max(_ORDERS, key=lambda order: merit(name, order))
    return {name: orders[name] for name in columns}


def last_year_of(columns: Mapping[str, Any], orders: Mapping[str, str]) -> int:
    """Return the end of the hundred years that lie around the field's own."""
    found = pd.concat([_parsed(_distinct(cells), orders[name]) for name, cells in columns.items()])
    if len(whole := found["year"][~found["is_short"]]):
        first, last = whole.quantile([_RARE, 1 - _RARE]).astype(int)
        return int(max(last, (first + last) // 2 + 50))
    if not len(years := np.unique(found["year"] % 100)):
        return _ANY_CENTURY
    gaps = np.diff(years, append=years[0] + 100)  # No year is written in the longest, so the century turns there.
    return int(2000 + (years[gaps.argmax()] + gaps.max() // 2) % 100)


def _distinct(cells: Any) -> Any:
    distinct = pc.unique(cells)
    return distinct[:: len(distinct) // _SAMPLE + 1]


def _days(found: pd.DataFrame) -> set[int]:
    return set((found["year"] % 100 * 10_000 + found["month"] * 100 + found["day"]).tolist())


def _parsed(cells: Any, order: str) -> pd.DataFrame:
    """Return the parts of those cells that are dates, under their places."""
    parts = pc.extract_regex(pc.utf8_lower(cells), _DATE_AND_TIME)
    texts = pc.struct_field(parts, "date")
    for pattern, replacement in _TO_THREE_PARTS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    texts = pc.utf8_trim_whitespace(texts)
    is_shaped = pc.fill_null(pc.match_substring_regex(texts, r"^\w{1,4} \w{1,3} \d{1,4}$"), False)
    left = pd.Series(texts.filter(is_shaped).to_pylist(), np.flatnonzero(is_shaped), dtype=object)
    found = np.zeros((len(cells), 5), dtype=int)
    for form in (*_ORDERS[order], *_OTHER_FORMATS):
        if left.empty:
            break
        dates = pd.to_datetime(left, format=form, errors="coerce").dropna()
        is_own = form in _ORDERS[order] or form not in _OTHER_FORMATS[-2:]
        found[dates.index, :3] = np.column_stack([dates.dt.year, dates.dt.month, dates.dt.day])
        found[dates.index, 3:] = "%y" in form, is_own
        left = left.drop(dates.index)
    frame = pd.DataFrame(found, columns=["year", "month", "day", "is_short", "is_own"])
    frame = frame.astype({"is_short": bool, "is_own": bool}).assign(time=pc.struct_field(parts, "time").to_pandas())
    return frame[frame["month"] > 0]
