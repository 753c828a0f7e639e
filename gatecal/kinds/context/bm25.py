"""Okapi BM25 of a question against its candidates, in any script."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.record.context_model import TermStatistics

K1 = 1.2
B = 0.75


def terms_of(text: str) -> list[str]:
    """Return the terms of a text, in order."""
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())


def term_statistics(passages: Iterable[str]) -> TermStatistics:
    """Count the terms of a pool. A gate with no pool counts the distinct documents of its training questions."""
    frequencies: Counter[str] = Counter()
    lengths = []
    for passage in passages:
        terms = terms_of(passage)
        frequencies.update(set(terms))
        lengths.append(len(terms))
    mean_length = sum(lengths) / max(len(lengths), 1)
    return TermStatistics(passages=len(lengths), mean_length=mean_length, frequencies=dict(sorted(frequencies.items())))


def bm25(question: str, documents: Sequence[str], statistics: TermStatistics) -> Floats:
    """Return each document's BM25, with Lucene's idf. The documents need not be among those that were counted."""
    weights = {term: idf(term, statistics) for term in terms_of(question)}
    scores = []
    for counts in map(_counts, documents):
        damping = K1 * (1 - B + B * counts.total() / (statistics.mean_length or 1))
        scores.append(sum(weight * counts[term] / (counts[term] + damping) for term, weight in weights.items()))
    return np.array(scores, dtype=float)


def idf(term: str, statistics: TermStatistics) -> float:
    frequency = statistics.frequencies.get(term, 0)
    return math.log(1 + (statistics.passages - frequency + 0.5) / (frequency + 0.5))


@lru_cache(2048)
def _counts(document: str) -> Counter[str]:
    return Counter(terms_of(document))
