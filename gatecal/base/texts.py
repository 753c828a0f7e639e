"""The form in which a text is compared and embedded, whether it comes from a file or from a caller."""

import re
import unicodedata


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").strip()


def as_text(cell: object) -> str:
    if cell is None:
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def plain(name: object) -> str:
    """Return a column's name without letter case, spacing, a byte-order mark or the # of NumPy's header."""
    return re.sub(r"^#|[\s_\-\ufeff]+", "", unicodedata.normalize("NFC", str(name))).casefold()
