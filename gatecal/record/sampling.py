"""The ways in which a gate gets its labels. A new one is a population, a procedure and a line here."""

from collections.abc import Callable, Collection
from typing import NamedTuple

FALLBACK = "fallback"


class Sampling(NamedTuple):
    population: str  # "module:class" of the rows that the promise is about, and of their labels
    procedure: str  # "module:class" that places and certifies the cuts
    asset: str  # what Dagster calls its rows
    # Then the labelled rows stand for all rows, and can grade any other threshold, score or pool.
    is_random_sample: bool
    chosen_by: Callable[[Collection[str]], bool]  # given the keys that a gate has a value for


SAMPLINGS: dict[str | None, Sampling] = {
    None: Sampling(
        "gatecal.populations.labelled_file:LabelledFile",
        "gatecal.calibration.fixed_sample:FixedSample",
        asset="labels",
        is_random_sample=True,
        chosen_by=lambda keys: "data" in keys,
    ),
    "queue": Sampling(
        "gatecal.populations.logged_requests:LoggedRequests",
        "gatecal.calibration.sequential:SequentialTest",
        asset="queue",
        is_random_sample=False,
        chosen_by=lambda keys: "data" not in keys,
    ),
    FALLBACK: Sampling(
        "gatecal.populations.checked_requests:CheckedRequests",
        "gatecal.calibration.fallback:FallbackTest",
        asset="queue",
        is_random_sample=False,
        chosen_by=lambda keys: "labels_from" in keys,
    ),
    "table": Sampling(
        "gatecal.populations.table_rows:TableRows",
        "gatecal.calibration.table:TableTest",
        asset="rows",
        is_random_sample=False,
        chosen_by=lambda keys: "rows" in keys,
    ),
}


def sampling_of(keys: Collection[str]) -> str | None:
    """The last one that the keys choose, so a special case follows the general one."""
    return [name for name, sampling in SAMPLINGS.items() if sampling.chosen_by(keys)][-1]
