"""A service's own search, or a vector store's, in place of the calibrated pool."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.errors import InputError, StaleGateWarning
from gatecal.record.policy import is_score
from gatecal.record.schema import Record
from gatecal.scoring.pool import Pool, number_answers
from gatecal.scoring.pool_signals import AnswerSpace
from gatecal.scoring.scorer import Scorer
from gatecal.search.neighbours import Neighbours
from gatecal.search.vectors import Vectors
from gatecal.serving.neighbourhood import has_enough
from gatecal.serving.places import Release


class OwnSearch(NamedTuple):
    """`search` takes a query's vector and k, and gives the hits. The hits of all queries make a pool of their own."""

    search: Callable[[Floats, int], Iterable[Mapping[str, Any]]]
    record: Record
    space: AnswerSpace | None

    def nearest(self, queries: Floats, k: int) -> tuple[Pool, Neighbours]:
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
            hits = list(self.search(query, k))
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


def store_search(release: Release) -> Callable[[Floats, int], list[Json]]:
    """Return the search that a record with index = "store" was calibrated on, as the store answers now."""
    from gatecal.sources.settings import TableSettings
    from gatecal.sources.spec import TableSpec
    from gatecal.sources.stores.database import open_index

    record = release.record
    reach = release.parts.get("store")
    if not reach:
        raise InputError(
            f"Gate '{record.gate}' searches a store whose address is not known here: one that may hold a key is never "
            'passed on. Write the address as "${NAME}" in the project file, or pass search=.'
        )
    table = TableSettings.model_validate(reach["table"])
    model = record.learned and record.learned.model
    spec = TableSpec(Path(reach["base"]), table, ("vector", "id"), ("text", "answer"))
    indexes = PerProcess(lambda: open_index(spec, str(record.metric), record.settings.search))
    index = indexes.get()
    if index.settings != record.store_index:
        message = (
            f"Gate '{record.gate}' was calibrated on the index {record.store_index}, and searches {index.settings}."
        )
        warnings.warn(message, StaleGateWarning, stacklevel=2)
    roles = [*index.columns, *["vector"] * bool(Scorer.of(record).uses_vectors or model)]
    nothing = {**dict.fromkeys(roles, ""), "score": np.nan}

    def search(query: Floats, k: int) -> list[Json]:
        (found,) = indexes.get().search(query[None], k, roles)
        hits = [hit for hit in found if hit.get("text") != "" or not record.probes]
        return [*hits, *[nothing] * (k - len(hits))]

    return search
