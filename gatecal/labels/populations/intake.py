"""From the log into the queue. Rows are shuffled once, and later traffic joins the end."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints, seeded
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import QUEUE
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.log_rows import read_log
from gatecal.labels.populations.parts import as_part, as_table, placed
from gatecal.labels.queues import Labelling
from gatecal.stats.evidence import least_rows

_MOST_ROWS_AT_ONCE = 200_000
_ENOUGH_FOR_A_PILOT = 1000
_MOST_OF_A_PILOT = 5000
_ROWS_FOR_A_WHOLE_PILOT = 10 * _MOST_OF_A_PILOT
_ROWS_FOR_EACH_LABEL = 500  # Even a cut that accepts 1% has five times the rows that its test takes at the least.


def widen(population: Population) -> None:
    """A run may have started the queue on a young log. Until anyone has seen a row, a larger one can take its place."""
    labelling = population.labelling
    if (parts := labelling.parts()) and not labelling.ledger.version:
        rows = pq.read_metadata(parts[0]).num_rows
        if rows < _ROWS_FOR_A_WHOLE_PILOT and len(read_log(population).frame) >= 2 * rows:
            take_in(population, restart=True, with_seen=True)


def take_in(
    population: Population, restart: bool = False, with_seen: bool = False, too_old: Sequence[Ints] = ()
) -> int:
    """Add the requests that no queue has seen, to today's queue or with `restart` to a new one. Returns how many."""
    gate = population.gate
    config = population.config
    labelling = population.labelling
    spec = population.project.log_table(gate)
    log = read_log(population, spec.log)
    files = {part.name: {"path": part.name, **part.describe()} for part in spec.parts()}
    arrivals = log.frame["arrival"].to_numpy()
    with population.claim():
        parts = [] if restart else labelling.parts()
        known = [*([] if with_seen else seen(labelling, QUEUE)), *map(_arrivals_in, parts)]
        is_new = ~np.isin(arrivals, np.concatenate([arrivals[:0], *known]))
        is_wanted = is_new & ~np.isin(arrivals, np.concatenate([arrivals[:0], *too_old]))
        new = log.take(shuffled(np.flatnonzero(is_wanted), config.seed, len(parts))[: _most_rows(population)])
        count = len(new.frame)
        pilot_size = 0 if parts else pilot_size_for(count)
        least = least_rows(config.target.error or config.target.frr, 1 - config.target.confidence)
        if not parts and count - pilot_size < least:
            raise InputError(
                f"Gate '{gate}' has {count:,} new rows in its log, and its target takes {least:,} labels at the very "
                "least. Collect more: a few thousand rows suit a queue."
            )
        if not parts:
            labelling.begin_epoch(as_part(placed(as_table(new), 1, pilot_size)))
        elif count:
            labelling.add_part(len(parts) + 1, as_part(placed(as_table(new), len(parts) + 1)))
        remember(labelling, QUEUE, arrivals[is_new])
        if count:
            population.note_log_files(list(files.values()))
    return count


def _most_rows(population: Population) -> int:
    """Each query is embedded and searched for before the first is shown, so a queue takes no more than it can use.

    Pairs and slices get all, since few of their rows may lie above a cut.
    """
    config = population.config
    if config.per_slice or not KINDS[config.kind].searches_pool:
        return _MOST_ROWS_AT_ONCE
    strictest = min(filter(None, (config.target.error, config.target.frr)))
    return max(_ROWS_FOR_A_WHOLE_PILOT, _ROWS_FOR_EACH_LABEL * least_rows(strictest, 1 - config.target.confidence))


def pilot_size_for(rows: int) -> int:
    return max(min(rows // 4, _ENOUGH_FOR_A_PILOT), min(rows // 10, _MOST_OF_A_PILOT))


def seen(labelling: Labelling, purpose: str = "*") -> list[Ints]:
    """Return the rows that were new at each look at the log, oldest first."""
    return [np.load(path) for path in labelling.looks(purpose)]


def remember(labelling: Labelling, purpose: str, arrivals: Ints) -> None:
    if len(arrivals):
        np.save(content := io.BytesIO(), arrivals)
        labelling.add_look(purpose, content.getvalue())


def shuffled(positions: Ints | range, seed: int, parts_before: int) -> Ints:
    return np.asarray(seeded(seed, f"queue {parts_before}").permutation(positions)[:_MOST_ROWS_AT_ONCE])


def _arrivals_in(part: Path) -> Ints:
    return np.asarray(pq.read_table(part, columns=["arrival"])["arrival"].to_numpy())
