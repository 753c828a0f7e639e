"""Which writing system a letter belongs to."""

import unicodedata
from functools import cache

HAN = "CJK"

# Latin letters, and signs that any script uses.
_NOT_OTHER = {"LATIN", "COMBINING", "VARIATION", "MODIFIER", ""}


@cache
def other_script(character: str) -> str | None:
    """Return the script of a letter or a vowel sign, such as "CYRILLIC". Latin and all else give None."""
    plain = unicodedata.normalize("NFKC", character)[0]
    if unicodedata.category(plain) not in ("Lu", "Ll", "Lo", "Mn", "Mc"):
        return None
    script = unicodedata.name(plain, "").partition(" ")[0]
    return None if script in _NOT_OTHER else script


def other_scripts(text: str) -> list[str]:
    """Return the script of each letter of the text that is not Latin."""
    return [] if text.isascii() else list(filter(None, map(other_script, text)))


def is_wide(character: str) -> bool:
    """Return whether it is a letter of Chinese, Japanese or Korean, where spaces do not set words apart."""
    return character.isalpha() and unicodedata.east_asian_width(character) == "W"
