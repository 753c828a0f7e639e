"""From questions to their candidates and scores, by the same steps in calibration and in a service."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.encoders.base import Encoder
from gatecal.errors import InputError
from gatecal.kinds.context import scorer
from gatecal.kinds.context.signals import Candidates, candidates_of
from gatecal.kinds.context.windows import Windows, cut_windows
from gatecal.record.context_model import ContextModel, TermStatistics
from gatecal.scoring.decider import Search
from gatecal.scoring.texts import Remembering
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.stats.similarity import unit

TERMS_FILE = "terms.json"
WINDOWS_FILE = "windows.npz"

_TEXTS_REMEMBERED = 4096


class Hits(NamedTuple):
    """These are one question's candidates, in the order of their retrieval."""

    question: str
    is_readable: bool
    texts: list[str]
    ids: list[str | None]
    places: Ints  # in the pool, or among the documents that were given
    cosines: Floats
    given: Floats | None = None  # the scores of the user's own retriever, of which higher is better

    def take(self, rows: Ints) -> "Hits":
        return self._replace(
            texts=[self.texts[row] for row in rows],
            ids=[self.ids[row] for row in rows],
            places=self.places[rows],
            cosines=self.cosines[rows],
            given=None if self.given is None else self.given[rows],
        )

    def first(self, count: int) -> "Hits":
        return self.take(np.arange(min(count, len(self.texts))))


class PoolWindows(NamedTuple):
    """These are the windows of the pool's long passages."""

    vectors: Floats  # of length 1
    passages: Ints  # the place of each one's passage, in order

    def improve(self, query: Floats, near: Neighbours, k: int) -> tuple[Ints, Floats]:
        """Return one question's k nearest passages, each as near as its best window."""
        starts = np.flatnonzero(np.diff(self.passages, prepend=-1))
        best = np.maximum.reduceat(self.vectors @ unit(query).astype(np.float32), starts)
        places = np.concatenate([near.ids, self.passages[starts]])
        cosines = np.concatenate([near.closeness, best])
        order = np.argsort(-cosines, kind="stable")[: 2 * k]
        order = order[np.sort(np.unique(places[order], return_index=True)[1])][:k]
        return places[order], cosines[order]


def windows_of(encoder: Encoder, wrap: Callable[[str], str], texts: Sequence[str]) -> tuple[Windows, Floats]:
    """Return windows that the model reads to their end, and its output for each. `wrap` makes its input."""
    encoder = Remembering(encoder)
    windows = cut_windows(texts, lambda parts: encoder.encode(list(map(wrap, parts))).truncated)
    return windows, encoder.encode(list(map(wrap, windows.texts))).vectors


