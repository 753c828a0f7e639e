"""The population seam. A kind of population is a subclass, listed in project/workspace.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.labels.entries import Audited
from gatecal.labels.queues import Labelling
from gatecal.project.file import ProjectFile
from gatecal.project.models import Models
from gatecal.project.tables import Tables
from gatecal.record.schema import Record
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact, Store

MOST_MARKS = 100_000  # A service is told of at most so many withdrawn answers or rows.
_LOG_FILES = "log_files"


class Progress(NamedTuple):
    """It says how far the labelling has come."""

    notes: list[str] = []
    labels_needed: int | None = None
    goal: float | None = None  # the coverage that those labels are for
    remedy: str | None = None  # what lets a change take over, where that is no matter of asking for labels
    figures: Json = {}  # for `status`


class RowChange(NamedTuple):
    """It says how the rows that a record is about have changed. The record holds for those that are as they were."""

    sentence: str
    new: int  # or edited
    gone: int  # or edited
    marks: list[str] | None  # of the ids of those; None where there are too many to tell a service of each
    share_kept: float  # of the accepted rows


class Population(ABC):
    def __init__(self, gate: str, project: ProjectFile, store: Store, tables: Tables, models: Models) -> None:
        self.gate = gate
        self.config = project.gate(gate)
        self.project = project
        self.store = store
        self.tables = tables
        self.models = models

    @cached_property
    def labelling(self) -> Labelling:
        return self.project.labelling(self.gate)

    def claim(self) -> AbstractContextManager[object]:
        """Whoever writes to the gate's ledger, queues or leases holds this."""
        return self.store.claim(f"labelling-{self.gate}")

    @abstractmethod
    def rows(self) -> LiveTable:
        """Return the rows to score. They have a `label` column unless `label_inputs` gives their labels."""

    @abstractmethod
    def labels_key(self) -> str:
        """Return a digest that changes whenever the labels could give another record."""

    def labels_changed_since(self, record: Record) -> str | None:
        """Return a clause that counts how today's labels differ from the record's, where that can be told."""
        return None

    def log_files(self) -> list[Json]:
        """Return the files that its rows were drawn from, each as it stood then. A labelled file has none."""
        if self.config.data is not None or not self.config.traffic:
            return []
        return self._noted_log_files() or [{"path": self.project.extra_table(self.gate, self.config.traffic).name}]

    def note_log_files(self, files: list[Json]) -> None:
        """Note that today's queue has taken in rows of these. The caller holds the claim."""
        known = {digest(file): file for file in (*self._noted_log_files(), *files)}
        self.store.gate(self.gate).keep_note(_LOG_FILES, {"queue": self.labelling.queue(), "files": [*known.values()]})

    def _noted_log_files(self) -> list[Json]:
        note = self.store.gate(self.gate).note(_LOG_FILES)
        return list(note["files"]) if note and note["queue"] == self.labelling.queue() else []

    def live_tables(self) -> list[LiveTable]:
        """Return the tables that must be valid for a run to start."""
        return [self.rows()]

    def data_keys(self) -> dict[str, str]:
        """Return the snapshots that `labels_key` does not cover, by the name of their stage."""
        return {}

    def refresh(self) -> None:
        """Take in the labels that have come by themselves. Only a run does this."""
        self.labelling.ledger.guard()

    def keep_up(self, is_a_tick: bool) -> None:  # noqa: B027 - most populations wait for a run
        """Take in what must not wait for a run. Each look of the daemon does this."""

    def audited(self) -> list[Audited]:
        """Return every accepted request that has been audited, in order, whichever record served it."""
        return self.labelling.ledger.read().audited()

    def row_inputs(self) -> dict[str, Callable[[], Artifact]]:
        """Return what a record is made from, by the name of its stage."""
        return {"labels": lambda: self.rows().snapshot().rows}

    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        """Return the labels that are kept apart from their rows, by the name of their stage."""
        return {}

    @property
    def labels_version(self) -> object:
        """This cheap value changes whenever those labels do."""
        return None

    def past_pool(self) -> Callable[[], Artifact] | None:
        """Return the version of the pool that its rows are scored on, where that is not today's."""
        return None

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        """Return the progress on today's inputs, whose digest is `inputs_key`. `goals` are coverages, widest first."""
        return Progress()

    def change_since(self, record: Record) -> RowChange | None:
        """Return what has changed, where the promise is about these very rows and not about traffic like them."""
        return None

    def coverage_to_keep(self, record: Record, today: GateInputs) -> float:
        """Return the coverage at which a successor undoes nothing that the record has done."""
        return 0
