"""A filter for retrieved documents. It scores with the gate itself, so a store's own units do not matter."""

from collections.abc import Sequence
from typing import Any

from langchain_core.documents import BaseDocumentCompressor, Document

from gatecal.adapters.filters import Keep, judge
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome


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
