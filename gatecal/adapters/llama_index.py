"""A gate inside LlamaIndex."""

from gatecal.adapters.filters import Keep, judge
from gatecal.errors import InputError, needs_extra
from gatecal.serving.gate import Gate

with needs_extra("llama-index"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import NodeWithScore, QueryBundle


class GatePostprocessor(BaseNodePostprocessor):  # type: ignore[misc]
    """It drops the nodes that the gate rejects. With `keep="accepted"`, it drops the escalated ones too.

    The others leave with the gate's score, or with None where it has none.
    """

    gate: Gate
    keep: Keep = "unrejected"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("GatePostprocessor scores nodes against the query. Pass query_str or query_bundle.")
        judged = judge(self.gate, query_bundle.query_str, [found.node.get_content() for found in nodes], self.keep)
        return [NodeWithScore(node=nodes[one.position].node, score=one.outcome.score) for one in judged if one.is_kept]
