"""What the names of statistics and indexes stand for, for code that must not import NumPy to know."""

import re

STATISTICS = ("top1", "first_contact", "entropy", "ratio", "support", "settled")
USES_BETA = ("first_contact", "entropy", "support", "settled")
USES_VECTORS = ("first_contact", "settled")


def keeps_vectors(index: str) -> bool:
    """Whether a FAISS index of this factory string scores the vectors as they are, and not compressed ones."""
    return bool(re.fullmatch(r"Flat|IVF\w+,Flat|HNSW\d*(,Flat)?", index))
