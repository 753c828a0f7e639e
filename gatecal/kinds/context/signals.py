"""What is known of each candidate of each question, as padded arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.context.bm25 import SIGNALS, word_signals
from gatecal.record.context_model import TermStatistics

Ragged = Sequence[Sequence[float] | Floats] | Floats


class Candidates(NamedTuple):
    """The first two axes of each array are questions and candidates. NaN pads a row, and marks a missing score.

    `_asdict()` gives the arrays to store, and `Candidates(**arrays)` reads them back. The order of a question's
    candidates changes no score: ranks are computed from the scores.
    """

    cosine: Floats  # of the best window; higher is nearer
    words: Floats  # `bm25.SIGNALS`, along a third axis
    retriever: Floats  # the score of the user's own retriever
    cross: Floats  # a cross-encoder's score, as a probability or as log-odds, where it was run

    @property
    def present(self) -> Mask:
        """Return which places hold a candidate."""
        return ~np.isnan(self.cosine)

    def take(self, questions: Ints | Mask) -> "Candidates":
        return Candidates(*(array[questions] for array in self))

    def with_cross(self, asked: Mask, scores: Floats | Sequence[float]) -> "Candidates":
        """Return these with a cross-encoder's scores, which come in the order of `np.nonzero(asked)`."""
        cross = self.cross.copy()
        cross[asked] = scores
        return self._replace(cross=cross)


def candidates_of(
    questions: Sequence[str],
    documents: Sequence[Sequence[str]],
    cosines: Ragged,
    statistics: TermStatistics,
    retriever: Ragged | None = None,
) -> Candidates:
    """Return the signals of each question's documents, of which there may be any number.

    `cosines` and `retriever` have a row for each question, with a score for each of its documents.
    """
    cosine = padded(cosines)
    words = np.full((*cosine.shape, len(SIGNALS)), np.nan)
    for row, (question, texts) in enumerate(zip(questions, documents, strict=True)):
        words[row, : len(texts)] = word_signals(question, texts, statistics)
    missing = np.full(cosine.shape, np.nan)
    return Candidates(cosine, words, missing if retriever is None else padded(retriever), missing)


def padded(rows: Ragged) -> Floats:
    """Return rows of any lengths as one array, filled up with NaN. `padded(labels) == 1` gives a mask."""
    array = np.full((len(rows), max([1, *map(len, rows)])), np.nan)
    for place, row in zip(array, rows, strict=True):
        place[: len(row)] = row
    return array


def gap(scores: Floats) -> Floats:
    """Return how far each score lies below the best of its question, as a number of at most 0."""
    gaps: Floats = scores - np.fmax.reduce(scores, axis=1, keepdims=True)
    return gaps
