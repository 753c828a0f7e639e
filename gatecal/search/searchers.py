"""Which kind of index a pool's `index` names."""

from gatecal.search.approximate import FaissSearcher
from gatecal.search.index import Index

INDEXES: dict[str, type[Index]] = {"Flat": Index}


def index_for(name: str) -> type[Index]:
    """Any other name is a FAISS factory string."""
    return INDEXES.get(name, FaissSearcher)
