"""A gate inside LangChain. Both adapters score with the gate itself, so a store's own units do not matter."""

import json
import logging
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gatecal.adapters.filters import Keep, judge
from gatecal.adapters.prompts import differing_parts, text_of
from gatecal.base.digests import digest
from gatecal.errors import InputError, needs_extra
from gatecal.kinds.registry import KINDS
from gatecal.record.policy import ACCEPT
from gatecal.record.schema import Record
from gatecal.scoring.scorer import judges_each_document
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome
from gatecal.serving.reuse import Prompt, ReuseTerms, ignores_literals

with needs_extra("langchain"):
    from langchain_core.caches import BaseCache
    from langchain_core.documents import BaseDocumentCompressor, Document
    from langchain_core.messages import message_to_dict, messages_from_dict
    from langchain_core.outputs import ChatGeneration, Generation
    from langchain_core.vectorstores import VectorStore

_NO_TEXT = "(a prompt that is only ever repeated exactly)"
_MOST_SEARCHED = 1000
_CLEARED_AT_ONCE = 500
_MOST_WAITING = 1000


class GateCompressor(BaseDocumentCompressor):  # type: ignore[misc]
    """It drops the documents that the gate rejects. With `keep="accepted"`, it drops the escalated ones too.

    The others get `gate_score`, `gate_action` and `gate_reason` in their metadata.
    """

    gate: Gate
    keep: Keep = "unrejected"
    model_config = {"arbitrary_types_allowed": True}

    def compress_documents(self, documents: Sequence[Document], query: str, callbacks: Any = None) -> list[Document]:
        judged = judge(self.gate, query, [document.page_content for document in documents], self.keep)
        return [_annotated(documents[one.position], one.outcome) for one in judged if one.is_kept]


def _annotated(document: Document, outcome: Outcome) -> Document:
    added = {"gate_score": outcome.score, "gate_action": outcome.action, "gate_reason": outcome.reason}
    return document.model_copy(update={"metadata": document.metadata | added})


