"""Which pairs of rows are scored. No label, rule or threshold has a say in them.

Few rows are held against all others. Many are sorted by hashes that similar rows tend to share, again and again, and
each is held against those that come to stand beside it. That costs the same for each row, however many there are.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.base.parallel import thread_map
from gatecal.kinds.table.encoding import Encoded
from gatecal.kinds.table.pieces import BITS

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_MOST_COMPARISONS = 60_000_000  # for holding rows against all others
_COMPARISONS_AT_ONCE = 4_000_000
_NEAREST = 10  # by each measure
_HASHES = 40
_LEAST_HASHES_OF_A_FIELD = 3
_ORDERS = 48
_KEYS_OF_AN_ORDER = 4
_BESIDE = 2
_KEPT = 6  # of those that came to stand beside a row


def candidates(rows: Encoded, new: Ints, others: Ints, mapper: Mapper = thread_map) -> Ints:
    """Return pairs of a new row with one of the others, the lower number first, each once. The two sets may overlap."""
    if not (len(new) and len(others)):
        return np.empty((2, 0), dtype=np.int64)
    is_small = len(new) * len(others) <= _MOST_COMPARISONS
    ends = (_nearest if is_small else _side_by_side)(rows, new, others, mapper)
    return distinct(ends[:, ends[0] != ends[1]], rows.size)


def distinct(ends: Ints, count: int) -> Ints:
    codes = np.sort(ends.min(axis=0, initial=count).astype(np.int64) * count + ends.max(axis=0, initial=0))
    return np.array(np.divmod(codes[np.diff(codes, prepend=-1) > 0], count))


def transposed(rows: Encoded) -> list[Any]:
    """Return the rows in the form in which `nearest_of` searches them."""
    return [*(matrix.T.tocsr() for matrix in (*rows.fields, rows.letters)), rows.vectors]


def nearest_of(searched: list[Any], queries: Encoded) -> Ints:
    """Return each query with its nearest rows: by all fields alike, the whole row, the first field, and meaning."""
    *fields, letters, vectors = searched
    first = (queries.fields[0] @ fields[0]).toarray()
    alike = sum(((one @ other).toarray() for one, other in zip(queries.fields[1:], fields[1:], strict=True)), first)
    measures = [alike, (queries.letters @ letters).toarray(), first] if len(fields) > 1 else [first]
    if queries.vectors is not None:
        measures.append((queries.vectors @ vectors.T).round(4))
    return np.hstack([_highest(scores) for scores in measures])


def _highest(scores: Floats) -> Ints:
    """Return one more than the nearest, since a row may find itself."""
    count = min(_NEAREST + 1, scores.shape[1])
    least = np.maximum(np.partition(scores, -count, axis=1)[:, -count, None], 1e-6)
    queries, found = np.nonzero(scores >= least)
    order = np.lexsort((-scores[queries, found], queries))  # of equals, the first
    return np.array([queries, found])[:, order[_ranks(queries[order]) < count]]


def _nearest(rows: Encoded, new: Ints, others: Ints, mapper: Mapper) -> Ints:
    step = max(_COMPARISONS_AT_ONCE // len(others), 1)
    parts = [new[start : start + step] for start in range(0, len(new), step)]
    found = mapper(partial(nearest_of, transposed(rows.take(others))), map(rows.take, parts))
    return np.hstack([[part[queries], others[near]] for part, (queries, near) in zip(parts, found, strict=True)])


def _side_by_side(rows: Encoded, new: Ints, others: Ints, mapper: Mapper) -> Ints:
    is_new, is_other = (np.bincount(some, minlength=rows.size) > 0 for some in (new, others))
    every = np.flatnonzero(is_new | is_other)
    hashes, fields = _hashes(rows, mapper)
    small = hashes[every].astype(np.uint8)
    wanted = (is_new[every], is_other[every])
    tasks = ((hashes[every[:, None], keys], small, *wanted) for keys in _orders(fields))
    kept: Ints = np.empty(0, np.int64)
    waiting = []
    for number, found in enumerate(mapper(_beside, tasks), 1):
        waiting.append(found)
        if number % (_ORDERS // 4) == 0:
            kept = _best(np.concatenate([kept, *waiting]))
            waiting = []
    return np.asarray(every[np.array([kept >> 35, kept & (2**28 - 1)])])


def _hashes(rows: Encoded, mapper: Mapper) -> tuple[Ints, Ints]:
    """Return columns of hashes, with their fields. Two cells share one about as often as they share a rare piece."""
    matrices = [*rows.fields, rows.words]
    each = max(_HASHES // len(matrices), _LEAST_HASHES_OF_A_FIELD)
    columns = list(mapper(partial(_least_pieces, each), enumerate(matrices)))
    if rows.vectors is not None:
        planes = seeded(0, "planes").standard_normal((rows.vectors.shape[1], 4 * _HASHES)).astype(np.float32)
        sides = (rows.vectors @ planes > 0).reshape(rows.size, _HASHES, 4)
        columns.append(np.packbits(sides, axis=2)[:, :, 0].astype(np.uint16))
    return np.hstack(columns), np.repeat(np.arange(len(columns)), [part.shape[1] for part in columns])


def _least_pieces(count: int, numbered: tuple[int, Any]) -> Ints:
    number, matrix = numbered
    random = seeded(number, "hashes")
    found = random.randint(0, 2**16, (matrix.shape[0], count)).astype(np.uint16)  # so that empty cells stand apart
    filled = np.flatnonzero(np.diff(matrix.indptr))
    for column in range(count if len(filled) else 0):
        draws = random.standard_exponential(2**BITS).astype(np.float32)[matrix.indices] / matrix.data
        # A positive float sorts as its bits do. The last of them make room for the piece, which is then read off.
        coded = (draws.view(np.uint32) & np.uint32(0xFFFF0000)) | (matrix.indices.view(np.uint32) & np.uint32(0xFFFF))
        found[filled, column] = np.minimum.reduceat(coded, matrix.indptr[filled]) & 0xFFFF
    return found


def _orders(fields: Ints) -> Iterator[Ints]:
    """Yield the columns to sort by, for each order. Other fields come before a second hash of the same one."""
    random = seeded(0, "orders")
    for number in range(_ORDERS):
        columns = random.permutation(len(fields))
        by_field = np.argsort(fields[columns], kind="stable")
        turn = _ranks(fields[columns][by_field])[np.argsort(by_field)]
        # Every third order takes them as they come, which finds rows that have only one field in common.
        yield (columns if number % 3 == 0 else columns[np.argsort(turn, kind="stable")])[:_KEYS_OF_AN_ORDER]


def _beside(task: tuple[Ints, Ints, Any, Any]) -> Ints:
    """Return each pair as one number: its first row, how many hashes differ, and its second row."""
    keys, hashes, is_new, is_other = task
    order = np.argsort(np.ascontiguousarray(keys[:, ::-1]).view(np.uint64).ravel(), kind="stable")
    hashes = hashes[order]
    found = []
    for distance in range(1, _BESIDE + 1):
        shared = (hashes[distance:] == hashes[:-distance]).sum(axis=1, dtype=np.int16)
        differing = 127 - shared.astype(np.int64) * 127 // hashes.shape[1]
        for one, other in ((order[distance:], order[:-distance]), (order[:-distance], order[distance:])):
            is_wanted = is_new[one] & is_other[other]
            found.append(((one << 35) | (differing << 28) | other)[is_wanted])
    return np.concatenate(found)


def _best(coded: Ints) -> Ints:
    coded.sort()
    coded = coded[np.diff(coded, prepend=-1) > 0]
    return np.asarray(coded[_ranks(coded >> 35) < _KEPT])


def _ranks(groups: Ints) -> Ints:
    """Return each value's place within its group. Equal ones stand together."""
    places = np.arange(len(groups))
    return np.asarray(places - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) != 0, places, 0)))
