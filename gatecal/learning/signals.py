"""The answer that a request's neighbours vote for, and the signals that say how far to trust it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.learning.shelf import Shelf
from gatecal.learning.whitening import Whitening

SIGNALS = (
    "cosine",  # to the answer's nearest item
    "whitened",  # the same, after whitening
    "whitened_margin",  # over the nearest item of any other answer
    "centre",  # the whitened cosine to the centre of the answer's items
    "centre_margin",
    "vote",  # the log-odds of the answer among the neighbours
    "centre_vote",  # the same among their answers' centres
    "neighbours",  # the log of the number that have the answer
    "size",  # the log of the answer's number of items
    "novelty",  # the log of the Good-Turing chance that a request's answer is not known yet
)
_NEIGHBOURS = 20
_SHARPNESS = 15.0


class Votes(NamedTuple):
    codes: Ints  # -1 where no neighbour has an answer that may be served
    signals: Floats  # a column for each of SIGNALS


def vote(queries: Floats, shelves: Sequence[Shelf], whitening: Whitening, bars: Callable[[int], bool]) -> Votes:
    """Barred answers are never chosen, and count as rivals.

    An unrelated item has a whitened similarity of about 0. One such rival is always assumed, so that margins and votes
    keep their meaning in a scope with one item.
    """
    whitened, _ = whitening.apply(queries)
    codes, near, cosines = _neighbours(queries, whitened, shelves, whitening)
    answers, places = np.unique(codes, return_inverse=True)
    places = places.reshape(codes.shape)
    centres, sizes = _centres(answers, shelves)
    central = np.take_along_axis(whitened @ centres.T, places, axis=1)

    same = codes[:, :, None] == codes[:, None, :]
    counts = same.sum(axis=2)
    weights, centre_weights = np.exp(_SHARPNESS * near), np.exp(_SHARPNESS * central)
    support = (same * weights[:, None, :]).sum(axis=2)
    is_barred = np.array([bars(code) for code in answers.tolist()])[places]
    best = np.where(is_barred, -1, support * centre_weights).argmax(axis=1)

    at = np.arange(len(queries)), best
    own = same[at]
    nearest = _highest(near, own)
    novelty = (sum(shelf.singles for shelf in shelves) + 1) / (sum(shelf.size for shelf in shelves) + 1)
    columns = [
        _highest(cosines, own),
        nearest,
        nearest - _highest(near, ~own).clip(0),
        central[at],
        central[at] - _highest(central, ~own).clip(0),
        np.log(support[at] / (1 + (weights * ~own).sum(axis=1))),
        np.log(centre_weights[at] / (1 + (centre_weights / counts * ~own).sum(axis=1))),
        np.log(counts[at]),
        np.log(sizes[places[at]]),
        np.full(len(queries), np.log(max(novelty, 0.01))),
    ]
    return Votes(np.where(is_barred[at], -1, codes[at]), np.column_stack(columns))


def _highest(values: Floats, among: Mask) -> Floats:
    highest: Floats = np.where(among, values, -1).max(axis=1)
    return highest


def _neighbours(
    queries: Floats, whitened: Floats, shelves: Sequence[Shelf], whitening: Whitening
) -> tuple[Ints, Floats, Floats]:
    """The codes, whitened similarities and cosines of each query's nearest items, the nearest first."""
    moved = whitened @ whitening.matrix.T
    found = []
    for shelf in shelves:
        rows, near = shelf.nearest(moved, moved @ whitening.mean, _NEIGHBOURS)
        found.append((shelf.items["code"][rows], near, (shelf.vectors[rows] @ queries[:, :, None])[:, :, 0]))
    codes, near, cosines = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    order = np.arange(len(queries))[:, None], np.argsort(-near, axis=1, kind="stable")[:, :_NEIGHBOURS]
    return codes[order], near[order].clip(-1, 1).astype(float), cosines[order]


def _centres(answers: Ints, shelves: Sequence[Shelf]) -> tuple[Floats, Floats]:
    """The direction of each answer's items on all the shelves, and their number."""
    totals, sizes = np.zeros((len(answers), shelves[0].vectors.shape[1]), np.float32), np.zeros(len(answers))
    for shelf in shelves:
        for row, code in enumerate(answers.tolist()):
            if centre := shelf.centres.get(code):
                totals[row] += centre.total
                sizes[row] += centre.size
    return totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-9), sizes
