"""When a judge is asked about a new reply, and what its verdicts make of the answers."""

import random
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gatecal.record.learning import Savings

# Each level holds up to a ratio of the judge's calls to those saved: the least probability that is always judged,
# and the share of the other replies that is.
_THRIFT = {1.0: (0.15, 0.1), 2.0: (0.3, 0.05), float("inf"): (0.9, 0.02)}
_SMALL = 3  # items of an answer that one verdict can merge into another
_AGREEMENTS = 3  # in a row, before two larger answers are merged
_MOST_PAIRS = 10_000

draws = random.Random()


class Verdicts(NamedTuple):
    same: Sequence[bool | None]  # for each earlier reply; None, or missing, where there is no verdict
    calls: int
    tokens: int = 0


class Judge(Protocol):
    def __call__(self, text: str, new: str, earlier: Sequence[str], wants_all: bool) -> Verdicts:
        """Compare the bodies of replies. Without `wants_all`, it may stop at the first that is the same."""


def chance_of_judging(probability: float | None, recent: Savings) -> float:
    """`probability` is that of the likeliest answer, or None while the gate has too few verdicts to tell."""
    floor, share = next(level for most, level in _THRIFT.items() if recent.judging_ratio <= most)
    is_likely = recent.judging_ratio <= 1 if probability is None else probability >= floor
    return 1.0 if is_likely else share


class Merger:
    """Answers that match one reply say the same. But a judge slips, and a wrong merge of large answers costs much."""

    def __init__(self) -> None:
        self._agreements: dict[tuple[str, ...], int] = {}

    def wants_all(self, scope: str, sizes: dict[str, int]) -> bool:
        """Return whether it is worth a call to compare with more answers than the first that matches."""
        first, *others = sizes
        is_in_question = any(_pair(scope, first, other) in self._agreements for other in others)
        return is_in_question or sizes[first] <= _SMALL or draws.random() < 0.1

    def merged(self, scope: str, answer: str, verdicts: dict[str, bool | None], sizes: dict[str, int]) -> list[str]:
        """Return the answers that become one with `answer`, which the new reply has matched."""
        found = []
        for other, is_same in verdicts.items():
            if other == answer or is_same is None:
                continue
            count = self._agreements.pop(_pair(scope, answer, other), 0) + 1
            if is_same and (count >= _AGREEMENTS or min(sizes[answer], sizes[other]) <= _SMALL):
                found.append(other)
            elif is_same and len(self._agreements) < _MOST_PAIRS:
                self._agreements[_pair(scope, answer, other)] = count
        return found


def _pair(scope: str, *answers: str) -> tuple[str, ...]:
    return scope, *sorted(answers)
