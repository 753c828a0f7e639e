"""Whether a cell that comes back is the one that was handed out, after all that a spreadsheet does to it."""

import math
import re
import unicodedata
from decimal import Decimal

_LONGEST_CELL = 32_000  # Excel cuts a longer one
_TYPOGRAPHY = str.maketrans(dict(zip("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---", strict=True)))
_READ_AS_EMPTY = {"na", "n/a", "nan", "null", "none", "<na>", "#n/a", "#na"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_TIME = re.compile(rf"(?=.*\d)(?:\d+|{_MONTH})(?:[-/.:, t+]+(?:\d+|{_MONTH}))+ ?(?:z|am|pm|utc)?")
_DIGITS_AT_LEAST = 5  # that a spreadsheet shows of a long number


def is_same_cell(returned: str, shown: str) -> bool:
    cell = _plain(returned)
    original = _plain(shown)
    if cell == original or cell in map(_plain, _in_another_encoding(shown)):
        return True
    if not cell:
        return original in _READ_AS_EMPTY or original.startswith("=")  # a formula that was saved with no value
    if len(returned) >= _LONGEST_CELL:
        return original.startswith(cell)
    if cell.startswith(("#", "err:")):  # a text that was run as a formula
        return original.startswith(("=", "+", "-", "@"))
    return _is_same_number(cell, original) or _is_same_date(cell, original)


def _plain(text: str) -> str:
    text = re.sub(r"_x00[01][0-9a-f]_|[\x00-\x1f]", " ", unicodedata.normalize("NFKC", text), flags=re.IGNORECASE)
    return " ".join(text.translate(_TYPOGRAPHY).casefold().split()).lstrip("'")


def _in_another_encoding(text: str) -> list[str]:
    """Return how the text reads when UTF-8 is taken for a legacy encoding, and when it is saved in one."""
    if text.isascii():
        return []
    content = text.encode()
    windows = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in content)
    return [windows, content.decode("mac_roman"), text.encode("cp1252", "replace").decode("cp1252")]


def _is_same_number(cell: str, original: str) -> bool:
    shown = _as_number(original, "")
    if shown is None:
        return False
    for found in (_as_number(cell, ""), _as_number(cell, ".")):  # a comma parts thousands, or decimals
        if found is not None:
            _, digits, exponent = found.as_tuple()
            is_rounded = len(digits) >= _DIGITS_AT_LEAST or "e" in cell
            allowed = 10.0 ** int(exponent) / 2 if is_rounded else 0
            if math.isclose(found, shown, rel_tol=1e-14, abs_tol=allowed):
                return True
    return False


def _as_number(text: str, comma: str) -> Decimal | None:
    text = {"true": "1", "false": "0"}.get(text, text).strip("$€£ ").replace(",", comma)
    if not _NUMBER.fullmatch(text.removesuffix("%")):
        return None
    return Decimal(text[:-1]) / 100 if text.endswith("%") else Decimal(text)


def _is_same_date(cell: str, original: str) -> bool:
    """A date that has been given another form cannot be compared. One in the same form can."""
    if _NUMBER.fullmatch(original) or not _DATE_OR_TIME.fullmatch(original):
        return False
    if not (_DATE_OR_TIME.fullmatch(cell) or _NUMBER.fullmatch(cell)):
        return False
    if re.sub(r"\d+", "0", cell) != re.sub(r"\d+", "0", original):
        return True
    numbers = [sorted(int(number[-2:]) for number in re.findall(r"\d+", side)) for side in (cell, original)]
    return numbers[0] == numbers[1]
