"""How many decimals a cut needs, so that a copy of it decides like the cut itself."""

import math
from collections.abc import Sequence

import numpy as np

from gatecal.base.arrays import Floats

_LEAST_DECIMALS = 4
_LEAST_DIGITS = 3
_MOST_DIGITS = 15


def decimals_for(*scales: tuple[Sequence[float], Floats]) -> int | None:
    """Return the fewest decimals that round no cut onto or past a score, or None if only exact numbers will do."""
    rooms = []
    for cuts, scores in scales:
        ordered = np.concatenate([[-np.inf], np.sort(scores[np.isfinite(scores)]), [np.inf]])
        rooms += [
            (ordered[i - 1], float(cut), ordered[i]) for cut, i in zip(cuts, ordered.searchsorted(cuts), strict=True)
        ]
    leading = -math.floor(math.log10(max(abs(cut) for _, cut, _ in rooms) or 1))
    for decimals in range(max(_LEAST_DECIMALS, leading + _LEAST_DIGITS - 1), leading + _MOST_DIGITS):
        if all(below < round(cut, decimals) < above for below, cut, above in rooms):
            return decimals
    return None
