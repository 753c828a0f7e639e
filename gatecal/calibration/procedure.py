"""The procedure seam: labelled scores in; cuts, bounds and what is still needed out.

A procedure is a subclass, named in record/sampling.py.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Literal

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.calibration.plan import Plan
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.policy import Policy
from gatecal.record.sampling import SAMPLINGS
from gatecal.record.schema import LabelsNeeded, QueueProgress, Record
from gatecal.record.settings import Settings


@dataclass(frozen=True)
class Certification:
    """What a procedure has found. The record's other figures are counted from this."""

    verdict: Literal["certified", "provisional", "uninformative"]
    policy: Policy
    bounds: dict[str, float]  # by the rate's name; none for a rate that the labels say nothing about
    error_rate: float
    labels_needed: LabelsNeeded
    needs_guards: bool
    everything: ScoredRows  # with the score that was chosen
    counted: ScoredRows  # those that stand for the population, labelled or not
    labelled: ScoredRows  # those of them that have a label
    plan: Plan | None = None  # where the labelled rows are a random sample, how cuts are fitted on any part of them
    progress: QueueProgress | None = None
    choices: Json = field(default_factory=dict)  # without a plan, the figures on slices, a learned score and the like
    frr: float = 0  # without a plan, an estimate


class Procedure(ABC):
    def __init__(self, scored: ScoredRows, settings: Settings) -> None:
        self.scored = scored
        self.settings = settings

    @abstractmethod
    def certify(self) -> Certification: ...

    @abstractmethod
    def refutes(self, record: Record, successor: Record) -> bool:
        """Whether these rows, scored as the record serves them, show that it misses its own targets."""

    @abstractmethod
    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        """The accepted rows that certified the record, and which of them are wrong."""

    @staticmethod
    @abstractmethod
    def promise(record: Record) -> str:
        """In words that claim no more than was certified."""

    @staticmethod
    @abstractmethod
    def facts(record: Record) -> dict[str, str]:
        """What was observed, and under which conditions, by heading."""

    @staticmethod
    @abstractmethod
    def why_provisional(record: Record) -> str:
        """And what it would take to certify it."""

    @staticmethod
    @abstractmethod
    def how_to_label_afresh(gate: str) -> str: ...


def procedure_for(settings: Settings) -> type[Procedure]:
    procedure: type[Procedure] = resolve_name(SAMPLINGS[settings.sampling].procedure)
    return procedure


def promise(record: Record) -> str:
    return procedure_for(record.settings).promise(record)


def facts(record: Record) -> dict[str, str]:
    return procedure_for(record.settings).facts(record)
