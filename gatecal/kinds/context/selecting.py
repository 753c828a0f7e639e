"""Which passages a context gate keeps for a question."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.texts import as_text
from gatecal.errors import InputError, UnavailableError
from gatecal.kinds.context.retrieval import Hits, Retriever
from gatecal.record.parts import not_none
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.scoring.decider import Decided, Decider
from gatecal.serving.asking import cleaned
from gatecal.serving.outcomes import UNAVAILABLE, Passage

DISTANCES = "scores_are_distances"


@dataclass(frozen=True)
class ContextDecider(Decider):
    retriever: Retriever = field(kw_only=True)

    def judge(self, question: Any, documents: Any, scores: Any, withdrawn: Collection[str]) -> list[Passage]:
        """Return every candidate with its action, best first."""
        if not (question is None or isinstance(question, str)):
            raise InputError(f"select takes one question, a text, and not a {type(question).__name__}.")
        if documents is not None:
            return self._among(cleaned(question), documents, scores)
        if scores is not None:
            raise InputError("`scores` are those of your own documents. Pass the documents too.")
        if self.search is None:
            raise InputError(f"Gate '{self.record.gate}' has no pool. Pass the documents that your retriever found.")
        (hits,) = self.retriever.from_the_pool([cleaned(question)], self.record.settings.k, withdrawn)
        return self._passages(hits, [None] * len(hits.texts))

    def first_stage(
        self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool = False
    ) -> Decided:
        """A question of the traffic has the score of its best candidate."""
        found = self.retriever.from_the_pool(list(rows["text"]), self.record.settings.k)
        scores = self.retriever.scores(not_none(self.record.context).model, found)
        return Decided({"score": np.array(list(map(best_of, scores)))}, None, {}, None)

    def decide(self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool = False) -> Decided:
        raise InputError(f"Gate '{self.record.gate}' keeps passages for a question, and decides no text. Use select.")

    def _among(self, question: str, documents: Any, scores: Any) -> list[Passage]:
        if isinstance(documents, str | Mapping) or hasattr(documents, "columns") or not hasattr(documents, "__iter__"):
            raise InputError(f"`documents` is a list of texts, not a {type(documents).__name__}.")
        described = list(map(_described, documents))
        texts = [text for text, _, _ in described]
        given = self._retriever_scores([score for _, _, score in described] if scores is None else scores, len(texts))
        try:
            hits = self.retriever.among(question, list(map(cleaned, texts)), given)
        except UnavailableError:
            return _unscored([id for _, id, _ in described], texts, range(len(texts)))
        hits = hits._replace(ids=[described[place][1] for place in hits.places])
        return self._passages(hits, hits.places.tolist(), [texts[place] for place in hits.places])

    def _retriever_scores(self, scores: Any, count: int) -> Floats | None:
        """Return them only where the gate was calibrated on such, and each document has one."""
        if not not_none(self.record.context).without_scores:
            return None
        try:
            given = np.array(list(scores), dtype=float).reshape(count)
        except (TypeError, ValueError):
            raise InputError(f"`scores` needs a number for each of the {count} documents.") from None
        if not np.isfinite(given).all():
            return None
        return -given if self.record.settings.matching.get(DISTANCES) else given

    def _passages(self, hits: Hits, indexes: Sequence[int | None], texts: Sequence[str] = ()) -> list[Passage]:
        """A pool's first k are scored among themselves, as in calibration. Any others are scored among all."""
        context = not_none(self.record.context)
        keeping = (hits.given is None and context.without_scores) or context
        k = self.record.settings.k if self.record.settings.has_pool else len(hits.texts)
        try:
            (scores,) = self.retriever.scores(keeping.model, [hits.first(k)])
            if len(hits.texts) > k:
                scores = np.append(scores, self.retriever.scores(keeping.model, [hits])[0][k:])
        except UnavailableError:
            return _unscored(hits.ids, texts or hits.texts, indexes)
        found = []
        for row in np.argsort(-scores, kind="stable").tolist():
            score = None if np.isnan(scores[row]) else float(scores[row])
            action = ESCALATE if score is None else REJECT if score < keeping.cut else ACCEPT
            reason = "unreadable" if score is None else "past the cut"
            text = (texts or hits.texts)[row]
            found.append(Passage(hits.ids[row], text, score, indexes[row], action, reason))
        return found


def _unscored(ids: Sequence[str | None], texts: Sequence[str], indexes: Sequence[int | None]) -> list[Passage]:
    return [
        Passage(id, text, None, index, ESCALATE, UNAVAILABLE)
        for id, text, index in zip(ids, texts, indexes, strict=True)
    ]


def best_of(scores: Floats) -> float:
    """Return the highest score, or NaN if a candidate has none or there is no candidate."""
    return float(scores.max()) if len(scores) else np.nan


def _described(document: Any) -> tuple[str, str | None, Any]:
    """Return the text, id and score of a text, a dict, or a document of LangChain or LlamaIndex."""
    if document is None or isinstance(document, str):
        return document or "", None, None
    names = ("text", "page_content", "id", "score")
    cells = document if isinstance(document, Mapping) else {name: getattr(document, name, None) for name in names}
    if not isinstance(text := cells.get("text", None) or cells.get("page_content", cells.get("text")), str):
        raise InputError(f"A document is a text, or has one as `text`. This {type(document).__name__} has none.")
    return text, as_text(cells.get("id")) or None, cells.get("score")
