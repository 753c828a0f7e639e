"""Whether a rate has risen, from rows in their order: the mean of three Shiryaev-Roberts detectors.

They react as quickly after a long healthy history as after none. While the rate is met, they raise an alarm within
10,000 rows with a chance of at most 1 - confidence.
"""

import math
from collections.abc import Iterable, Sequence

_ROWS_WATCHED = 10_000
_TIMES_THE_RATE = (2, 4, 10)
_HIGHEST = 0.9


def rate_has_risen(errors: Iterable[bool], rate: float, confidence: float) -> bool:
    right, wrong = _likelihood_ratios(rate)
    start = 1 / _ROWS_WATCHED
    enough = 3 / (1 - confidence)
    slight = clear = gross = 0.0
    for is_error in errors:
        ratios = wrong if is_error else right
        slight = (slight + start) * ratios[0]
        clear = (clear + start) * ratios[1]
        gross = (gross + start) * ratios[2]
        if slight + clear + gross >= enough:
            return True
    return False


def start_of_rise(errors: Sequence[bool], rate: float) -> int:
    """The position from which the rows speak most strongly for a higher rate."""
    best = (0.0, len(errors))
    for right, wrong in zip(*_likelihood_ratios(rate), strict=True):
        evidence = 0.0
        for position in reversed(range(len(errors))):
            evidence += math.log(wrong if errors[position] else right)
            best = max(best, (evidence, position))
    return best[1]


def _likelihood_ratios(rate: float) -> tuple[list[float], list[float]]:
    """Each detector's, for a right row and for an error."""
    highest = _HIGHEST if rate < _HIGHEST else (1 + rate) / 2
    higher = [min(times * rate, highest) for times in _TIMES_THE_RATE]
    return [(1 - one) / (1 - rate) for one in higher], [one / rate for one in higher]
