"""Training a queue's score again. That starts a new epoch, on rows that nobody has seen."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from gatecal.errors import InputError
from gatecal.labels.entries import row_id_of
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.intake import take_in
from gatecal.labels.populations.log_rows import LogRows
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.labels.populations.parts import as_part, as_table, picked, placed, read_parts
from gatecal.labels.queues import uses_at
from gatecal.stats.evidence import least_rows

_LEAST_ROWS = 4  # times the fewest that certify a cut


def train_again(population: LoggedRequests) -> None:
    """The labelled rows join the pilot sample, and the queue goes on behind the last row that was handed out."""
    labelling = population.labelling
    population.rows()
    with suppress(InputError):  # the log may be gone by now
        take_in(population)
    with population.claim():
        labels = labelling.ledger.read()
        table = read_parts(labelling.parts())
        rows = table.select(["place", "row_id"]).to_pandas()
        drawn = uses_at(rows["place"])
        in_the_queue = (drawn["use"] == "certify").to_numpy()
        is_pilot = ~in_the_queue & ~drawn["is_picked"].to_numpy()
        tested = {row_id_of(entry.queue_id) for entry in labels.entries if entry.use == "certify" and not entry.label}
        is_first = ~pd.concat([rows["row_id"], pd.Series(in_the_queue)], axis=1).duplicated().to_numpy()
        last_seen = np.flatnonzero(in_the_queue & is_first & rows["row_id"].isin(tested)).max(initial=-1)
        is_unseen = in_the_queue & (np.arange(len(rows)) > last_seen)
        target = population.config.target
        if is_unseen.sum() < _LEAST_ROWS * least_rows(target.error or 1, 1 - target.confidence):
            raise InputError(
                f"Gate '{population.gate}' has {is_unseen.sum():,} rows left that nobody has seen, which is too few to "
                "certify a new score. Collect more traffic first."
            )
        labelled = set(map(row_id_of, population.judgements(labels).right))
        trains = ~is_pilot & ~is_unseen & is_first & rows["row_id"].isin(labelled).to_numpy()
        log = placed(table.filter(is_pilot | is_unseen), 1, int(is_pilot.sum()))
        labelling.begin_epoch(as_part(picked(table.filter(trains), 1), log))


def add_picked_rows(population: Population, rows: LogRows) -> None:
    """Add labelled rows from elsewhere, which can train and never certify."""
    labelling = population.labelling
    population.rows()
    with population.claim():
        parts = labelling.parts()
        known = pq.ParquetDataset(parts).read(["place", "row_id"]).to_pandas()
        ids = rows.frame["row_id"]
        training = known["row_id"][uses_at(known["place"])["use"] == "train"]
        new = rows.take(np.flatnonzero(~ids.isin(training) & ~ids.duplicated()))
        if len(new.frame):
            number = len(parts) + 1
            labelling.add_part(number, as_part(picked(as_table(new), number)))
