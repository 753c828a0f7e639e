"""The form in which a text is compared and embedded, whether it comes from a file or from a caller."""

import unicodedata


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").strip()
