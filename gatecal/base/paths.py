"""Telling a URL from a path. `Path` makes "s3:/bucket" of "s3://bucket", which would be a folder on this machine."""

import os
import re
from pathlib import Path

from gatecal.base.environment import expanded
from gatecal.errors import InputError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+):[/\\]")  # one letter is a drive


def is_url(place: str) -> bool:
    return "://" in place


def local_path(given: str | os.PathLike[str], what: str) -> Path:
    """Refuse a URL, also one that has been through `Path`. Only its scheme is quoted, as the rest may hold a key."""
    if found := _SCHEME.match(os.fspath(given)):
        raise InputError(f"{what} must be on this machine, and cannot be a URL ({found[1]}://...). Name a local path.")
    return Path(os.path.expanduser(given))  # noqa: PTH111  # Path's own raises for a name such as "~draft.csv"


def url_or_path(given: str | os.PathLike[str]) -> str | Path:
    """Return a URL as a text, and any other place as a path."""
    if is_url(text := os.fspath(given)):
        return text
    if found := _SCHEME.match(text):
        raise InputError(
            f"A URL starts with {found[1]}://, and this one has lost a slash. In Python, give it as a str, not a Path."
        )
    return local_path(text, "The place")


def anchored(given: str | os.PathLike[str], base: Path) -> str:
    """Return the same place, named so that it is found from any folder. It may read `${NAME}`."""
    text = os.fspath(given)
    place = url_or_path(expanded(text))
    return str(base / text) if isinstance(place, Path) and not place.is_absolute() else text
