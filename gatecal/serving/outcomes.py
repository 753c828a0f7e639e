"""What a gate answers, and the reasons that it gives for a score."""

from dataclasses import dataclass
from typing import NamedTuple

from gatecal.errors import UnavailableError
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT, Cuts, Policy, is_score
from gatecal.record.schema import NEVER, Record, printed_cut

STALE_SINCE = "the gate is stale: "
UNAVAILABLE = UnavailableError.reason


class Decision(NamedTuple):
    action: str  # "accept", "reject" or "escalate"
    reason: str  # for people; its wording may change
    record: str  # the id of the record that decided
    id: str | None = None  # for `feedback`, where the fallback labels the gate


class Outcome(NamedTuple):
    """This is the answer to `ask`. A pool gate fills in the answer and the nearest item, whatever the action."""

    action: str
    reason: str  # as `gatecal apply` words it, or "stale", "learning", "unsure", "check", "no log" or an outage's
    record: str
    score: float | None
    answer: str | None = None
    nearest: str | None = None
    nearest_id: str | None = None
    id: str | None = None  # for `feedback`, where the fallback labels the gate


@dataclass(frozen=True)
class Passage:
    """This is a candidate of `select`. One that the gate cannot judge is escalated, and so is kept."""

    id: str | None
    text: str
    score: float | None
    index: int | None  # among the documents that were given
    action: str
    reason: str


def why_held_back(
    record: Record, policy: Policy, score: float, past_a_cut: bool, unreadable: bool | None
) -> str | None:
    """Return why a row was escalated, where it was not for its score's place between the cuts."""
    if unreadable:
        return "unreadable: a text is mostly unknown tokens or single letters to the model, so its score means nothing"
    if not is_score(score):
        return "there is no score: NaN, a zero vector or a missing neighbour"
    if policy.guards.is_impossible(score):
        return f"score {score!r} is out of range: the {record.metric} metric cannot give it"
    return "the model truncated the text, so its score ignores the end" if past_a_cut else None


def why_decided(action: str, score: float, opinion: float | None, cuts: Cuts, decimals: int | None) -> str:
    shown = printed_cut(score, decimals and decimals + 2)
    if opinion is not None:
        return f"score {score:.6g} is in the band, and the second score {opinion:.6g} " + (
            "does not settle it" if action == ESCALATE else f"says {action}"
        )
    if action == ESCALATE and NEVER in map(abs, cuts[:2]):
        return f"score {shown} is not past a certified cut"
    if action == ESCALATE:
        return f"score {shown} is between the cuts {' and '.join(printed_cut(cut, decimals) for cut in cuts[:2])}"
    signs = {ACCEPT: ("<=", cuts.t_low), REJECT: (">", cuts.t_high)}
    sign, cut = (signs if cuts.lower_is_better else {ACCEPT: (">=", cuts.t_high), REJECT: ("<", cuts.t_low)})[action]
    return f"score {shown} {sign} {printed_cut(cut, decimals)}"


def whose_cuts(record: Record, policy: Policy, name: str | None, answer: str | None) -> str:
    if record.per_answer:
        return f" (after the offset of answer {answer!r})" if answer else " (with no answer, the strictest cuts apply)"
    if name is None:
        return ""
    if name in policy.slices:
        return f" (the cuts of slice {name!r})"
    if not record.settings.per_slice:
        return " (global cuts: per_slice is off)"
    return f" (global cuts: slice {name!r} is {'too small' if name in record.slices else 'unknown'})"
