"""Naming rows by the file and the line that they came from."""

from typing import Any

from gatecal.base.digests import Json

_MOST_LISTED = 100


def rows_by_file(places: Any, files: list[str]) -> Json:
    """Return the first rows of a frame with `file` and `row` columns, under their files' names."""
    first = places[["file", "row"]].drop_duplicates().sort_values(["file", "row"])[:_MOST_LISTED]
    return {files[number]: rows["row"].tolist() for number, rows in first.groupby("file")}


def name_places(rows_by_file: Json, total: int, most: int = 5) -> str:
    """Return a phrase such as "pairs.csv: rows 3, 9 and 12 more"."""
    file, rows = next(iter(rows_by_file.items()))
    more = f" and {total - len(rows[:most]):,} more" if total > len(rows[:most]) else ""
    return f"{file}: row{'s' if total > 1 else ''} {', '.join(map(str, rows[:most]))}{more}"
