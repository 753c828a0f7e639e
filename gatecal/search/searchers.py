"""Which searcher a pool's `index` names."""

from gatecal.search.approximate import FaissSearcher
from gatecal.search.base import Searcher
from gatecal.search.exact import ExactSearcher

SEARCHERS: dict[str, type[Searcher]] = {"Flat": ExactSearcher}


def searcher_for(index: str) -> type[Searcher]:
    """Any other name is a FAISS factory string."""
    return SEARCHERS.get(index, FaissSearcher)
