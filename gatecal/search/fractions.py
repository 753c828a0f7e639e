"""Searching a pool in seeded shells, whose running unions are nested fractions of it.

One pass gives the neighbours at every fraction, which is the load curve. An item's shell follows from its content,
so after the pool changes, each shell's last result needs only the new items merged in.
"""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import numpy as np

from gatecal.base.arrays import Ints, seeded
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.store import archives

FRACTIONS = (0.05, 0.1, 0.25, 0.5, 1.0)


def shell_of(hashes: Ints, seed: int) -> Ints:
    odd = seeded(seed, "shells").randint(2**63, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    return np.searchsorted(FRACTIONS[:-1], (hashes.astype(np.uint64) * odd) / 2.0**64, side="right")


def nested(shells: Ints) -> list[Ints]:
    """The items of each fraction."""
    return [np.flatnonzero(shells <= level) for level in range(len(FRACTIONS))]


def search_fractions(
    improve: Callable[[Neighbours, Ints, Ints], None], queries: int, k: int, hashes: Ints, shells: Ints, memory: Path
) -> list[Neighbours]:
    """The neighbours at each fraction. `memory` holds the last search with these queries, and is replaced."""
    everyone = np.arange(queries)
    earlier_hashes, earlier = _recall(memory) or (hashes[:0], [Neighbours.none(len(everyone), k) for _ in FRACTIONS])
    moved_to = np.append(positions_in(hashes, earlier_hashes), MISSING)
    is_new = np.ones(len(hashes), dtype=bool)
    is_new[moved_to[moved_to != MISSING]] = False
    results = []
    for shell, before in enumerate(earlier):
        best = Neighbours(moved_to[before.ids], before.closeness)
        bereft = ((best.ids == MISSING) & (before.ids != MISSING)).any(axis=1)
        best.put(everyone[bereft], Neighbours.none(int(bereft.sum()), k))
        improve(best, np.flatnonzero(shells == shell), everyone[bereft])
        improve(best, np.flatnonzero((shells == shell) & is_new), everyone[~bereft])
        results.append(best)
    _keep(memory, hashes, results)
    return list(accumulate(results, Neighbours.merge))


def positions_in(hashes: Ints, earlier: Ints) -> Ints:
    """Where each earlier row is now, or MISSING. Both are sorted; identical rows pair off in order."""
    positions = hashes.searchsorted(earlier) + np.arange(len(earlier)) - earlier.searchsorted(earlier)
    return np.where(positions < hashes.searchsorted(earlier, "right"), positions, MISSING)


def rows_lost(hashes: Ints, earlier: Ints) -> int:
    return int((positions_in(hashes, earlier) == MISSING).sum())


def _recall(memory: Path) -> tuple[Ints, list[Neighbours]] | None:
    for path in memory.glob("*.npz"):
        if saved := archives.load(path, "hashes", "ids", "closeness"):
            return saved[0], list(map(Neighbours, *saved[1:]))
    return None


def _keep(memory: Path, hashes: Ints, results: list[Neighbours]) -> None:
    ids, closeness = zip(*results, strict=True)
    newest = archives.save(memory, hashes=hashes, ids=ids, closeness=closeness)
    for path in set(memory.glob("*.npz")) - {newest}:
        path.unlink(missing_ok=True)
