"""Everything that a gate's scores are made from."""

from dataclasses import dataclass, replace

from gatecal.encoders.model import EmbeddingModel
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.store.artifacts import Artifact, Store


@dataclass(frozen=True)
class GateInputs:
    settings: Settings
    labels: Artifact
    pool: Artifact | None = None
    space: EmbeddingModel | None = None
    second: EmbeddingModel | None = None
    checks_readability: bool = True  # False to repeat a record from before that was checked

    @classmethod
    def of_record(cls, store: Store, record: Record) -> "GateInputs":
        """The recipe that made a record, from the store alone."""
        names = [name for name in ("labels", "pool", "model", "second_model") if name in record.inputs]
        stored = {name: store.input(name, record.inputs[name]) for name in names}
        spaces = [
            EmbeddingModel.stored_as(stored[name]) if name in stored else None for name in ("model", "second_model")
        ]
        return cls(record.settings, stored["labels"], stored.get("pool"), spaces[0], spaces[1])


def served_settings(record: Record) -> Settings:
    """A record's settings with what calibration chose filled in: they give the score that its cuts are for."""
    if record.attention is None or record.statistic is None:
        return record.settings
    return replace(record.settings, statistic=record.statistic, beta=record.attention.beta)
