"""Cuts as a page shows them: short enough to read."""

import math
from collections.abc import Sequence
from copy import copy

from gatecal.record.schema import NEVER, Record
from gatecal.record.settings import LEARNED

_MOST_DECIMALS = 6
_MOST_DIGITS_TO_COPY = 13


def readable_decimals(cuts: Sequence[float], exact: int | None, statistic: str | None) -> int:
    """`exact` is how many it takes to decide each labelled row alike. People copy a plain score's cuts."""
    cuts = [cut for cut in cuts if abs(cut) != NEVER]
    leading = math.ceil(math.log10(max(map(abs, cuts), default=0) or 1))
    most = max(_MOST_DECIMALS, 0 if statistic == LEARNED else _MOST_DIGITS_TO_COPY - leading)
    if exact is not None and exact <= most:
        return exact
    gaps = [gap for cut in cuts for gap in (abs(cut), abs(1 - cut)) if gap]  # a cut near 0 or 1 needs more to show that
    return min(max(4, 1 - math.floor(math.log10(min(gaps, default=1)))), exact or 10)


def for_reading(record: Record) -> Record:
    shown = copy(record)
    point = record.operating_point
    shown.decimals = readable_decimals([point.t_low, point.t_high], record.decimals, record.statistic)
    return shown
