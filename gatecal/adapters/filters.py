"""Which of a query's documents a filter keeps, and how a reranker orders them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.record.policy import ACCEPT, REJECT
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome

Keep = Literal["unrejected", "accepted"]

_LEAST_RELEVANCE = 1e-6  # of a document that is kept, since 0 marks one that is dropped


class Judged(NamedTuple):
    position: int  # among the documents that were given
    outcome: Outcome
    is_kept: bool


def judge(gate: Gate, query: str, documents: Sequence[str], keep: Keep) -> list[Judged]:
    """Judge each document. The gate's promise about false rejects holds only if the escalated ones are kept."""
    if gate.takes_feedback:
        raise InputError(
            f"Gate '{gate.record['gate']}' needs feedback on the requests that it draws, which a filter cannot give. "
            "Ask it, and give the feedback yourself."
        )
    found = [
        Judged(position, outcome, outcome.action == ACCEPT if keep == "accepted" else outcome.action != REJECT)
        for position, outcome in enumerate(gate.ask_about(query, documents))
    ]
    if KINDS[gate.record["kind"]].selects_passages:  # as `select` gives them
        found.sort(key=lambda one: (one.outcome.score is None, -(one.outcome.score or 0)))
    return found


def ranked(documents: Sequence[Judged], top_n: int | None, lower_is_better: bool) -> list[tuple[Judged, float]]:
    """Return the kept documents with their relevance, best first.

    A client that asks for every document may pair the scores with them by position, so it gets the dropped ones too.
    """
    wants_all = top_n is not None and top_n >= len(documents)
    found = [(one, _relevance(one, lower_is_better)) for one in documents if one.is_kept or wants_all]
    return sorted(found, key=lambda pair: -pair[1])[:top_n]


def _relevance(document: Judged, lower_is_better: bool) -> float:
    """Return the score as clients read it: higher is better, and a document that is kept is above every dropped one."""
    score = document.outcome.score
    if not document.is_kept:
        return 0.0
    if score is None or document.outcome.reason == "unreadable":
        return _LEAST_RELEVANCE
    return max(1 / (1 + max(score, 0)) if lower_is_better else score, _LEAST_RELEVANCE)
