"""A gate inside LangChain. Both adapters score with the gate itself, so a store's own units do not matter."""

import json
from collections.abc import Sequence
from typing import Any

from gatecal.base.digests import digest
from gatecal.errors import needs_extra
from gatecal.record.policy import ACCEPT
from gatecal.runtime.gate import Gate

with needs_extra("langchain"):
    from langchain_core.caches import BaseCache
    from langchain_core.documents import BaseDocumentCompressor, Document
    from langchain_core.messages import message_to_dict, messages_from_dict
    from langchain_core.outputs import ChatGeneration, Generation
    from langchain_core.vectorstores import VectorStore


class GateCompressor(BaseDocumentCompressor):  # type: ignore[misc]
    """Keeps the retrieved documents that the gate accepts, with its score in their metadata."""

    gate: Gate
    model_config = {"arbitrary_types_allowed": True}

    def compress_documents(self, documents: Sequence[Document], query: str, callbacks: Any = None) -> list[Document]:
        outcomes = self.gate.ask_about(query, [document.page_content for document in documents])
        return [
            document.model_copy(update={"metadata": {**document.metadata, "gate_score": outcome.score}})
            for document, outcome in zip(documents, outcomes, strict=True)
            if outcome.action == ACCEPT
        ]


class GateCache(BaseCache):  # type: ignore[misc]
    """A semantic cache in a vector store of your own. The nearest earlier prompt is a hit if the gate accepts it.

    Only a chat's last message is compared. The messages before it, and the LLM's settings, must be the same.
    """

    def __init__(self, gate: Gate, store: VectorStore, candidates: int = 20) -> None:
        self.gate, self.store, self.candidates = gate, store, candidates
        self._added: set[str] = set()

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        text, context = _question(prompt, llm_string)
        near = self.store.similarity_search(text, k=self.candidates) if text else []
        nearest = next((document for document in near if document.metadata.get("context") == context), None)
        if nearest is None or self.gate.ask_about(text, [nearest.page_content])[0].action != ACCEPT:
            return None
        return [
            ChatGeneration(message=messages_from_dict([answer])[0])
            if isinstance(answer, dict)
            else Generation(text=answer)
            for answer in json.loads(nearest.metadata["answers"])
        ]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        text, context = _question(prompt, llm_string)
        answers = [message_to_dict(one.message) if isinstance(one, ChatGeneration) else one.text for one in return_val]
        if text:
            metadata = {"context": context, "answers": json.dumps(answers, default=str)}
            self._added.update(self.store.add_texts([text], [metadata], ids=[digest(text, context)]))

    def clear(self, **_: Any) -> None:
        """Forget what this cache has added."""
        if self._added:
            self.store.delete(list(self._added))
            self._added.clear()


def _question(prompt: str, llm_string: str) -> tuple[str, str]:
    """The text to compare, and a digest of all that must be equal. A message that is not plain text has no text."""
    try:
        *earlier, last = json.loads(prompt)  # a chat model's prompt is its messages as JSON
        text, kind = last["kwargs"]["content"], last["id"]
    except (ValueError, KeyError, TypeError):
        return prompt, digest(llm_string)
    return text if isinstance(text, str) else "", digest(llm_string, earlier, kind)
