"""What a query's nearest items say about it, and the temperature at which to weigh them."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.stats.similarity import closeness, unit

BETA_GRID = np.geomspace(0.5, 200, 81)
QUERY_GRID = np.geomspace(0.1, 5000, 81)

Beta = float | Floats  # one for all queries, or a column with one for each

_SETTLE_STEPS = 10
_TINY = 1e-12
_NEGLIGIBLE = -50.0  # an exponent; far below it, exp is several times slower


class Neighbourhood(NamedTuple):
    """A row for each query, nearest item first. A missing neighbour has a similarity of minus infinity."""

    similarities: Floats
    answers: Ints | None = None
    queries: Floats | None = None
    vectors: Floats | None = None


def weights(similarities: Floats, beta: Beta) -> Floats:
    with np.errstate(invalid="ignore"):
        raised = np.exp(beta * (similarities - similarities.max(axis=1, keepdims=True)))
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


def top1(near: Neighbourhood, _beta: Beta) -> Floats:
    return near.similarities[:, 0]


def _blend(w: Floats, vectors: Floats) -> Floats:
    return np.asarray((w[:, :, None] * vectors).sum(axis=1))


def first_contact(near: Neighbourhood, beta: Beta) -> Floats:
    assert near.queries is not None
    assert near.vectors is not None
    return closeness(near.queries, _blend(weights(near.similarities, beta), unit(near.vectors)), "cosine")


def entropy(near: Neighbourhood, beta: Beta) -> Floats:
    w = weights(near.similarities, beta)
    found = np.isfinite(near.similarities).sum(axis=1)
    spread = -np.where(w > 0, w * np.log(w), 0.0).sum(axis=1)
    return np.where(found > 1, 1 - spread / np.log(found), 0.0)


def ratio(near: Neighbourhood, _beta: Beta) -> Floats:
    s = near.similarities
    found = np.isfinite(s)
    other = found & (np.arange(s.shape[1]) > 0 if near.answers is None else near.answers != near.answers[:, :1])
    rival = np.where(other.any(axis=1), other.argmax(axis=1), found.sum(axis=1) - 1)
    room = 1 - s[np.arange(len(s)), rival]
    return np.where(room > _TINY, 1 - (1 - s[:, 0]) / room, 0.0)


def support(near: Neighbourhood, beta: Beta) -> Floats:
    assert near.answers is not None
    w = weights(near.similarities, beta)
    return np.asarray(near.similarities[:, 0] * (w * (near.answers == near.answers[:, :1])).sum(axis=1))


def settled(near: Neighbourhood, beta: Beta) -> Floats:
    assert near.queries is not None
    assert near.vectors is not None
    vectors = unit(near.vectors)
    found = np.isfinite(near.similarities)
    state = previous = unit(near.queries)
    for _ in range(_SETTLE_STEPS):
        similarities = np.where(found, np.vecdot(vectors, state[:, None, :]), -np.inf)
        previous = state
        state = unit(_blend(weights(similarities, beta), vectors))
    return closeness(previous, state, "cosine")


FORMULAS = {formula.__name__: formula for formula in (top1, first_contact, entropy, ratio, support, settled)}


def own_betas(near: Neighbourhood) -> Floats:
    """Return each query's β, under which each of its neighbours is likeliest given the others."""
    assert near.vectors is not None
    vectors = np.nan_to_num(unit(near.vectors))
    found = np.isfinite(near.similarities)
    is_pair = found[:, :, None] & found[:, None, :] & ~np.eye(found.shape[1], dtype=bool)
    counts = np.asarray(is_pair.any(axis=2))
    gaps = np.where(is_pair, vectors @ vectors.mT - 1, -2.0)
    closest = gaps.max(axis=2)
    gaps = np.where(is_pair, gaps - closest[:, :, None], -np.inf)
    fits = [
        np.vecdot(
            counts,
            beta * closest
            + np.log(np.exp(np.maximum(beta * gaps, _NEGLIGIBLE)).sum(axis=2))
            + vectors.shape[2] / 2 * np.log(beta),
        )
        for beta in QUERY_GRID
    ]
    return np.asarray(QUERY_GRID[np.argmax(fits, axis=0)][:, None])


def answer_lengths(similarities: Floats, own_answer: Floats) -> Floats:
    """Return the nats needed to name the items' answers from their neighbours, at each β of the grid."""
    shares = [(weights(similarities, beta) * own_answer).sum(axis=1) for beta in BETA_GRID]
    return np.asarray(-np.log(np.maximum(shares, _TINY)).sum(axis=1))


def residual_lengths(similarities: Floats, neighbours: Floats) -> Floats:
    """Return the nats needed to rebuild the items' unit vectors from their neighbours, at each β of the grid."""
    vectors = unit(neighbours)
    dimensions = vectors.shape[-1]
    w = np.stack([weights(similarities, beta) for beta in BETA_GRID], axis=1)
    # |x - Σ w K|² expanded, so that the vectors are touched once and not once for each β.
    squared = 1 - 2 * np.vecdot(w, similarities[:, None, :]) + np.vecdot(w @ (vectors @ vectors.mT), w)
    variance = np.maximum(squared / dimensions, _TINY)
    return np.asarray(dimensions / 2 * np.log(2 * np.pi * np.e * variance).sum(axis=0))
