"""The answer that a request's neighbours vote for, and the signals that say how far to trust it."""

from collections.abc import Sequence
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
    "regression",  # the answer's share in a kernel ridge regression on the neighbours, where copies count about once
    "regression_margin",
    "neighbours",  # the log of the number that have the answer
    "size",  # the log of the answer's number of items
    "novelty",  # the log of the Good-Turing chance that a request's answer is not known yet
)
_NEIGHBOURS = 20
_SHARPNESS = 15.0


class Votes(NamedTuple):
    codes: Ints  # for each query, its neighbours' answers, the likeliest first
    signals: Floats  # a column for each of SIGNALS


def vote(queries: Floats, shelves: Sequence[Shelf], whitening: Whitening) -> Votes:
    """The signals are those of the likeliest answer.

    An unrelated item has a whitened similarity of about 0. One such rival is always assumed, so that margins and votes
    keep their meaning in a scope with one item.
    """
    whitened, _ = whitening.apply(queries)
    codes, near, vectors = _neighbours(whitened, shelves, whitening)
    cosines = (vectors @ queries[:, :, None])[:, :, 0]
    answers, places = np.unique(codes, return_inverse=True)
    places = places.reshape(codes.shape)
    centres, sizes = _centres(answers, shelves)
    central = np.take_along_axis(whitened @ centres.T, places, axis=1)

    same = codes[:, :, None] == codes[:, None, :]
    counts = same.sum(axis=2)
    weights = np.exp(_SHARPNESS * near)
    centre_weights = np.exp(_SHARPNESS * central)
    support = (same * weights[:, None, :]).sum(axis=2)
    fitted = (same * _regression(queries - whitening.mean, vectors - whitening.mean)[:, None, :]).sum(axis=2)
    votes = support * centre_weights
    order = np.argsort(-fitted - votes / (votes / counts).sum(axis=1, keepdims=True) / 2, axis=1, kind="stable")

    at = np.arange(len(queries)), order[:, 0]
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
        fitted[at],
        fitted[at] - _highest(fitted, ~own).clip(0),
        np.log(counts[at]),
        np.log(sizes[places[at]]),
        np.full(len(queries), np.log(max(novelty, 0.01))),
    ]
    return Votes(np.take_along_axis(codes, order, axis=1), np.column_stack(columns))


def _highest(values: Floats, among: Mask) -> Floats:
    highest: Floats = np.where(among, values, -1).max(axis=1)
    return highest


def _regression(queries: Floats, neighbours: Floats) -> Floats:
    """Each neighbour's weight in a kernel ridge regression on the cosine, evaluated at its query."""
    points = np.concatenate([queries[:, None], neighbours], axis=1)
    products = (points @ points.transpose(0, 2, 1)).astype(float)
    lengths = np.sqrt(products.diagonal(axis1=1, axis2=2)).clip(1e-9)
    kernel = np.exp(2 * (products / lengths[:, :, None] / lengths[:, None, :] - 1))
    return np.linalg.solve(kernel[:, 1:, 1:] + 0.1 * np.eye(neighbours.shape[1]), kernel[:, 1:, :1])[:, :, 0]


def _neighbours(whitened: Floats, shelves: Sequence[Shelf], whitening: Whitening) -> tuple[Ints, Floats, Floats]:
    """The codes, whitened similarities and vectors of each query's nearest items, the nearest first."""
    moved = whitened @ whitening.matrix.T
    found = []
    for shelf in shelves:
        rows, near = shelf.nearest(moved, moved @ whitening.mean, _NEIGHBOURS)
        found.append((shelf.items["code"][rows], near, shelf.vectors[rows]))
    codes, near, vectors = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    order = np.arange(len(moved))[:, None], np.argsort(-near, axis=1, kind="stable")[:, :_NEIGHBOURS]
    return codes[order], near[order].clip(-1, 1).astype(float), vectors[order]


def _centres(answers: Ints, shelves: Sequence[Shelf]) -> tuple[Floats, Floats]:
    """The direction of each answer's items on all the shelves, and their number."""
    totals = np.zeros((len(answers), shelves[0].vectors.shape[1]), np.float32)
    sizes = np.zeros(len(answers))
    for shelf in shelves:
        for row, code in enumerate(answers.tolist()):
            if centre := shelf.centres.get(code):
                totals[row] += centre.total
                sizes[row] += centre.size
    return totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-9), sizes
