"""One suite over every searcher, then what is particular to exact search."""

import faiss
import numpy as np
import pytest

from gatecal.errors import InputError
from gatecal.record.settings import Settings
from gatecal.search import exact, in_memory, shortlist
from gatecal.search.in_memory import InMemorySearcher
from gatecal.search.integer_product import IntegerProduct
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.search.searchers import INDEXES, index_for
from gatecal.search.vectors import Vectors
from gatecal.stats.similarity import closeness

METRICS = ["cosine", "dot", "euclidean"]


def by_definition(queries, items, rows, metric):
    """Each query's closeness to each item, but to the one with its own number."""
    return np.array(
        [[-np.inf if i == j else closeness(query, items[j], metric) for j in rows] for i, query in enumerate(queries)]
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("index", "search"), [*((name, None) for name in INDEXES), ("IVF2,Flat", "nprobe=2")])
def test_every_searcher(tmp_path, index, search, metric):
    random, rows, threshold = np.random.default_rng(0), np.arange(200), faiss.cvar.distance_compute_blas_threshold
    items, hashes = (
        random.normal(size=(200, 8)).astype(np.float32),
        np.sort(random.integers(2**64, size=200, dtype=np.uint64)),
    )
    settings, queries = Settings(kind="pool", index=index, search=search, metric=metric), items[:30] + np.float32(0.01)
    plain, kind, excluded = (
        exact.ExactSearcher(Vectors(items, rows), metric),
        index_for(index),
        ExcludedItems(rows[:30], rows),
    )
    kind.check(settings, 8)
    assert kind.build(plain, settings, tmp_path) in (None, 1)
    searcher, every = kind.open(plain, settings, tmp_path), by_definition(queries, items, rows, metric)
    found = searcher.nearest(queries, 5, excluded)
    assert (found.ids == np.argsort(-every)[:, :5]).all()
    assert found.closeness == pytest.approx(-np.sort(-every)[:, :5], abs=1e-4)
    assert (searcher.nearest(queries, 210).ids[:, 200:] == MISSING).all()
    sizes, fractions = zip(
        *searcher.nearest_by_fraction(queries, 5, excluded, hashes, 0, tmp_path / "last").items(), strict=True
    )
    assert sizes == pytest.approx((10, 20, 50, 100, 200), abs=15)
    assert (fractions[-1].ids == found.ids).all()
    assert (np.diff([near.closeness[:, 0] for near in fractions], axis=0) >= -1e-4).all()
    with pytest.raises(InputError, match="dimension 7"):
        searcher.nearest(queries[:, :7], 5)
    assert faiss.cvar.distance_compute_blas_threshold == threshold


@pytest.mark.parametrize("metric", METRICS)
def test_exact_search_is_the_same_in_blocks_after_changes_and_with_ties(tmp_path, monkeypatch, metric):
    monkeypatch.setattr(exact, "_BLOCK_ITEMS", 64)
    random = np.random.default_rng(0)
    matrix = random.normal(size=(600, 16)).astype(np.float32)
    matrix[:150] = matrix[0] + random.choice([0, 1e-7], (150, 16))  # more near-ties than FAISS is first asked for
    matrix = random.permutation(matrix)
    hashes, queries = np.sort(random.integers(2**64, size=600, dtype=np.uint64)), matrix[:80] + np.float32(0.01)
    for rows in (np.arange(0, 600, 2), np.arange(600), np.flatnonzero(random.random(600) < 0.8)):
        searcher, excluded = exact.ExactSearcher(Vectors(matrix, rows), metric), ExcludedItems(np.arange(80), rows)
        found = searcher.nearest_by_fraction(queries, 5, excluded, hashes[rows], 0, tmp_path)[len(rows)]
        every = by_definition(queries, matrix, rows, metric)
        assert (found.ids == np.argsort(-every, kind="stable")[:, :5]).all()
        assert (found.closeness == -np.sort(-every)[:, :5]).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("batch", [1, 3, 4, 32, 96])
def test_a_service_finds_the_same_neighbours_in_a_batch_of_any_size(metric, batch):
    items = np.random.default_rng(0).normal(size=(400, 384)).astype(np.float32)
    queries, rows = items[:96] + items[96:192], np.arange(400)
    every = np.array([closeness(query, items, metric) for query in queries])
    searcher = InMemorySearcher(Vectors(items, rows), metric)
    found = [searcher.nearest(queries[start : start + batch], 5) for start in range(0, 96, batch)]
    assert (np.vstack([near.ids for near in found]) == np.argsort(-every)[:, :5]).all()
    assert (np.vstack([near.closeness for near in found]) == -np.sort(-every)[:, :5]).all()


