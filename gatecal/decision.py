"""The one rule that turns a score into a decision, for a number and for an array alike."""

from typing import Any, NamedTuple

from gatecal.digests import Json

ACCEPT, REJECT, ESCALATE = "accept", "reject", "escalate"

# FAISS reports a missing neighbour as the largest float32, with either sign.
_LARGEST_SCORE = 3.4e38


def is_score(score: Any) -> Any:
    """False for NaN, the infinities and a missing neighbour."""
    return abs(score) < _LARGEST_SCORE


class SecondCuts(NamedTuple):
    """The first scores that go to the second stage, and the cuts on its score. None means never."""

    band_low: float
    band_high: float
    t_low: float | None
    t_high: float | None


class Cuts(NamedTuple):
    t_low: float
    t_high: float
    lower_is_better: bool = False
    second: SecondCuts | None = None

    @classmethod
    def of(cls, record: Json, slice_name: str | None = None) -> "Cuts":
        """The cuts that a record serves, to one slice if it has its own."""
        point = record["slices"][slice_name] if serves_own_cuts(record, slice_name) else record["operating_point"]
        second = point["second_cuts"]
        return cls(point["t_low"], point["t_high"], record["lower_is_better"], second and SecondCuts(**second))

    def sends(self, score: Any) -> Any:
        """Whether the second stage is asked about this score."""
        if self.second is None:
            return is_score(score) & False
        if self.lower_is_better:
            return (score > self.second.band_low) & (score <= self.second.band_high)
        return (score >= self.second.band_low) & (score < self.second.band_high)

    def decide(self, score: Any, second_score: Any = None) -> tuple[Any, Any]:
        """Whether the score is accepted, and whether it is rejected. Neither means escalate."""
        if self.lower_is_better:
            accepted, rejected = score <= self.t_low, score > self.t_high
        else:
            accepted, rejected = score >= self.t_high, score < self.t_low
        if self.second is not None and second_score is not None:
            sent = self.sends(score) & is_score(second_score)
            if self.second.t_high is not None:
                accepted = accepted | (sent & (second_score >= self.second.t_high))
            if self.second.t_low is not None:
                rejected = rejected | (sent & (second_score < self.second.t_low))
        valid = is_score(score)
        return accepted & valid, rejected & valid


def serves_own_cuts(record: Json, slice_name: str | None) -> bool:
    return slice_name in record["slices"] and bool(record["slices"][slice_name]["served"])


def decide_rows(record: Json, scores: Any, second_scores: Any = None, slices: Any = None) -> tuple[Any, Any]:
    """Masks of the accepted and the rejected rows, each under the cuts of its slice."""
    accepted, rejected = Cuts.of(record).decide(scores, second_scores)
    for name in record["slices"] if slices is not None else ():
        if serves_own_cuts(record, name):
            rows = slices == name
            second = None if second_scores is None else second_scores[rows]
            accepted[rows], rejected[rows] = Cuts.of(record, name).decide(scores[rows], second)
    return accepted, rejected
