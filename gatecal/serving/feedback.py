"""What a caller may say to a gate that learns, checked and put as the log has it."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.texts import as_text
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.learning.lines import is_id, scope_mark
from gatecal.record.schema import Record

NOT_GIVEN = object()
LONGEST_TEXT = 100_000


def feedback_line(record: Record, request: object, answer: object, right: object) -> Json:
    if not is_id(request):
        raise InputError(f"feedback takes the `id` of an outcome, not {request!r:.40}.")
    if (answer is NOT_GIVEN) == (right is None):
        raise InputError("Give feedback either answer=, the fallback's own, or right=, whether the gate's was right.")
    if right is not None:
        if right not in (True, False):
            raise InputError(f"right is True or False, not {right!r:.40}.")
        return {"about": request, "right": bool(right)}
    if isinstance(answer, dict | list | tuple):
        raise InputError(f"answer is the name of an answer, not a {type(answer).__name__}.")
    described = record.learning or record.attention
    if not (KINDS[record.kind].searches_pool and described and (described.has_answers or not record.pool_size)):
        raise InputError(f"Gate '{record.gate}' serves no answers to compare the fallback's with. Give right=.")
    name = as_text(answer.value if isinstance(answer, Enum) else answer)
    return {"about": request, "answer": name.replace("\0", "").encode(errors="replace").decode() or None}


def requests_of(record: Record, columns: Mapping[str, Any], scope: Any) -> list[Json]:
    """Return each row's texts and scope. `scope` is one for all rows, or a list."""
    rows = list(zip(*(columns[role] for role in KINDS[record.kind].texts), strict=True))
    scopes = scope if isinstance(scope, list) else [scope] * len(rows)
    if len(scopes) != len(rows):
        raise InputError(f"There are {len(scopes):,} scopes for {len(rows):,} texts. Give one, or one for each.")
    return [
        {"texts": [text[:LONGEST_TEXT] for text in texts], "scope": checked_scope(one)}
        for texts, one in zip(rows, scopes, strict=True)
    ]


def request_of_a_score(record: Record, score: Any) -> Json:
    names = record.settings.signals
    if isinstance(score, Mapping) != bool(names):
        wanted = f"a dict of the signals {', '.join(names)}" if names else "a score, since it has no `signals`"
        raise InputError(f"Gate '{record.gate}' takes {wanted}.")
    try:
        given = [score[name] for name in names] if names else [score]
        return {"numbers": [None if one is None else float(one) for one in given], "names": names}
    except (LookupError, TypeError, ValueError):
        raise InputError(f"Give a number for {', '.join(names) or 'the score'}, or None where it is missing.") from None


def checked_scope(scope: object) -> str | None:
    if not isinstance(scope, str | int | None):
        raise InputError(f"scope is a text, such as a tenant's name, and not a {type(scope).__name__}.")
    return scope_mark(None if scope is None else str(scope))
