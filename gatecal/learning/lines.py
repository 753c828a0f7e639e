"""The lines that services log for a gate that learns: requests, feedback, scopes to forget, and a cache's counts.

Every line has an `id` that says where it lies, its `number` in its file, and the time `at` which it was written.
"""

import re
import secrets

from gatecal.base.digests import Json, digest
from gatecal.base.texts import as_text, clean
from gatecal.record.facts import answer_mark
from gatecal.record.policy import ACCEPT, ESCALATE, slice_named

CHECK = "check"
_ITEM = "\0"  # It starts the label of a pool's item that has no answer.
UNTESTED: Json = {"tests": False}  # It marks a request of which the probability must learn nothing.
UNCOMPARED: Json = UNTESTED | {"proposed": None}  # Nor does such a request speak against any answer.
UNSCORED: Json = UNCOMPARED | {"unscored": True}  # It came while the model was unavailable.
_REPLY = re.compile(r"reply:[0-9a-f]{16}")
_ID = re.compile(r"r[0-9a-f]{30}|[cr][0-9a-f]{16}")  # The shorter ones are those of earlier releases.


def new_file_name(now: float) -> str:
    return f"{int(now):08x}{secrets.token_hex(4)}"


def begun_at(file_name: str) -> int:
    return int(file_name[:8], 16)


def new_id(file_name: str, offset: int) -> str:
    """Its random end keeps one caller from giving feedback on another's request."""
    return f"r{file_name}{offset:06x}{secrets.token_hex(4)}"


def is_id(value: object) -> bool:
    return isinstance(value, str) and bool(_ID.fullmatch(value))


def place_of(id: str) -> tuple[str, int]:
    """Return the line's file, and its offset there."""
    return id[1:17], int(id[17:23] or "0", 16)


def scope_mark(scope: str | None) -> str | None:
    """Return the digest that stands for a scope wherever one is stored."""
    return None if scope is None else digest("scope", scope)


def label_of(answer: str, item: str) -> str:
    """Return what the learner calls a pool's answer. An item that has none is an answer of its own."""
    return answer or _ITEM + answer_mark(item)


def is_an_item(label: str) -> bool:
    return label.startswith(_ITEM)


def label_of_a_reply(text: str) -> str:
    """Return what the learner calls a cache's answer that has no name."""
    return f"reply:{digest(text)[:16]}"


def is_a_reply(label: str) -> bool:
    return bool(_REPLY.fullmatch(label))


def mark_of_label(label: str) -> str:
    """Return the mark by which a gate's facts would withdraw it."""
    return label[1:] if is_an_item(label) else answer_mark(label)


def piece_of(request: Json, feedback: Json) -> Json:
    """Return a piece of feedback: the request, with the fallback's `answer` or whether the gate's was `right`.

    A cache `also` says what its judge has found.
    """
    if "right" in feedback:
        return request | {"right": feedback["right"]}
    answer = slice_named(clean(as_text(feedback["answer"])), [request.get("proposed") or ""])
    return {**request, **feedback.get("also", {}), "answer": answer or None}


def is_right(piece: Json) -> bool:
    return bool(piece["right"] if "right" in piece else piece["answer"] and piece["answer"] == piece.get("proposed"))


def was_sure(piece: Json) -> bool:
    return bool(piece["action"] != ESCALATE)


def was_scored(request: Json) -> bool:
    return not request.get("unscored")


def weight_of(piece: Json) -> float:
    """Return how many requests it stands for. Feedback on a served answer comes where it suits the caller."""
    if "weight" in piece:
        return float(piece["weight"])
    return 0.0 if piece["action"] == ACCEPT else float(1 / piece["chance"])


def in_space(piece: Json, space: str | None) -> Json:
    """Return the piece without what only another model's vectors could use."""
    return piece if piece["space"] == space else piece | {"signals": None, "vector": None}


def can_teach(piece: Json, kind: str, space: str | None, signals: list[str]) -> bool:
    """Texts can be embedded again by any model. Another engine's scores mean something only in their own space."""
    if piece["kind"] != kind:
        return False
    return "texts" in piece or (piece["space"], piece.get("names", [])) == (space, signals)
