"""From the log into the queue. Rows are shuffled once, and later traffic joins the end."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints, seeded
from gatecal.errors import InputError
from gatecal.populations.base import Population
from gatecal.populations.log_rows import read_log
from gatecal.populations.parts import as_part, as_table, placed
from gatecal.stats.evidence import least_rows
from gatecal.store.queues import FIRST_PART, OF_REQUESTS, QUEUE, Labelling

_MOST_ROWS_AT_ONCE = 200_000
_ENOUGH_SCOUTS = 1000
_MOST_SCOUTS = 5000


def widen(population: Population) -> None:
    """A run may have started the queue on a young log. Until anyone has seen a row, a larger one can take its place."""
    labelling = population.project.labelling(population.gate)
    if (parts := labelling.parts()) and not labelling.version:
        rows = pq.read_metadata(parts[0]).num_rows
        if rows < _MOST_SCOUTS * 10 and len(read_log(population).frame) >= 2 * rows:
            take_in(population, restart=True, with_seen=True)


def take_in(
    population: Population, restart: bool = False, with_seen: bool = False, too_old: Sequence[Ints] = ()
) -> int:
    """Add the requests that no queue has seen, to today's queue or with `restart` to a new one. Returns how many."""
    gate = population.gate
    config = population.config
    labelling = population.project.labelling(gate)
    log = read_log(population)
    arrivals = log.frame["arrival"].to_numpy()
    with population.store.claim(f"labelling-{gate}"):
        queue = labelling.queue(restart)
        parts = labelling.parts(queue)
        known = [*([] if with_seen else seen(labelling, QUEUE)), *map(_arrivals_in, parts)]
        is_new = ~np.isin(arrivals, np.concatenate([arrivals[:0], *known]))
        is_wanted = is_new & ~np.isin(arrivals, np.concatenate([arrivals[:0], *too_old]))
        new = log.take(shuffled(np.flatnonzero(is_wanted), config.seed, len(parts)))
        count = len(new.frame)
        scouts = 0 if parts else scouts_among(count)
        least = least_rows(config.target.error or 1, 1 - config.target.confidence)
        if not parts and count - scouts < least:
            raise InputError(
                f"Gate '{gate}' has {count:,} new rows in its log, and its target takes {least:,} labels at the very "
                "least. Collect more: a few thousand rows suit a queue."
            )
        if count:
            labelling.add_part(queue, f"{len(parts) + 1:04}", as_part(placed(as_table(new), len(parts) + 1, scouts)))
        remember(labelling, QUEUE, arrivals[is_new])
    return count


def scouts_among(rows: int) -> int:
    return max(min(rows // 4, _ENOUGH_SCOUTS), min(rows // 10, _MOST_SCOUTS))


def put_repeats_back(population: Population) -> None:
    """Turn a queue with one row for each text into one of requests, in which its labels stand where they stood.

    Such a queue is the log's shuffle less the repeats, so the same shuffle gives them their places. Where the log no
    longer has them, a queue starts anew on the log as it is.
    """
    labelling = population.project.labelling(population.gate)
    with population.store.claim(f"labelling-{population.gate}"), population.store.scratch() as scratch:
        if labelling.queue().endswith(OF_REQUESTS):  # another process was first
            return
        looks = seen(labelling, QUEUE)
        old = labelling.parts()
        parts = {
            f"{number:04}": content
            for number, part in enumerate(old, 1)
            if (content := _with_repeats(population, number, part, looks))
        }
        if len(parts) == len(old):
            labelling.add_queue(labelling.queue() + OF_REQUESTS, parts, scratch)
            return
    take_in(population, restart=True, with_seen=True)


def seen(labelling: Labelling, purpose: str = "*") -> list[Ints]:
    """The rows that were new at each look at the log, oldest first."""
    return [np.load(path) for path in labelling.looks(purpose)]


def remember(labelling: Labelling, purpose: str, arrivals: Ints) -> None:
    if len(arrivals):
        np.save(content := io.BytesIO(), arrivals)
        labelling.add_look(purpose, content.getvalue())


def _with_repeats(population: Population, number: int, part: Path, looks: list[Ints]) -> bytes | None:
    """A part of an old queue with every request. None if the log has lost some of them."""
    rows = pq.read_table(part, columns=["arrival", "place"]).to_pandas()
    look = next((look for look in reversed(looks) if np.isin(rows["arrival"], look).all()), None)
    if look is None:
        return None
    if len(look) == len(rows):  # it had no repeat
        return part.read_bytes()
    log = read_log(population)
    positions = np.flatnonzero(np.isin(log.frame["arrival"], look))
    if len(positions) < len(look):
        return None
    requests = log.take(shuffled(positions, population.config.seed, number - 1))
    tested = np.isin(requests.frame["arrival"], rows["arrival"][rows["place"] >= FIRST_PART])
    return as_part(placed(as_table(requests), number, int(tested.argmax()) if number == 1 else 0))


def shuffled(positions: Ints | range, seed: int, parts_before: int) -> Ints:
    return np.asarray(seeded(seed, f"queue {parts_before}").permutation(positions)[:_MOST_ROWS_AT_ONCE])


def _arrivals_in(part: Path) -> Ints:
    return np.asarray(pq.read_table(part, columns=["arrival"])["arrival"].to_numpy())
