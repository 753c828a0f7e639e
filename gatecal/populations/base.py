"""The population seam. A kind of population is a subclass, named in record/sampling.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gatecal.project.file import ProjectFile
from gatecal.project.models import Models
from gatecal.project.tables import Tables
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact, Store


class Progress(NamedTuple):
    """How far the labelling has come."""

    notes: list[str] = []
    labels_needed: int | None = None


class Population(ABC):
    def __init__(self, gate: str, project: ProjectFile, store: Store, tables: Tables, models: Models) -> None:
        self.gate = gate
        self.config = project.gate(gate)
        self.project = project
        self.store = store
        self.tables = tables
        self.models = models

    @abstractmethod
    def rows(self) -> LiveTable:
        """The rows to score. They have a `label` column unless `label_inputs` gives their labels."""

    @abstractmethod
    def labels_key(self) -> str:
        """A digest that changes whenever the labels could give another record."""

    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        """Labels that are kept apart from their rows, by the name of their stage."""
        return {}

    @property
    def labels_version(self) -> object:
        """Cheap to get, and another whenever those labels are."""
        return None

    def progress(self, inputs: GateInputs, inputs_key: str) -> Progress:
        """On today's model and pool. `inputs_key` is a digest of those."""
        return Progress()

    def traffic_for_the_mix(self) -> Artifact | None:
        """The traffic at whose share of positives the error rate is bounded. None where that share is known."""
        return None
