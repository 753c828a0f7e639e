"""The one rule that turns a score into a decision, for a number and for an array alike.

Calibration counts the errors of the same `Policy` that a service applies, so a bound is about what is served.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from gatecal.record.learned import AnswerOffsets
from gatecal.record.schema import CutsAndRates, Record, SecondCuts
from gatecal.record.settings import LEARNED, Settings

ACCEPT = "accept"
REJECT = "reject"
ESCALATE = "escalate"

# FAISS reports a missing neighbour as the largest float32, with either sign.
_LARGEST_SCORE = 3.4e38
_ROUNDING = 2e-3  # two steps of half precision


def is_score(score: Any) -> Any:
    """Return whether this is a score. NaN, the infinities and a missing neighbour are not."""
    return abs(score) < _LARGEST_SCORE


def without_ids(index: str) -> str:
    """An IDMap only renames the items."""
    return re.sub(r"^IDMap2?,|,IDMap2?$", "", index)


def keeps_vectors(index: str) -> bool:
    """Return whether a FAISS index of this factory string scores the vectors as they are, and not compressed ones."""
    return bool(re.fullmatch(r"Flat|IVF\w+,Flat|HNSW\d*(,Flat)?", without_ids(index)))


class Cuts(NamedTuple):
    t_low: float
    t_high: float
    lower_is_better: bool = False
    second: SecondCuts | None = None

    @classmethod
    def of(cls, record: Record, point: CutsAndRates | None = None) -> "Cuts":
        """Return a record's global cuts, or those in one of its slices."""
        point = point or record.operating_point
        return cls(point.t_low, point.t_high, record.lower_is_better, point.second_cuts)

    def sends(self, score: Any) -> Any:
        """Return whether the second stage is asked about this score."""
        if self.second is None:
            return is_score(score) & False
        if self.lower_is_better:
            return (score > self.second.band_low) & (score <= self.second.band_high)
        return (score >= self.second.band_low) & (score < self.second.band_high)

    def decide(self, score: Any, second_score: Any = None) -> tuple[Any, Any]:
        """Return whether the score is accepted, and whether it is rejected. Neither means escalate."""
        if self.lower_is_better:
            accepted = score <= self.t_low
            rejected = score > self.t_high
        else:
            accepted = score >= self.t_high
            rejected = score < self.t_low
        if self.second is not None and second_score is not None:
            sent = self.sends(score) & is_score(second_score)
            if self.second.first_weight:
                second_score = second_score + self.second.first_weight * score
            if self.second.t_high is not None:
                accepted = accepted | (sent & (second_score >= self.second.t_high))
            if self.second.t_low is not None:
                rejected = rejected | (sent & (second_score < self.second.t_low))
        valid = is_score(score)
        return accepted & valid, rejected & valid

    def and_also(self, other: "Cuts") -> "Cuts":
        """Return cuts that decide a row only where both of these do. The two share a second stage's band."""
        second = self.second
        if second and other.second:
            lows = (second.t_low, other.second.t_low)
            highs = (second.t_high, other.second.t_high)
            second = replace(second, t_low=_strictest(min, *lows), t_high=_strictest(max, *highs))
        return Cuts(min(self.t_low, other.t_low), max(self.t_high, other.t_high), self.lower_is_better, second)


