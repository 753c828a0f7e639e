"""A fixed sample from its rows to its cuts, by the steps of a run and without its files."""

import numpy as np
import pandas as pd

from gatecal.calibration.exclusions import KEPT, one_for_each_group, select, training_folds
from gatecal.calibration.fixed_sample import FixedSample
from gatecal.record.schema import Record
from gatecal.scoring.scored_rows import ScoredRows


def settings_of(record):
    return Record.of(record).settings


def usable(rows, settings):
    """The rows that count, each with its side of the split and, for a learned score, its fold."""
    found = select(rows, settings)
    reasons, prevalence = one_for_each_group(found, rows["label"].to_numpy(bool), settings.seed)
    rows = found.rows.assign(trains=found.trains)
    if settings.signals:
        rows["fold"] = training_folds(found, reasons, settings, None)
    return ScoredRows(rows[reasons == KEPT], {"statistics": [None], "prevalence": prevalence})


def certification(rows, settings):
    return FixedSample(usable(rows, settings), settings).certify()


def shares(policy, scores, **columns):
    """The shares of these scores that are accepted, and that are rejected."""
    return np.mean(ScoredRows(pd.DataFrame({"score": scores, **columns}), {}).decisions(policy), axis=1)
