"""With turnover, a queue stays with the pool that it was first scored on. So no label expires with an item."""

import pyarrow.parquet as pq

from gatecal.labels.populations.base import Population
from gatecal.labels.queues import Labelling
from gatecal.record.matches import MATCH
from gatecal.record.staleness import is_like_sized
from gatecal.store.artifacts import Artifact
from gatecal.store.records import FIRST_POOLS


def first_pool(population: Population, labelling: Labelling) -> Artifact:
    """Return the earliest pool of today's size. One that has grown or shrunk past the limit counts as another."""
    store = population.store
    records = store.gate(population.gate)
    today = population.tables.pool_of(population.gate)
    assert today
    with store.claim(f"first-pool-{population.gate}"):
        note = records.note(FIRST_POOLS) or {"queue": None, "pools": []}
        # A new queue of logged matches keeps the pool, whose temperature their scores were computed with.
        is_kept = note["queue"] == labelling.queue() or MATCH in pq.read_schema(labelling.parts()[0]).names
        keys = note["pools"] if is_kept else []
        for pool in filter(None, (store.find("snapshots", key) for key in keys)):
            if is_like_sized(pool.meta["rows"], today.summary["rows"], population.config.growth_factor):
                break
        else:
            pool = today.snapshot().rows
            keys = [*keys[-2:], pool.key]
        if (note["queue"], note["pools"]) != (labelling.queue(), keys):
            records.keep_note(FIRST_POOLS, {"queue": labelling.queue(), "pools": keys})
    return pool
