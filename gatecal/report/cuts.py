"""Cuts as a page shows them: short enough to read."""

import math
from collections.abc import Sequence
from copy import copy

from gatecal.record.schema import NEVER, Record

_MOST_DECIMALS = 6


def readable_decimals(cuts: Sequence[float], exact: int | None) -> int:
    """`exact` is how many it takes to decide each labelled row alike. A cut near 0 or 1 needs more to show that."""
    if exact is not None and exact <= _MOST_DECIMALS:
        return exact
    gaps = [gap for cut in cuts if abs(cut) != NEVER for gap in (abs(cut), abs(1 - cut)) if gap]
    return min(max(4, 1 - math.floor(math.log10(min(gaps, default=1)))), exact or 10)


def for_reading(record: Record) -> Record:
    shown = copy(record)
    point = record.operating_point
    shown.decimals = readable_decimals([point.t_low, point.t_high], record.decimals)
    return shown
