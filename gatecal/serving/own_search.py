"""A service's own search, or a vector store's, in place of the calibrated pool."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.breaker import BackgroundBreaker, Breaker, InlineBreaker, Remote
from gatecal.errors import InputError, SourceError, StoreUnavailableError
from gatecal.record.policy import is_score
from gatecal.record.schema import Record
from gatecal.scoring.pool import Pool, number_answers
from gatecal.scoring.pool_signals import AnswerSpace
from gatecal.scoring.scorer import Scorer
from gatecal.search.neighbours import Neighbours
from gatecal.search.vectors import Vectors
from gatecal.serving.deadlines import Deadlines
from gatecal.serving.neighbourhood import has_enough

_REMOTE = Remote("the store behind search=", StoreUnavailableError)


@dataclass(frozen=True)
class OwnSearch:
    """`search` takes a query's vector and k, and gives the hits. The hits of all queries make a pool of their own."""

    search: Callable[[Floats, int], list[Any]]
    breaker: Breaker
    record: Record
    space: AnswerSpace | None

    @property
    def outage(self) -> str | None:
        return self.breaker.outage

    def __call__(self, queries: Floats, k: int) -> tuple[Pool, Neighbours]:
        scorer = Scorer.of(self.record)
        attention = self.record.attention
        model = self.record.learned and self.record.learned.model
        has_answers = bool(attention and attention.has_answers)
        compares_words = bool(model and model.word_weights is not None)
        uses_answers = has_answers and (scorer.statistic.uses_answers or bool(self.record.per_answer))
        needed = ["score", *["answer"] * uses_answers, *["vector"] * scorer.uses_vectors, *["text"] * compares_words]
        near = Neighbours.none(len(queries), k)
        items = list[Mapping[str, Any]]()
        for row, query in enumerate(queries):
            hits = self.search(query, k)
            if not all(isinstance(hit, Mapping) and set(needed) <= set(hit) for hit in hits):
                raise InputError(f"search= must return a dict for each hit, with {', '.join(needed)}.")
            scores = np.array([hit["score"] for hit in hits], dtype=np.float64)
            closeness = -np.square(scores) if self.record.lower_is_better else scores
            order = [i for i in np.argsort(-closeness, kind="stable") if is_score(scores[i])][:k]
            answers = number_answers([hits[i].get("answer") for i in order]) if has_answers else None
            if order and has_enough(self.record, len(hits), len(order), answers):
                near.ids[row, : len(order)] = len(items) + np.arange(len(order))
                near.closeness[row, : len(order)] = closeness[order]
                items += [hits[i] for i in order]
        items.append({})  # what a missing neighbour's id, -1, finds
        columns = {
            role: np.array([hit.get(role, "") for hit in items], dtype=object) for role in ("text", "id", "answer")
        }
        matrix = np.array(
            [queries[0] if hit.get("vector") is None else hit["vector"] for hit in items], dtype=np.float32
        )
        answers = number_answers(columns["answer"]) if has_answers else None
        return Pool(Vectors(matrix, np.arange(len(items))), columns, answers, self.space), near


class SearchFunction:
    """This is a service's `search=`. It may hold a connection or a tenant that is bound to the caller's thread.

    So it is called on another only if the program that passes it also passes a deadline.
    """

    def __init__(self, function: Callable[[Floats, int], Any], deadlines: Deadlines) -> None:
        self._function = function
        self._dimensions = 1
        self.breaker = (
            BackgroundBreaker(_REMOTE, deadlines.store, self._ping, lambda: None)
            if deadlines.is_the_programs
            else InlineBreaker(_REMOTE, deadlines.store)
        )

    def __call__(self, query: Floats, k: int) -> list[Any]:
        self._dimensions = len(query)
        found = self.breaker.call(partial(self._hits_or_mistake, query, k))
        if isinstance(found, Exception):
            raise found
        return found

    def _ping(self) -> None:
        self._hits_or_mistake(np.full(self._dimensions, self._dimensions**-0.5, dtype=np.float32), 1)

    def _hits_or_mistake(self, query: Floats, k: int) -> list[Any] | Exception:
        """A generator searches only when it is read, so that is part of the call."""
        try:
            hits = self._function(query, k)
            return list(hits) if isinstance(hits, Iterable) else [hits]
        except SourceError:
            raise
        except (InputError, TypeError) as error:
            return error
