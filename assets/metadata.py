"""Facts in the forms that Dagster's UI shows whole."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from dagster import MetadataValue, TableRecord

from gatecal.base.digests import Json
from gatecal.errors import Check
from gatecal.release.lineage.sources import checksum_of, name_of

ABOUT = "about"
CURRENT = "the current one"
_LINE_LENGTH = 48  # So much of a value shows on a laptop.
_MOST_FILES = 50


def in_full(text: str) -> Any:
    """The UI lets a text run off the screen. A code block keeps its lines, and renders no Markdown of a user's."""
    return MetadataValue.md(textwrap.indent(textwrap.fill(text, _LINE_LENGTH, break_on_hyphens=False), "    "))


def about(checks: Iterable[Check], record: str | None, standing: str) -> list[Check]:
    """Return the checks, each saying which record it is about and whether that one is served."""
    named = {ABOUT: f"record {record}, {standing}"} if record else {}
    return [check._replace(figures=named | (check.figures or {})) for check in checks]


def sources_table(files: Mapping[str, list[Json]]) -> Any:
    """Return each file or database table, by what it is read as."""
    return MetadataValue.table(
        [
            TableRecord(
                {
                    "read as": role,
                    "name": name_of(file),
                    "rows": file.get("rows"),
                    "bytes": file.get("bytes"),
                    "checksum": ":".join(checksum_of(file) or ()) or None,
                }
            )
            for role, listed in files.items()
            for file in listed[:_MOST_FILES]
        ]
    )
