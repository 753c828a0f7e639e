"""The cache in a user's own vector store. The nearest earlier prompt is a hit if the user's gate accepts it."""

import logging
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from langchain_core.documents import Document
from langchain_core.outputs import Generation
from langchain_core.vectorstores import VectorStore

from gatecal.adapters.langchain.entries import NO_TEXT, Entry, as_text, body_of, generations_of, is_cut_off
from gatecal.adapters.prompts import differing_parts
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.record.policy import ACCEPT
from gatecal.record.schema import Record
from gatecal.scoring.scorer import judges_each_document
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome
from gatecal.serving.reuse import Prompt, ReuseTerms, ignores_literals

_MOST_SEARCHED = 1000
_CLEARED_AT_ONCE = 500


class StoreCache:
    def __init__(
        self, gate: Gate, store: VectorStore, candidates: int, same_answer: Callable[[str, str], bool | None] | None
    ) -> None:
        record = Record.of(gate.record)
        if not judges_each_document(record):
            score = "cuts for each answer" if record.per_answer else f"the {record.statistic} statistic"
            raise InputError(
                f"Gate '{record.gate}' has {score}, and so judges a query against its own pool, never against a "
                'cached prompt. Give GateCache a pair gate, or a pool gate with statistic = "top1".'
            )
        if gate.takes_feedback and not (same_answer and KINDS[record.kind].has_pairs):
            raise InputError(
                f"Gate '{record.gate}' gets its labels from the LLM's answers. GateCache gives them to a pair gate, if "
                "you pass same_answer=, a function that says whether two answers say the same."
            )
        if same_answer and not gate.takes_feedback:
            raise InputError('same_answer= needs a gate with labels_from = "fallback".')
        self.same_answer = same_answer
        self.gate = gate
        self.store = store
        self.candidates = candidates

    def lookup(self, entry: Entry, waiting: list["_Miss"]) -> str | None:
        found = self._exact(entry) or self._similar(entry, waiting)
        return None if found is None else str(found.metadata["answers"])

    def keep(self, entry: Entry, waiting: list["_Miss"], reply: Sequence[Generation]) -> None:
        metadata = {"context": entry.context, "answers": body_of(reply), "is_cut_off": is_cut_off(reply)}
        self.store.add_texts([entry.text], [metadata], ids=[entry.id])
        while waiting:
            self._give_feedback(waiting.pop(), reply)

    def clear(self) -> None:
        """Remove what any process has cached in the store, and no other document."""
        count = _CLEARED_AT_ONCE
        removed = set[str]()
        while True:
            found = self.store.similarity_search(NO_TEXT, k=count)  # a vector store has no other way to list itself
            if own := set(filter(None, map(_id_of, found))) - removed:
                self.store.delete(list(own))
                removed |= own
            elif len(found) < count:
                return
            else:
                count *= 2

    def _exact(self, entry: Entry) -> Document | None:
        """An exact repeat needs no gate, and must not depend on what a search finds."""
        with suppress(NotImplementedError):
            return next((found for found in self.store.get_by_ids([entry.id]) if _id_of(found) == entry.id), None)
        return None

    def _similar(self, entry: Entry, waiting: list["_Miss"]) -> Document | None:
        near = self._near(entry)
        if same := [found for found in near if found.page_content == entry.text]:
            return same[0]
        cached = self._first_allowed(entry.text, near)
        if not cached or not (parts := differing_parts(entry.text, cached.page_content)):
            return None
        if self._asked(waiting, *parts, cached).action != ACCEPT:
            return None
        if parts == (entry.text.strip(), cached.page_content.strip()):
            return cached
        whole = self._asked(waiting, entry.text, cached.page_content, cached)
        return cached if whole.action == ACCEPT or whole.reason == "truncated" else None

    def _first_allowed(self, text: str, near: list[Document]) -> Document | None:
        """Return the nearest entry whose reply the guards allow for this prompt."""
        prompt = Prompt.of(text)
        answers_are_names = self.same_answer in (operator.eq, str.__eq__)
        replies = [(found, _text_of(found)) for found in near if not found.metadata.get("is_cut_off")]
        for found, reply in replies:
            given_to = (Prompt.of(other.page_content).literals for other, its in replies if its == reply)
            if ReuseTerms.of(found.page_content, reply).allow(prompt, answers_are_names and ignores_literals(given_to)):
                return found
        return None

    def _asked(self, waiting: list["_Miss"], text: str, other: str, cached: Document) -> Outcome:
        (outcome,) = self.gate.ask_about(text, [other])
        if outcome.id and outcome.action != ACCEPT:
            waiting.append(_Miss(outcome.id, cached))
        return outcome

    def _give_feedback(self, miss: "_Miss", answer: Sequence[Generation]) -> None:
        assert self.same_answer
        try:
            is_same = self.same_answer(_text_of(miss.cached), as_text(answer))
        except Exception:  # the caller has its answer, and a request with no feedback merely counts as wrong
            logging.getLogger("gatecal").exception("same_answer has failed.")
            return
        if is_same is not None:
            self.gate.feedback(miss.request, right=bool(is_same))

    def _near(self, entry: Entry) -> list[Document]:
        """Return the nearest prompts with the same context. A prompt that has many contexts is one candidate."""
        count = self.candidates
        while True:
            found = self.store.similarity_search(entry.text, k=count)
            near = [document for document in found if document.metadata.get("context") == entry.context]
            has_seen_enough = len({document.page_content for document in found}) >= self.candidates
            if near or has_seen_enough or len(found) < count or count >= _MOST_SEARCHED:
                return near
            count = min(4 * count, _MOST_SEARCHED)


class _Miss(NamedTuple):
    request: str
    cached: Document


def _text_of(document: Document) -> str:
    return as_text(generations_of(document.metadata["answers"]))


def _id_of(document: Document) -> str | None:
    is_cached = {"context", "answers"} <= set(document.metadata)
    return Entry(document.page_content, document.metadata["context"]).id if is_cached else None
