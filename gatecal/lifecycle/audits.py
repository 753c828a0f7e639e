"""Freshly labelled rows as streams of errors, for the change detector."""

from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.policy import Policy

_SORTED = 0.9  # the rank correlation of the scores with their order in the file


def error_streams(scored: ScoredRows, places: Any, policy: Policy) -> dict[str, list[bool]]:
    """For each rate, which of the rows that it is a share of are errors, in the order of their files."""
    where = places.take(scored.rows["position"])
    order = np.lexsort((where["row"], where["file"]))
    accepted, rejected = scored.decisions(policy)
    positive = scored.is_positive
    rates = {"far": (~positive, accepted), "frr": (positive, rejected), "error": (accepted, ~scored.is_right)}
    streams = {}
    by_label = np.count_nonzero(np.diff(positive[order])) == 1
    for name, (counts, is_error) in rates.items():
        rows = order[counts[order]]
        is_sorted = _is_sorted(scored.scores[rows]) or (by_label and name == "error")
        streams[name] = is_error[np.sort(rows) if is_sorted else rows].tolist()
    return streams


def _is_sorted(scores: Floats) -> bool:
    """A file that was sorted by score has its errors in one run. Its rows are read in their hashes' order."""
    ranks = scores.argsort(kind="stable").argsort()
    return len(set(scores)) > 2 and bool(abs(np.corrcoef(ranks, np.arange(len(scores)))[0, 1]) > _SORTED)
