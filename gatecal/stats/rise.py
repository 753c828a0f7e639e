"""Whether a rate has risen, from rows in their order: the mean of three Shiryaev-Roberts detectors.

They react as quickly after a long healthy history as after none. While the rate is met, they raise an alarm within
10,000 rows with a chance of at most 1 - confidence.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat

_ROWS_WATCHED = 10_000
_TIMES_THE_RATE = (2, 4, 10)
_HIGHEST = 0.9


def rate_has_risen(errors: Iterable[bool], rate: float, confidence: float) -> bool:
    return any(_alarms(errors, repeat(rate), confidence))


def weigh_audit(errors: Sequence[bool], rates: Sequence[float], confidence: float) -> tuple[int, bool]:
    """Return the position from which the rows count, and whether they show the rate to be above its target.

    Each row has a target of its own. An alarm stands until the rows after it pass the sequential test that certifies a
    cut. The rows before those then no longer count.
    """
    alarms = [position for position, is_alarm in enumerate(_alarms(errors, rates, confidence), 1) if is_alarm]
    if not alarms:
        return 0, False
    import numpy as np

    from gatecal.stats.evidence import is_enough

    start = alarms[-1]
    if start < len(errors) and is_enough(np.array(errors[start:], bool), min(rates[start:]), 1 - confidence).any():
        return start, False
    return 0, True


def start_of_rise(errors: Sequence[bool], rate: float) -> int:
    """The position from which the rows speak most strongly for a higher rate."""
    best = (0.0, len(errors))
    for right, wrong in zip(*_likelihood_ratios(rate), strict=True):
        evidence = 0.0
        for position in reversed(range(len(errors))):
            evidence += math.log(wrong if errors[position] else right)
            best = max(best, (evidence, position))
    return best[1]


def _alarms(errors: Iterable[bool], rates: Iterable[float], confidence: float) -> Iterator[bool]:
    """Yield whether each row raises an alarm. The detectors start again after one."""
    start = 1 / _ROWS_WATCHED
    enough = 3 / (1 - confidence)
    slight = clear = gross = 0.0
    for is_error, rate in zip(errors, rates, strict=False):
        ratios = _likelihood_ratios(rate)[bool(is_error)]
        slight = (slight + start) * ratios[0]
        clear = (clear + start) * ratios[1]
        gross = (gross + start) * ratios[2]
        if is_alarm := slight + clear + gross >= enough:
            slight = clear = gross = 0.0
        yield is_alarm


@lru_cache(64)
def _likelihood_ratios(rate: float) -> tuple[list[float], list[float]]:
    """Each detector's, for a right row and for an error."""
    highest = _HIGHEST if rate < _HIGHEST else (1 + rate) / 2
    higher = [min(times * rate, highest) for times in _TIMES_THE_RATE]
    return [(1 - one) / (1 - rate) for one in higher], [one / rate for one in higher]
