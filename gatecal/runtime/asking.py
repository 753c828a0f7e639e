"""From texts to outcomes, with the parts of the newest release that loads."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gatecal.base.texts import clean
from gatecal.errors import InputError
from gatecal.runtime.loading import Loader
from gatecal.runtime.outcomes import Outcome
from gatecal.runtime.places import Release
from gatecal.scoring.decider import Decider
from gatecal.scoring.pool import Pool
from gatecal.scoring.texts import Remembering
from gatecal.search.neighbours import Neighbours
from gatecal.search.vectors import Vectors
from gatecal.stats.similarity import closeness

_SECONDS_BETWEEN_TRIES = 30
_ROWS_AT_ONCE = 4096


class Asker:
    def __init__(self, encoder: Any, search: Any) -> None:
        self.loader, self._lock = Loader(encoder, search), threading.Lock()
        self.ready: tuple[Release, Decider] | None = None
        self._failed = ("", 0.0)  # a record, and when to try it again

    def follow(self, release: Release, warn: Callable[[str], None]) -> tuple[Release, Decider]:
        """One thread loads a new release's parts while the others go on with the old. Then all switch at once."""
        ready, wanted = self.ready, release.record.id
        if ready and (
            ready[0].record.id == wanted or (self._failed[0] == wanted and time.monotonic() < self._failed[1])
        ):
            return ready
        if self._lock.acquire(blocking=ready is None):
            try:
                if self.ready is None:
                    self.ready = release, self.loader.load(release)
                elif self.ready[0].record.id != wanted:
                    self._switch(release, warn)
            finally:
                self._lock.release()
        assert self.ready
        return self.ready

    def _switch(self, release: Release, warn: Callable[[str], None]) -> None:
        try:
            if self.loader.own_prefix(release) is None:
                raise InputError("it has another model than the service's encoder")
            self.ready = release, self.loader.load(release)
        except Exception as error:  # whatever it is, the gate that works goes on serving
            self._failed = release.record.id, time.monotonic() + _SECONDS_BETWEEN_TRIES
            warn(f"record {release.record.id} cannot be loaded: {error}")


def outcomes(decider: Decider, questions: Any, slices: Any, second: Any) -> list[Outcome]:
    roles = decider.scorer.kind.texts
    if isinstance(questions, str | Mapping) or not hasattr(questions, "__iter__"):
        raise InputError("ask_many takes a list of texts, or of (text_a, text_b) tuples. For one, use ask.")
    if hasattr(questions, "columns"):  # a frame, which would be read as a list of its columns
        if not set(roles) <= set(questions.columns):
            raise InputError(f"A frame for ask_many needs the columns {', '.join(roles)}.")
        questions = zip(*(questions[role] for role in roles), strict=True)
    rows = [_texts(question, roles) for question in questions]
    columns = dict(zip(roles, np.array(rows, dtype=object).reshape(-1, len(roles)).T, strict=True))
    for role, values, kind in (("slice", slices, object), ("second_score", second, float)):
        if values is not None:
            columns[role] = np.broadcast_to(np.asarray(values, dtype=kind), len(rows))
    parts = (
        {role: values[i : i + _ROWS_AT_ONCE] for role, values in columns.items()}
        for i in range(0, len(rows), _ROWS_AT_ONCE)
    )
    return [outcome for part in parts for outcome in _listed(decider, decider.decide(part, {}).columns)]


def judged(decider: Decider, query: str, documents: Sequence[str], document_prefix: str) -> list[Outcome]:
    """An outcome for each document, as if it were the query's only partner."""
    if decider.scorer.kind.has_pairs or not documents:
        return outcomes(decider, [(query, document) for document in documents], None, None)
    if decider.scorer.statistic.reads != "first":  # such a score is about the query and the whole pool
        return outcomes(decider, [query], None, None) * len(documents)
    assert decider.encoder
    texts, own = np.array([_texts(text, ("text",))[0] for text in documents], dtype=object), np.arange(len(documents))
    vectors = decider.encoder.encode([document_prefix + (text or "-") for text in texts]).vectors

    def search(queries: Any, _k: int) -> tuple[Pool, Neighbours]:
        scores = np.where(texts != "", closeness(queries, vectors, decider.scorer.metric), -np.inf)
        return Pool(Vectors(vectors, own), {"text": texts}, None), Neighbours(own[:, None], scores[:, None])

    one_each = replace(decider, search=search, encoder=Remembering(decider.encoder))
    return _listed(
        decider, one_each.decide({"text": np.array(_texts(query, ("text",)) * len(own), dtype=object)}, {}).columns
    )


def _texts(question: Any, roles: tuple[str, ...]) -> list[str]:
    texts = list(question) if isinstance(question, tuple | list | np.ndarray) else [question]
    if len(texts) != len(roles):
        wanted = "two texts: a pair" if len(roles) == 2 else "one text: a query"
        raise InputError(f"This gate is asked about {wanted}. It was given {len(texts)}.")
    texts = ["" if text is None or (isinstance(text, float) and math.isnan(text)) else text for text in texts]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"ask takes texts, not a {type(text).__name__}. For a score, use decide.")
    return [clean(text.encode(errors="replace").decode()) for text in texts]  # a cut emoji is no reason to fail


def _listed(decider: Decider, columns: Mapping[str, Any]) -> list[Outcome]:
    count, record = len(columns["score"]), decider.record.id
    nearest = [
        columns[name].tolist() if name in columns else [None] * count
        for name in ("nearest_answer", "nearest", "nearest_id")
    ]
    decided = (columns[name].tolist() for name in ("action", "reason", "score"))
    return [
        Outcome(
            action, reason, record, score if math.isfinite(score) else None, *(None if v == "" else v for v in item)
        )
        for action, reason, score, *item in zip(*decided, *nearest, strict=True)
    ]
