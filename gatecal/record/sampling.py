"""The ways in which a gate gets its labels. A new one is a population, a procedure and a line here."""

from typing import NamedTuple


class Sampling(NamedTuple):
    population: str  # "module:class" of the rows that the promise is about, and of their labels
    procedure: str  # "module:class" that places and certifies the cuts
    asset: str  # what Dagster calls its rows
    # Then the labelled rows stand for all rows, and can grade any other threshold, score or pool.
    is_random_sample: bool


SAMPLINGS: dict[str | None, Sampling] = {
    None: Sampling(
        "gatecal.populations.labelled_file:LabelledFile",
        "gatecal.calibration.fixed_sample:FixedSample",
        asset="labels",
        is_random_sample=True,
    ),
    "queue": Sampling(
        "gatecal.populations.logged_requests:LoggedRequests",
        "gatecal.calibration.sequential:SequentialTest",
        asset="queue",
        is_random_sample=False,
    ),
}
