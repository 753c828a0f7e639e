"""What every searcher does: find each query's nearest pool items."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import faiss
import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.base.parallel import cores
from gatecal.base.process import Borrowed
from gatecal.errors import InputError
from gatecal.search.neighbours import ExcludedItems, Neighbours

# Below this many numbers in a batch of queries, FAISS compares them one at a time. At its default, 300 queries take
# three times as long.
AS_MATRICES = Borrowed(
    lambda: faiss.cvar.distance_compute_blas_threshold,
    lambda value: setattr(faiss.cvar, "distance_compute_blas_threshold", value),
    1024,
)


def on_one_thread() -> AbstractContextManager[None]:
    """FAISS then uses none of OpenMP's threads, which a forked process has lost."""
    return _on_at_most(1)


def within_the_quota() -> AbstractContextManager[None]:
    """OpenMP would start a thread for each of the node's cores, whatever a container may use."""
    return _on_at_most(cores())


@contextmanager
def _on_at_most(most: int) -> Iterator[None]:
    """The setting is each thread's own."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(min(threads, most))
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


class Searcher:
    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        """The k nearest pool items of each query, nearest first."""
        raise NotImplementedError

    def nearest_by_fraction(
        self, queries: Floats, k: int, excluded: ExcludedItems | None, hashes: Ints, seed: int, memory: Path
    ) -> dict[int, Neighbours]:
        """The same within seeded fractions of the pool, by their sizes. `memory` is a folder for the last result."""
        raise NotImplementedError


def check_dimensions(queries: int | None, items: int | None) -> None:
    if queries != items:
        raise InputError(
            f"The queries' vectors have dimension {queries} and the pool's {items}. Use one model for both."
        )


def prepared(vectors: Floats, metric: str) -> Floats:
    """The vectors as FAISS compares them. The argument may be overwritten."""
    vectors = np.require(vectors, np.float32, ["C", "W"])
    if metric == "cosine":
        faiss.normalize_L2(vectors)
    return vectors


def faiss_metric(metric: str) -> int:
    return int(faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT)
