"""The second release's queues, which kept one row for each text and not for each request."""

import numpy as np
import pyarrow.parquet as pq

from gatecal.labels.entries import QUEUE
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.intake import seen, shuffled, take_in
from gatecal.labels.populations.log_rows import read_log
from gatecal.labels.populations.parts import as_part, as_table, placed
from gatecal.old_formats.labels import lacks_repeats


def put_repeats_back(population: Population) -> None:
    """Turn a queue of texts into one of requests. Where the log no longer has them, start anew on the log as it is."""
    labelling = population.labelling
    with population.claim(), population.store.scratch() as scratch:
        if not lacks_repeats(labelling.queue()):  # another process was first
            return
        if parts := _with_repeats(population):
            labelling.replace_parts(parts, scratch)
            return
    take_in(population, restart=True, with_seen=True)


def _with_repeats(population: Population) -> list[bytes] | None:
    """Return each part of the queue with all its requests, or None where the log has lost some of them.

    A part was one look at the log, shuffled, less its repeats. So the same shuffle leaves each label where it stood.
    """
    looks = seen(population.labelling, QUEUE)
    found = []
    for number, part in enumerate(population.labelling.parts()):
        table = old = pq.read_table(part, partitioning=None)
        arrivals = old["arrival"].to_numpy()
        look = next((look for look in reversed(looks) if np.isin(arrivals, look).all()), None)
        if look is None:
            return None
        if len(look) != len(old):
            log = read_log(population)
            positions = np.flatnonzero(np.isin(log.frame["arrival"], look))
            if len(positions) != len(look):
                return None
            table = as_table(log.take(shuffled(positions, population.config.seed, number)))
        certifies = np.isin(table["arrival"].to_numpy(), arrivals[old["place"].to_numpy() >= "0001"])
        found.append(as_part(placed(table, number + 1, int(certifies.argmax()) if number == 0 else 0)))
    return found
