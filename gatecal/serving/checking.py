"""A gate that its fallback labels: drawing requests for a check, and what their feedback says."""

import random
from collections.abc import Mapping
from enum import Enum
from typing import Any

from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.record.facts import CHECK_SHARE
from gatecal.record.feedback import is_request_id, new_request_id
from gatecal.record.sampling import FALLBACK
from gatecal.record.schema import Record
from gatecal.serving.outcomes import Outcome
from gatecal.serving.served import Served

CHECK = "check"
NOT_GIVEN = object()

chance = random.SystemRandom()  # it has no state, which forked workers would share


def check_share(serving: Served) -> float | None:
    """None for a gate that gets its labels otherwise."""
    return serving.release.facts.check_share or (CHECK_SHARE if serving.record.sampling == FALLBACK else None)


def request_ids(serving: Served, count: int, accepts_nothing: bool) -> list[str]:
    """Whether a request is drawn depends on nothing about it."""
    share = 1 if accepts_nothing or serving.record.verdict != "certified" else check_share(serving) or 0
    return [new_request_id(chance.random() < share) for _ in range(count)]


def check_line(outcome: Outcome, columns: Mapping[str, Any], row: int) -> Json:
    served = {name: getattr(outcome, name) for name in ("score", "action", "answer", "nearest", "nearest_id")}
    return {"request": outcome.id, **served, **{name: cells[row] for name, cells in columns.items()}}


def feedback_line(record: Record, request: object, answer: object, right: object) -> Json:
    if not is_request_id(request):
        raise InputError(f"feedback takes the `id` of an outcome, not {request!r:.40}.")
    if (answer is NOT_GIVEN) == (right is None):
        raise InputError("Give feedback either answer=, the fallback's own, or right=, whether the gate's was right.")
    if right is not None:
        if right not in (True, False):
            raise InputError(f"right is True or False, not {right!r:.40}.")
        return {"request": request, "right": bool(right)}
    if isinstance(answer, dict | list | tuple):
        raise InputError(f"answer is the name of one of the pool's answers, not a {type(answer).__name__}.")
    if not (record.attention and (record.attention.has_answers or not record.pool_size)):
        raise InputError(f"Gate '{record.gate}' serves no answers to compare the fallback's with. Give right=.")
    return {"request": request, "answer": answer.value if isinstance(answer, Enum) else answer}