class GateCache(BaseCache):  # type: ignore[misc]
    """This is a semantic cache in your own vector store. The nearest earlier prompt is a hit if the gate accepts it.

    Only the text of a chat's last message is compared, if a user wrote it. All else must be the same: its sender, the
    earlier messages, any tool's result and the LLM's settings. `question` picks the part of a text that is compared,
    and the rest of it must be the same too.

    Whatever the gate says, a hit needs the same numbers, codes, dates and signs, and each rare word that the reply
    repeats from its own prompt.

    A gate that its fallback labels needs `same_answer`. After a miss, that is given the cached answer and the new one.
    `operator.eq` there says that the answers are names, such as intents.
    """

    def __init__(
        self,
        gate: Gate,
        store: VectorStore,
        candidates: int = 20,
        question: Callable[[str], str] | None = None,
        same_answer: Callable[[str, str], bool | None] | None = None,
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
        self._waiting: dict[str, list[_Miss]] = {}  # by entry, oldest first
        self.gate = gate
        self.store = store
        self.candidates = candidates
        self.question = question

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        entry = self._entry(prompt, llm_string)
        found = self._exact(entry) or self._similar(entry)
        return None if found is None else _generations(found)

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        entry = self._entry(prompt, llm_string)
        answers = [message_to_dict(one.message) if isinstance(one, ChatGeneration) else one.text for one in return_val]
        metadata = {"context": entry.context, "answers": json.dumps(answers, default=str)}
        self.store.add_texts([entry.text], [metadata], ids=[entry.id])
        for miss in self._waiting.pop(entry.id, ()):
            self._give_feedback(miss, return_val)

    def clear(self, **_: Any) -> None:
        """Remove what any process has cached in the store, and no other document."""
        count = _CLEARED_AT_ONCE
        removed = set[str]()
        while True:
            found = self.store.similarity_search(_NO_TEXT, k=count)  # a vector store has no other way to list itself
            if own := {entry.id for entry in map(_entry_of, found) if entry} - removed:
                self.store.delete(list(own))
                removed |= own
            elif len(found) < count:
                return
            else:
                count *= 2

    def _entry(self, prompt: str, llm_string: str) -> "_Entry":
        text, rest = _text_and_rest(prompt)
        if text and self.question:
            asked = self.question(text)
            rest = [*rest, text.split(asked) if asked else text]
            text = asked
        if not text.strip():
            return _Entry(_NO_TEXT, digest(llm_string, "exactly", prompt))
        return _Entry(text, digest(llm_string, *rest))

    def _exact(self, entry: "_Entry") -> Document | None:
        """An exact repeat needs no gate, and must not depend on what a search finds."""
        with suppress(NotImplementedError):
            return next((found for found in self.store.get_by_ids([entry.id]) if _entry_of(found) == entry), None)
        return None

    def _similar(self, entry: "_Entry") -> Document | None:
        near = self._near(entry)
        if same := [found for found in near if found.page_content == entry.text]:
            return same[0]
        cached = self._first_allowed(entry.text, near)
        if not cached or not (parts := differing_parts(entry.text, cached.page_content)):
            return None
        if self._asked(entry, *parts, cached).action != ACCEPT:
            return None
        if parts == (entry.text.strip(), cached.page_content.strip()):
            return cached
        whole = self._asked(entry, entry.text, cached.page_content, cached)
        return cached if whole.action == ACCEPT or whole.reason == "truncated" else None

    def _first_allowed(self, text: str, near: list[Document]) -> Document | None:
        """Return the nearest entry whose reply the guards allow for this prompt."""
        prompt = Prompt.of(text)
        answers_are_names = self.same_answer in (operator.eq, str.__eq__)
        replies = [(found, _as_text(_generations(found))) for found in near]
        for found, reply in replies:
            given_to = (Prompt.of(other.page_content).literals for other, its in replies if its == reply)
            if ReuseTerms.of(found.page_content, reply).allow(prompt, answers_are_names and ignores_literals(given_to)):
                return found
        return None

    def _asked(self, entry: "_Entry", text: str, other: str, cached: Document) -> Outcome:
        (outcome,) = self.gate.ask_about(text, [other])
        if outcome.id and outcome.action != ACCEPT:
            self._waiting.setdefault(entry.id, []).append(_Miss(outcome.id, cached))
            for oldest in list(self._waiting)[:-_MOST_WAITING]:  # their LLM calls have failed
                self._waiting.pop(oldest, None)
        return outcome

    def _give_feedback(self, miss: "_Miss", answer: Sequence[Generation]) -> None:
        assert self.same_answer
        try:
            is_same = self.same_answer(_as_text(_generations(miss.cached)), _as_text(answer))
        except Exception:  # the caller has its answer, and a request with no feedback merely counts as wrong
            logging.getLogger("gatecal").exception("same_answer has failed.")
            return
        if is_same is not None:
            self.gate.feedback(miss.request, right=bool(is_same))

    def _near(self, entry: "_Entry") -> list[Document]:
        """Return the nearest prompts with the same context. A prompt that has many contexts is one candidate."""
        count = self.candidates
        while True:
            found = self.store.similarity_search(entry.text, k=count)
            near = [document for document in found if document.metadata.get("context") == entry.context]
            has_seen_enough = len({document.page_content for document in found}) >= self.candidates
            if near or has_seen_enough or len(found) < count or count >= _MOST_SEARCHED:
                return near
            count = min(4 * count, _MOST_SEARCHED)


class _Entry(NamedTuple):
    text: str
    context: str  # a digest of all that must be equal

    @property
    def id(self) -> str:
        return digest(self.text, self.context)


class _Miss(NamedTuple):
    request: str
    cached: Document


def _generations(document: Document) -> list[Generation]:
    return [
        ChatGeneration(message=messages_from_dict([answer])[0]) if isinstance(answer, dict) else Generation(text=answer)
        for answer in json.loads(document.metadata["answers"])
    ]


def _as_text(answer: Sequence[Generation]) -> str:
    """Two replies that only call tools have no text, and must not look alike for that."""
    calls = (call for one in answer for call in getattr(getattr(one, "message", None), "tool_calls", ()))
    written = (json.dumps([call["name"], call["args"]], default=str, ensure_ascii=False) for call in calls)
    return "\n".join([*(one.text for one in answer), *written])


def _entry_of(document: Document) -> _Entry | None:
    is_cached = {"context", "answers"} <= set(document.metadata)
    return _Entry(document.page_content, document.metadata["context"]) if is_cached else None


def _text_and_rest(prompt: str) -> tuple[str, list[object]]:
    """Return the text that may be in other words, and all else. A chat model's prompt is its messages as JSON."""
    try:
        *earlier, last = json.loads(prompt)
        kind = last["id"][-1]
        fields = {name: value for name, value in last["kwargs"].items() if name != "id"}
    except (ValueError, LookupError, TypeError, AttributeError):
        return prompt, []
    text = text_of(fields.pop("content", ""))
    is_a_users = kind == "HumanMessage" or (kind == "ChatMessage" and fields.get("role") in ("user", "human"))
    return text if is_a_users else "", [earlier, fields]
