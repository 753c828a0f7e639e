"""How cells were read under version 1 of the candidates stage. Records of that time go on being asked so.

It makes some different values equal, such as 2.5 and 25, so no new table is read with it.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json

_LONGEST = 2000  # letters of a cell
_STAND_INS = ["nan", "null", "none", "n/a", "na", "<na>", "nat"]  # as programs write an empty cell
_MONTHS = {name: i for i, name in enumerate(re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec"), 1)}
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/., ]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})(?:[t ]\d\d:.*)?")
_AMOUNT = re.compile(r"[^\w-]{0,2}(-?\d{1,30}(?:\.\d+)?)\W{0,2}")
_INSIDE_A_WORD = "([\\p{L}\\p{N}])[-/.'\u2019]([\\p{L}\\p{N}])"


def as_today(kind: str | Json) -> Json:
    """Return a stored kind of field with today's keys. Version 1 stored only its name."""
    return {"name": kind, "is_released": True} if isinstance(kind, str) else kind


def normalised(cells: Any, kind: str) -> tuple[Any, None, Floats]:
    """Return the letters to compare, no spellings, and each cell's amount."""
    cells = _lowered(cells)
    amounts = np.full(len(cells), np.nan)
    if kind != "text":
        coded = pc.dictionary_encode(cells)
        distinct = coded.dictionary.to_pylist()
        read = [(_date if kind == "date" else _amount)(cell) or (cell, np.nan) for cell in distinct]
        cells = pa.array([text for text, _ in read], pa.large_string()).take(coded.indices)
        amounts = np.array([amount for _, amount in read], dtype=float)[coded.indices.to_numpy()]
    cells = pc.replace_substring_regex(cells, r"(^|\s)-(\d)", "\\1\u2212\\2")  # a minus stays
    for _ in range(2):  # "PS-LX350" and "PSLX350" are one code
        cells = pc.replace_substring_regex(cells, _INSIDE_A_WORD, r"\1\2")
    cells = pc.replace_substring_regex(cells, r"[^\p{L}\p{N}\p{M}\p{S}#%]+", " ")
    return pc.utf8_trim(cells, " "), None, amounts


def _lowered(cells: Any) -> Any:
    cells = pc.utf8_slice_codeunits(cells, 0, _LONGEST)
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), "[\u0300-\u036f]", "")
    cells = pc.utf8_lower(cells)
    return pc.if_else(pc.is_in(cells, pa.array(_STAND_INS, cells.type)), "", cells)


def _amount(cell: str) -> tuple[str, float] | None:
    found = _AMOUNT.fullmatch(re.sub(r",(?=\d{3}\b)", "", cell).replace(",", "."))
    if not found:
        return None
    return found[1].rstrip("0").rstrip(".") if "." in found[1] else found[1], float(found[1])


def _date(cell: str) -> tuple[str, float] | None:
    if not (found := _DATE.fullmatch(cell)):
        return None
    parts = list(found.groups())
    year = parts.pop(0 if len(parts[0]) == 4 and parts[0].isdigit() else 2)
    is_month_first = found[1] == year or not parts[0].isdigit()
    numbers = [int(part) if part.isdigit() else _MONTHS.get(part[:3], 0) for part in parts]
    if len(year) != 4 or not all(numbers):
        return None
    month, day = numbers if is_month_first or numbers[1] > 12 else numbers[::-1]
    return f"{year}{month:02}{day:02}", float(f"{year}{min(month, day):02}{max(month, day):02}")
