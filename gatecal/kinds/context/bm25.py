"""Okapi BM25 of a question against its candidates, and other shares of its terms that they hold, in any script."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.record.context_model import TermStatistics
from gatecal.serving.words import is_unspaced

K1 = 1.2
B = 0.75
SIGNALS = ("bm25", "terms", "span", "pairs")

_STEM = 5  # A word is cut after so many letters, which stems most languages about as well as their own rules do.
_SPAN = 24  # terms, which is about a sentence
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")  # with the vowel points of Hebrew and Arabic
_ASCII_GAP = re.compile(r"[^a-z0-9\x80-\U0010ffff]+")


def terms_of(text: str) -> list[str]:
    """Return the stems of a text's words, in order, without letter case or accents.

    A word with a digit stays whole. Where no spaces set the words apart, any two letters in a row are a term.
    """
    words = _ASCII_WORD.findall(text.lower()) if text.isascii() else _words_of(text)
    return [word if len(word) <= _STEM or _has_digit(word) else word[:_STEM] for word in words]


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


def word_signals(question: str, documents: Sequence[str], statistics: TermStatistics) -> Floats:
    """Return a row of `SIGNALS` for each document, which need not be among those that were counted.

    Each is a share of the question's terms, weighted by Lucene's idf: `bm25` is BM25 over its upper limit, `terms`
    counts those in the document, `span` those in its best stretch, and `pairs` the neighbours that it has in a row.
    """
    asked = terms_of(question)
    if not asked or not len(documents):
        return np.zeros((len(documents), len(SIGNALS)))
    places = {term: place for place, term in enumerate(dict.fromkeys(asked))}
    frequencies = np.array([statistics.frequencies.get(term, 0) for term in places])
    idf = np.log1p((statistics.passages - frequencies + 0.5) / (frequencies + 0.5))
    weights = idf / idf.sum()

    # The documents are laid end to end, each with an empty span after it.
    hashes = [_hashes(document) for document in documents]
    lengths = np.array([len(row) for row in hashes])
    starts = lengths.cumsum() - lengths
    terms, positions = np.nonzero(np.array([hash(term) for term in places])[:, None] == np.concatenate(hashes))
    owners = starts.searchsorted(positions, "right") - 1

    counts = np.bincount(owners * len(places) + terms, minlength=len(documents) * len(places)).reshape(-1, len(places))
    damping = K1 * (1 - B + B * (lengths - _SPAN) / (statistics.mean_length or 1))
    bm25 = (counts / (counts + damping[:, None]) * weights).sum(axis=1)

    # A hit counts in the spans that end at it or soon after it, until its term comes again.
    following = np.append(np.where(np.diff(terms) == 0, positions[1:], lengths.sum()), lengths.sum())
    ends = np.minimum(positions + _SPAN, following[: len(positions)])
    steps = np.rint(weights * 2**40)[terms]  # Whole numbers add up exactly, whatever documents came before.
    changes = np.bincount(positions, steps, lengths.sum()) - np.bincount(ends, steps, lengths.sum())
    span = np.maximum.reduceat(changes.cumsum(), starts) / 2**40

    order = np.array([places[term] for term in asked])
    pair_weights = np.zeros((len(places) + 1,) * 2)
    pair_weights[order[:-1], order[1:]] = weights[order[:-1]] + weights[order[1:]]
    laid = np.full(lengths.sum(), len(places))
    laid[positions] = terms
    found = np.zeros((len(documents), *pair_weights.shape), dtype=bool)
    found[owners, terms, laid[positions + 1]] = True
    pairs = (found * pair_weights).sum(axis=(1, 2)) / (pair_weights.sum() or 1)
    return np.column_stack([bm25, ((counts > 0) * weights).sum(axis=1), span, pairs])


@lru_cache(8192)
def _hashes(document: str) -> Ints:
    return np.array([*map(hash, terms_of(document)), *[-1] * _SPAN], dtype=np.int64)  # No hash is -1.


def _has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def _words_of(text: str) -> list[str]:
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    words = []
    for piece in filter(None, _ASCII_GAP.split(plain)):
        if piece.isascii():
            words.append(piece)
            continue
        for kind, group in groupby(piece, _kind_of):
            run = "".join(group)
            if kind == "unspaced" and len(run) > 1:
                words += map("".join, pairwise(run))
            elif kind:
                words.append(run)
    return words


@cache
def _kind_of(character: str) -> str | None:
    if is_unspaced(character):
        return "unspaced"
    return "spaced" if unicodedata.category(character)[0] in "LMN" else None