@dataclass(frozen=True)
class Retriever:
    encoder: Encoder
    query_prefix: str
    document_prefix: str
    search: Search | None = None
    cross_encoder: Encoder | None = None
    files: Mapping[str, Path] = field(default_factory=dict)

    @cached_property
    def terms(self) -> TermStatistics:
        return TermStatistics(**json.loads(self.files[TERMS_FILE].read_bytes()))

    @cached_property
    def windows(self) -> PoolWindows | None:
        if WINDOWS_FILE not in self.files:
            return None
        with np.load(self.files[WINDOWS_FILE]) as arrays:
            return PoolWindows(arrays["vectors"], arrays["passages"])

    def from_the_pool(self, questions: Sequence[str], k: int, withdrawn: Collection[str] = ()) -> list[Hits]:
        assert self.search
        if not questions:
            return []
        vectors, are_readable = self._embedded(questions)
        pool, near = self.search(vectors, k)
        found = []
        for row, question in enumerate(questions):
            own = Neighbours(near.ids[row], near.closeness[row])
            places, cosines = self.windows.improve(vectors[row], own, k) if self.windows else own
            is_there = places != MISSING
            if withdrawn:
                is_there &= ~pool.is_among(places, withdrawn)
            cells = pool.describe(places[is_there])
            texts = cells["text"].tolist()
            if not all(texts):
                raise InputError("A context gate reads its passages. Give each hit of search= its `text`.")
            ids = [str(name) or None for name in cells.get("id", [""] * len(texts))]
            found.append(Hits(question, bool(are_readable[row]), texts, ids, places[is_there], cosines[is_there]))
        return found

    def among(self, question: str, documents: Sequence[str], given: Floats | None = None) -> Hits:
        """Rank the documents by their retriever's scores, or else by their cosines."""
        (query,), (is_readable,) = self._embedded([question])
        cosines = np.nan_to_num(self._cosines(query, documents))
        hits = Hits(
            question, bool(is_readable), list(documents), [None] * len(documents), np.arange(len(documents)), cosines
        )
        return hits._replace(given=given).take(np.lexsort((-cosines, -(cosines if given is None else given))))

    def signals(self, found: Sequence[Hits], with_given: bool = False) -> Candidates:
        given = [hits.given for hits in found if hits.given is not None] if with_given else None
        questions = [hits.question for hits in found]
        cosines = [hits.cosines for hits in found]
        return candidates_of(questions, [hits.texts for hits in found], cosines, self.terms, given)

    def with_cross(self, model: ContextModel, found: Sequence[Hits], candidates: Candidates) -> Candidates:
        """Run the cross-encoder on the candidates that are in doubt."""
        asked = scorer.in_doubt(model, candidates)
        scores = [
            self._cross_scores(hits.question, [hits.texts[column] for column in np.flatnonzero(columns)])
            for hits, columns in zip(found, asked, strict=True)
        ]
        return candidates.with_cross(asked, np.concatenate([[], *scores]))

    def scores(self, model: ContextModel, found: Sequence[Hits]) -> list[Floats]:
        """Return each candidate's score. It is NaN where the model cannot judge, and such a candidate is kept."""
        if not any(hits.texts for hits in found):
            return [np.empty(0) for _ in found]
        candidates = self.signals(found, model.reads_retriever)
        if model.second:
            candidates = self.with_cross(model, found, candidates)
        return [
            np.where(self.can_judge(hits), scores[: len(hits.texts)], np.nan)
            for hits, scores in zip(found, scorer.score(model, candidates), strict=True)
        ]

    def can_judge(self, hits: Hits) -> Mask:
        return np.array([hits.is_readable and self._is_readable(text) for text in hits.texts], dtype=bool)

    @cached_property
    def _is_readable(self) -> Callable[[str], bool]:
        encoder = self.encoder
        return lru_cache(_TEXTS_REMEMBERED)(lambda text: bool(text) and not encoder.unreadable([text])[0])

    def _embedded(self, questions: Sequence[str]) -> tuple[Floats, Mask]:
        """A question is readable if the model has read all of it."""
        vectors, truncated = self.encoder.encode([self.query_prefix + (text or "-") for text in questions])
        has_a_vector = np.asarray(np.isfinite(vectors).all(axis=1) & vectors.any(axis=1))
        is_lost = np.array(self.encoder.unreadable(questions), dtype=bool) | [not text for text in questions]
        return np.where(has_a_vector[:, None], vectors, np.float32(1)), has_a_vector & ~truncated & ~is_lost

    def _cosines(self, query: Floats, documents: Sequence[str]) -> Floats:
        """As in the pool, the start of a long document is one of its windows."""
        if not documents:
            return np.empty(0)
        encoder = Remembering(self.encoder)
        texts = [text or "-" for text in documents]
        starts = encoder.encode([self.document_prefix + text for text in texts]).vectors
        windows, vectors = windows_of(encoder, self.document_prefix.__add__, texts)
        with np.errstate(invalid="ignore"):
            return np.asarray(np.fmax(unit(starts) @ unit(query), windows.best(unit(vectors) @ unit(query))))

    def _cross_scores(self, question: str, texts: list[str]) -> Floats:
        if not texts:
            return np.empty(0)
        assert self.cross_encoder
        windows, outputs = windows_of(self.cross_encoder, lambda text: json.dumps([question, text]), texts)
        return windows.best(outputs[:, 0])