def test_the_integer_product_is_exact_at_its_limits():
    matrix = np.random.default_rng(0).choice([-127, 127], (301, 70)).astype(np.int8)
    matrix[:, :2] = [127, -127]
    rows = np.vstack([np.full(301, 63), np.full(301, -63), np.sign(matrix[:, 5]) * 63])
    product = IntegerProduct(matrix)
    assert (product.of(rows) == rows @ matrix.astype(int)).all()
    assert (product.of(rows[:1]) == rows[:1] @ matrix.astype(int)).all()


HARD_POOLS = {
    "two dimensions, where the bound is nearly reached": lambda items: items[:, :2],
    "near ties": lambda items: items[np.arange(len(items)) % 5] + 1e-3 * items,
    "copies": lambda items: items[np.arange(len(items)) % 7],
    "a narrow cone": lambda items: items + 300,
    "one long vector": lambda items: items * np.where(np.arange(len(items)) == 9, 1e4, 1)[:, None],
    "one wide dimension, and one constant": lambda items: items * [1e3, 0, *[1] * 14],
    "short vectors": lambda items: items * 1e-6,
    "mostly zero vectors": lambda items: items * (np.arange(len(items)) % 90 == 0)[:, None],
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("pool", HARD_POOLS)
@pytest.mark.parametrize("most_in_float32", [0, 10**6])
@pytest.mark.parametrize("excluded", [None, ExcludedItems(np.arange(100) % 3 - 1, np.arange(400) // 200)])
def test_the_rough_scan_loses_no_neighbour(monkeypatch, pool, metric, most_in_float32, excluded):
    monkeypatch.setattr(shortlist, "_STRIDE", 16)
    monkeypatch.setattr(shortlist, "_MOST_IN_FLOAT32", most_in_float32)
    monkeypatch.setattr(in_memory, "_NUMBERS_IN_A_BLOCK", 16 * 197)
    vectors = HARD_POOLS[pool](np.random.default_rng(0).normal(size=(460, 16))).astype(np.float32)
    items = vectors[:400]
    queries = vectors[360:]
    every = np.nan_to_num(closeness(queries[:, None], items, metric), nan=-np.inf)
    if excluded:
        every[excluded.query_groups[:, None] == excluded.item_groups] = -np.inf
    searcher = InMemorySearcher(Vectors(items, np.arange(400)), metric)
    for k in (1, 3, 10):
        found = searcher.nearest(queries, k, excluded)
        best = -np.sort(-every)[:, :k]
        assert (found.closeness == best).all()
        assert (found.ids == np.where(best > -np.inf, np.argsort(-every, kind="stable")[:, :k], MISSING)).all()


@pytest.mark.parametrize("metric", METRICS)
def test_a_table_is_scanned_in_eight_bits_and_finds_the_same_others(monkeypatch, metric):
    monkeypatch.setattr(in_memory, "_NUMBERS_IN_A_BLOCK", 64 * 1700)
    monkeypatch.setattr(shortlist, "_MOST_IN_FLOAT32", 0)
    random = np.random.default_rng(0)
    items = random.normal(size=(5000, 64)).astype(np.float32)
    items[:12] = items[0]  # There are more copies than neighbours.
    every = np.arange(len(items))
    pool = Vectors(items, every)
    searcher = in_memory.cheaper_searcher(pool, metric, items, 1)
    assert isinstance(searcher, InMemorySearcher)
    plain = exact.ExactSearcher(pool, metric)
    found = searcher.nearest(items, 3, ExcludedItems(every, every))
    expected = plain.nearest(items, 3, ExcludedItems(every, every))
    assert (found.ids == expected.ids).all()
    assert (found.closeness == expected.closeness).all()

    groups = every // 2000  # The first group hides a whole block.
    scores = closeness(items[::20, None], items, metric)
    scores[groups[::20, None] == groups] = -np.inf
    for each in (searcher, plain):
        outside = each.nearest_outside(groups, every[::20])
        assert (outside.ids[:, 0] == scores.argmax(axis=1)).all()
        assert (outside.closeness[:, 0] == scores.max(axis=1)).all()


def test_a_crowd_of_near_copies_is_left_to_faiss():
    items = np.random.default_rng(0).normal(size=(5000, 64)).astype(np.float32)
    items[:1000] = items[0] + 0.05 * items[:1000]
    searcher = in_memory.cheaper_searcher(Vectors(items, np.arange(5000)), "cosine", items, 3)
    assert type(searcher) is exact.ExactSearcher
