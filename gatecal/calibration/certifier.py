"""A certifier takes labelled scores, and gives cuts, bounds and the labels that are still needed.

It alone knows how its rows were drawn. A new one is a subclass and a line in certifiers.py.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.record.policy import Policy
from gatecal.record.schema import LabelsNeeded, OperatingPoint, Record
from gatecal.record.settings import Settings
from gatecal.scoring.scored_rows import ScoredRows


@dataclass(frozen=True)
class Certification:
    """What a certifier has found. The figures that every record has are counted from this."""

    verdict: Literal["certified", "provisional", "uninformative"]
    policy: Policy
    operating_point: OperatingPoint
    error_rate: float
    labels_needed: LabelsNeeded
    everything: ScoredRows  # These are all rows, with the score that was chosen.
    counted: ScoredRows  # These stand for the population, whether they are labelled or not.
    labelled: ScoredRows  # These are the counted rows that have a label.
    own_figures: Json  # These are the record's fields that only this certifier can give.


class Certifier(ABC):
    # Only then can its labelled rows grade another threshold, score or model.
    labels_stand_for_all_rows: ClassVar[bool] = False

    def __init__(self, scored: ScoredRows, settings: Settings) -> None:
        self.scored = scored
        self.settings = settings

    @abstractmethod
    def certify(self) -> Certification: ...

    @abstractmethod
    def refutes(self, record: Record, successor: Record) -> bool:
        """Return whether these rows, scored as the record serves them, show that it misses its own targets."""

    @abstractmethod
    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        """Return the accepted rows that certified the record, and which of them are wrong."""
