"""Facts in the forms that Dagster's UI shows whole."""

from collections.abc import Mapping
from typing import Any

from dagster import MetadataValue, TableRecord

from gatecal.base.digests import Json

_MOST_FILES = 50


def in_full(text: str) -> Any:
    """The UI cuts a long text short, and would render Markdown that a user's text holds. A table's cell wraps."""
    return MetadataValue.table([TableRecord({"": text})])


def sources_table(files: Mapping[str, list[Json]]) -> Any:
    """Return each file or database table, by what it is read as. Only a file on a disk has a checksum."""
    return MetadataValue.table(
        [
            TableRecord(
                {
                    "read as": role,
                    "name": file["path"],
                    "bytes": file.get("bytes"),
                    "checksum": f"sha256:{file['sha256']}" if "sha256" in file else file.get("version"),
                }
            )
            for role, listed in files.items()
            for file in listed[:_MOST_FILES]
        ]
    )
