"""A gate inside LlamaIndex."""

from gatecal.adapters.filters import refuse_feedback
from gatecal.errors import InputError, needs_extra
from gatecal.record.policy import ACCEPT
from gatecal.runtime.gate import Gate

with needs_extra("llama-index"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import NodeWithScore, QueryBundle


class GatePostprocessor(BaseNodePostprocessor):  # type: ignore[misc]
    """Keeps the retrieved nodes that the gate accepts. They are scored again, and leave with the gate's score."""

    gate: Gate

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("GatePostprocessor scores nodes against the query. Pass query_str or query_bundle.")
        refuse_feedback(self.gate, "GatePostprocessor")
        outcomes = self.gate.ask_about(query_bundle.query_str, [found.node.get_content() for found in nodes])
        return [
            NodeWithScore(node=found.node, score=outcome.score)
            for found, outcome in zip(nodes, outcomes, strict=True)
            if outcome.action == ACCEPT
        ]
