"""Deciding scores that the service has computed: one with its reason, or an array of them."""

from typing import Any, NamedTuple

from gatecal.record.policy import ACCEPT, ESCALATE, REJECT, slice_named
from gatecal.record.schema import Record
from gatecal.serving.following import Follower
from gatecal.serving.outcomes import Decision, whose_cuts, why_decided, why_held_back
from gatecal.serving.served import Served


class Stated(NamedTuple):
    """It holds what the service says beside a score. For an array of scores, each is one value or an array."""

    slice: Any
    answer: Any
    second: Any  # or a function that gives it
    truncated: Any
    unreadable: Any


def warn_of_omissions(follower: Follower, record: Record, stated: Stated) -> None:
    if stated.answer is None and record.per_answer:
        follower.warn_once((record.id, "answer"), "has cuts for each answer, and uses the strictest until you pass it.")
    if stated.truncated is None and stated.unreadable is None and record.operating_point.needs_guards:
        follower.warn_once(
            (record.id, "guards"),
            "meets its target only if rows that the model truncated or could not read are escalated. "
            "Pass truncated= and unreadable=.",
        )


def decision_on(serving: Served, score: float, stated: Stated) -> Decision:
    record = serving.record
    policy = serving.policy
    name = slice_named(stated.slice, record.slices)
    answer = slice_named(stated.answer, record.per_answer.offsets) if record.per_answer else None
    cuts = policy.cuts_for(name)
    shifted = policy.shifted(score, answer)
    opinion = None
    if stated.second is not None and cuts.sends(shifted) and not stated.unreadable:
        opinion = float(stated.second() if callable(stated.second) else stated.second)
    accepted, rejected = policy.decide(score, opinion, name, bool(stated.truncated), bool(stated.unreadable), answer)
    action = ACCEPT if accepted else REJECT if rejected else ESCALATE
    past_a_cut = any(policy.decide(score, opinion, name, answers=answer))
    if action == ESCALATE and (cause := why_held_back(record, policy, score, past_a_cut, stated.unreadable)):
        return Decision(ESCALATE, cause, record.id)
    reason = why_decided(action, shifted, opinion, cuts, record.decimals)
    return Decision(action, reason + whose_cuts(record, policy, name, answer), record.id)


def actions_on(serving: Served, scores: Any, stated: Stated) -> Any:
    """Return a flat array, whatever the shape of the scores."""
    import numpy as np

    policy = serving.policy
    shape = scores.shape
    values = scores.ravel()
    answers = policy.answers_named(flattened(stated.answer, object, shape))
    if callable(stated.second):
        needed = np.flatnonzero(policy.cuts.sends(policy.shifted(values, answers)))
        opinions = np.full(len(values), np.nan)
        opinions[needed] = stated.second(needed) if len(needed) else []
    else:
        opinions = flattened(stated.second, float, shape)
    truncated = flattened(stated.truncated, bool, shape, default=False)
    unreadable = flattened(stated.unreadable, bool, shape, default=False)
    return policy.actions(values, opinions, flattened(stated.slice, object, shape), truncated, unreadable, answers)


def flattened(values: Any, kind: type, shape: tuple[int, ...], default: object = None) -> Any:
    """Return a value for each score."""
    import numpy as np

    return default if values is None else np.broadcast_to(np.array(values, dtype=kind), shape).ravel()
