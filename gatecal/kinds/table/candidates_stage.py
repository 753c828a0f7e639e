"""Which pairs of a table are judged. `mine`, a queue and `apply` all take theirs from here.

So the pairs that certify a gate are drawn from just those that it decides. No cut has a say in them.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.roles import is_field
from gatecal.encoders.base import Encoder
from gatecal.errors import InputError
from gatecal.search.in_memory import cheaper_searcher
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.search.spanning import spanning_pairs
from gatecal.search.vectors import Vectors
from gatecal.sources.read import hashes, row_hashes
from gatecal.stats.similarity import closeness, unit

_MOST_NEIGHBOURS = 1000
_PAIRS_AT_ONCE = 8192


class Side(NamedTuple):
    """This is a table, whose rows with the same fields (or the same vector) are one item."""

    rows: pd.DataFrame
    item_of: Ints  # for each row; MISSING where it has nothing to compare
    first_row: Ints  # for each item, as a position
    vectors: Floats
    by_content: Ints  # the items that have a vector, in an order that the rows' own does not change

    def cells(self, column: str, items: Ints | slice) -> Any:
        return self.rows[column].take(self.first_row[items]).to_numpy()


def side_of_texts(rows: pd.DataFrame, encoder: Encoder, prefix: str) -> Side:
    keys = row_hashes(rows, [name for name in rows if is_field(name)] or ["text"])
    item_of, first_row = _items(keys, (rows["text"] != "").to_numpy())
    texts = [prefix + text for text in rows["text"].take(first_row).tolist()]
    by_length = np.argsort([len(text) for text in texts], kind="stable")  # which makes fuller batches
    vectors = encoder.encode([texts[i] for i in by_length]).vectors[by_length.argsort()] if texts else np.empty((0, 1))
    return _side(rows, item_of, first_row, vectors, keys)


def side_of_vectors(rows: pd.DataFrame, given: Floats, normalize: bool) -> Side:
    keys = hashes(given)
    item_of, first_row = _items(keys, np.isfinite(given).all(axis=1) & given.any(axis=1))
    vectors = unit(given[first_row]).astype(np.float32) if normalize else given[first_row]
    return _side(rows, item_of, first_row, vectors, keys)


def near_pairs(left: Side, right: Side, metric: str, neighbours: int) -> pd.DataFrame:
    """Return a DataFrame of the items `a` and `b` with their `closeness`: each item with its nearest neighbours.

    Within one table each pair stands once, and the closest pairs that hold the table together are added.
    """
    if not 1 <= neighbours <= _MOST_NEIGHBOURS:
        raise InputError(f"The number of neighbours must be from 1 to {_MOST_NEIGHBOURS:,}.")
    ends = np.empty((2, 0), dtype=np.int64)
    if len(left.by_content) and len(right.by_content):
        queries = left.vectors[left.by_content]
        every = np.arange(len(queries))
        searcher = cheaper_searcher(Vectors(right.vectors, right.by_content), metric, queries, neighbours)
        near = searcher.nearest(queries, neighbours, ExcludedItems(every, every) if left is right else None)
        ends = np.array([every.repeat(neighbours), near.ids.ravel()])[:, near.ids.ravel() != MISSING]
        if left is right:
            low, high = np.sort(np.hstack([ends, spanning_pairs(searcher, near)]), axis=0)
            ends = np.array(np.divmod(np.unique(low * len(every) + high), len(every)))
    a = left.by_content[ends[0]]
    b = right.by_content[ends[1]]
    parts = (slice(start, start + _PAIRS_AT_ONCE) for start in range(0, len(a), _PAIRS_AT_ONCE))
    values = [closeness(left.vectors[a[part]], right.vectors[b[part]], metric) for part in parts]
    return pd.DataFrame({"a": a, "b": b, "closeness": np.concatenate([[], *values])})


def _items(keys: Ints, is_usable: Mask | np.bool) -> tuple[Ints, Ints]:
    item_of = np.full(len(keys), MISSING)
    item_of[is_usable] = pd.factorize(keys[is_usable])[0]
    items, first_row = np.unique(item_of, return_index=True)
    return item_of, first_row[items != MISSING]


def _side(rows: pd.DataFrame, item_of: Ints, first_row: Ints, vectors: Floats, keys: Ints) -> Side:
    order = np.argsort(keys[first_row])
    return Side(rows, item_of, first_row, vectors, order[vectors[order].any(axis=1)])