def _strictest(pick: Any, one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else float(pick(one, other))


class Guards(NamedTuple):
    """What keeps a row from being accepted, whatever its score. A row that the model cannot read is escalated."""

    allow_truncated: bool = True
    least: float = -math.inf
    most: float = math.inf

    @classmethod
    def of(cls, settings: Settings, statistic: str | None = None) -> "Guards":
        """`statistic` is the one that is served, where that is known."""
        if statistic == LEARNED:
            return cls(settings.allow_truncated, most=1.0)
        metric = settings.metric
        least = -math.inf
        most = math.inf
        if metric == "euclidean" or (metric == "cosine" and settings.lower_is_better):
            least = -_ROUNDING
        elif metric == "cosine" and keeps_vectors(settings.index):  # a compressed index can score above 1
            most = 1 + _ROUNDING
        return cls(settings.allow_truncated, least, most)

    def is_impossible(self, score: Any) -> Any:
        """Return whether the score is better than any that the metric can give."""
        return is_score(score) & ((score < self.least) | (score > self.most))

    def hold_back(self, score: Any, truncated: Any, unreadable: Any) -> Any:
        return self.is_impossible(score) | unreadable | (truncated & (not self.allow_truncated))


class Policy(NamedTuple):
    cuts: Cuts  # for every row whose slice has none of its own
    guards: Guards = Guards()
    slices: Mapping[str, Cuts] = {}
    known_slices: Collection[str] = ()  # all that the labelled rows had
    per_answer: AnswerOffsets | None = None

    @classmethod
    def of(cls, record: Record) -> "Policy":
        own = {name: Cuts.of(record, entry) for name, entry in record.served_slices.items()}
        guards = Guards.of(record.settings, record.statistic)
        return cls(Cuts.of(record), guards, own, record.slices.keys(), record.per_answer)

    def decide(
        self,
        score: Any,
        second_score: Any = None,
        slices: Any = None,
        truncated: Any = False,
        unreadable: Any = False,
        answers: Any = None,
    ) -> tuple[Any, Any]:
        """Return whether each row is accepted, and whether it is rejected.

        `slices` and `answers` are a name or an array.
        """
        if self.per_answer and answers is None:  # only what every answer's cuts agree on
            offsets = [0.0, *self.per_answer.offsets.values()]
            ends = [self._cut(self.per_answer.shifted(score, end(offsets)), second_score, slices) for end in (min, max)]
            accepted, rejected = (one & other for one, other in zip(*ends, strict=True))
        else:
            accepted, rejected = self._cut(self.shifted(score, answers), second_score, slices)
        # `^ True` is "not" for a bool and for an array alike.
        return accepted & (self.guards.hold_back(score, truncated, unreadable) ^ True), rejected & (unreadable ^ True)

    def shifted(self, score: Any, answers: Any) -> Any:
        """Return the score that the cuts are applied to."""
        if self.per_answer is None or answers is None:
            return score
        return self.per_answer.shifted(score, self.per_answer.of_answers(answers))

    def actions(
        self, scores: Any, second_scores: Any, slices: Any, truncated: Any, unreadable: Any, answers: Any = None
    ) -> Any:
        """Return the name of each row's action. `slices` and `answers` may hold any values that `slice_named` takes."""
        import numpy as np

        names = _named(slices, self.known_slices) if self.slices else None
        served = self.answers_named(answers)
        accepted, rejected = self.decide(scores, second_scores, names, truncated, unreadable, served)
        return np.array([ESCALATE, ACCEPT, REJECT])[accepted + 2 * rejected]

    def answers_named(self, answers: Any) -> Any:
        return _named(answers, self.per_answer.offsets) if self.per_answer else None

    def _cut(self, score: Any, second_score: Any, slices: Any) -> tuple[Any, Any]:
        if slices is None or isinstance(slices, str):
            return self.cuts_for(slices).decide(score, second_score)
        accepted, rejected = self.cuts.decide(score, second_score)
        for name, cuts in self.slices.items():
            rows = slices == name
            accepted[rows], rejected[rows] = cuts.decide(
                score[rows], None if second_score is None else second_score[rows]
            )
        return accepted, rejected

    def cuts_for(self, slice_name: str | None) -> Cuts:
        return self.slices.get(slice_name or "", self.cuts)


def slice_named(value: object, names: Collection[str]) -> str | None:
    """Return the name that the labelled file would have given this value: 3 and 3.0 find "3", and True finds "true"."""
    value = value.value if isinstance(value, Enum) else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    name = unicodedata.normalize("NFC", value.decode() if isinstance(value, bytes) else str(value)).strip()
    alike = [] if name in names else [known for known in names if _as_value(known) == _as_value(name)]
    return alike[0] if len(alike) == 1 else name


def _named(values: Any, names: Collection[str]) -> Any:
    import numpy as np

    name_of = lru_cache(None, typed=True)(lambda value: slice_named(value, names))
    return None if values is None else np.array(list(map(name_of, values)), dtype=object)


def _as_value(name: str) -> object:
    for parse in (int, float):
        try:
            return parse(name)
        except ValueError:
            continue
    return {"true": 1, "false": 0}.get(name.lower(), name)
