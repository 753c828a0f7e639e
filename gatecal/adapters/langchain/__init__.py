"""A gate inside LangChain: a filter for retrieved documents, and a semantic cache."""

from gatecal.errors import needs_extra

with needs_extra("langchain"):
    from gatecal.adapters.langchain.cache import GateCache
    from gatecal.adapters.langchain.compressor import GateCompressor

__all__ = ["GateCache", "GateCompressor"]
