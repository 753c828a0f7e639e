"""Reading a review sheet back in: how its rows were chosen, and its texts as they were."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from gatecal.old_formats import labels as old_labels

# A spreadsheet runs a cell that starts with one of these; a leading apostrophe makes it text.
FORMULA = r"'*[=+\-@\t\r]"

# How a sheet's rows were chosen. An ordinary row, with no reason, counts as drawn at random.
RANDOM = ""
MINED = "mined"
CLOSEST = "closest"
ESCALATED = "escalated"
PICKED = "picked"
DRAWN_FROM_TRAFFIC = "drawn at random from traffic"
DRAWN_FROM_NEIGHBOURS = "a row with one of its {} nearest"
_AMONG_NEIGHBOURS = re.compile(DRAWN_FROM_NEIGHBOURS.format(r"(\d{1,4})"))
_ORIGINS = {
    **dict.fromkeys(("", DRAWN_FROM_TRAFFIC), RANDOM),
    **old_labels.SHEET_ORIGINS,
    **dict.fromkeys(("between the cuts", "truncated", "unreadable", "out of range", "no score"), ESCALATED),
}


def origins(reasons: pa.Array) -> pa.Array:
    """Return how each row was chosen, from its review reason. A reason that is not known here is no random draw."""
    return pa.array([_origin(reason.lower()) for reason in reasons.to_pylist()], pa.large_string())


def _origin(reason: str) -> str:
    if found := _AMONG_NEIGHBOURS.fullmatch(reason):
        return mined_among(int(found[1]))
    return _ORIGINS.get(reason, PICKED)


def mined_among(neighbours: int) -> str:
    return f"{MINED} {neighbours}"


def most_neighbours(origins: Iterable[str]) -> int | None:
    """Return the largest number of neighbours that any of the rows was mined among."""
    return max((int(origin.split()[1]) for origin in set(origins) if origin.startswith(f"{MINED} ")), default=None)


def unescape(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'({FORMULA})", r"\1")
