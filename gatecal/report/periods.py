"""Days, pooled until their errors say something."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple, TypeVar

Day = TypeVar("Day")


class Estimate(NamedTuple):
    """It is one period's error rate, with the bar that a chart draws for it."""

    days: str
    rate: float
    low: float
    high: float
    is_telling: bool
    counts_today: bool = True


def pooled(
    days: Sequence[Day], is_enough: Callable[[Sequence[Day]], bool], is_alarming: Callable[[Sequence[Day]], bool]
) -> list[list[Day]]:
    """Return runs of days that are each enough. The days that are left over join the last run.

    They stand alone if only one of the two is alarming, since a change must not be averaged away.
    """
    periods: list[list[Day]] = [[]]
    for day in days:
        periods[-1].append(day)
        if is_enough(periods[-1]):
            periods.append([])
    rest = periods.pop()
    if rest and periods and is_alarming(rest) == is_alarming(periods[-1]):
        periods[-1] += rest
    elif rest:
        periods.append(rest)
    return periods


def days_in_words(first: date, last: date) -> str:
    return str(first) if first == last else f"{first} to {last}"
