"""All that shapes a record besides the rows and the models, as the record holds it."""

from collections.abc import Collection
from dataclasses import field
from typing import Literal

from gatecal.base.digests import Json
from gatecal.record.parts import IF_SET, Part, Share

Metric = Literal["cosine", "dot", "euclidean"]

LEARNED = "learned"
PER_QUERY = "per-query"
STORE = "store"
NEIGHBOURS = 10  # that each row of a table is compared with


class Target(Part):
    far: Share | None = 0.05
    frr: Share = 0.05
    error: Share | None = None
    confidence: Share = 0.95

    @property
    def rates(self) -> dict[str, float]:
        """Return the targets that are in force."""
        return {name: rate for name in ("far", "frr", "error") if (rate := getattr(self, name))}


class Settings(Part):
    """A gate's keys from the project file, with those of its pool that matter to it."""

    kind: str
    statistic: str = "top1"
    target: Target = field(default_factory=Target)
    empirical: bool = False
    seed: int = 0
    repeats: str = "drop"
    in_pool: str = "drop"
    k: int = 20
    beta: float | Literal["auto", "per-query"] = "auto"
    headroom: bool = False
    growth_factor: float = 1.25
    per_slice: bool = False
    allow_truncated: bool = False
    lower_is_better: bool = False
    query_type: str | None = None
    escalation: str = "human"
    negatives: str | None = None
    snapshot: str | None = None
    prevalence: float | None = None
    certify_on: list[str] = field(default_factory=list)
    metric: Metric | None = None
    has_pool: bool = False
    index: str = "Flat"
    search: str | None = None
    second_stage: Literal["model", "column"] | None = None
    declared_space: str | None = None
    declared_pool_size: int | None = None
    sampling: str | None = field(default=None, metadata=IF_SET)
    per_answer: bool = field(default=False, metadata=IF_SET)
    turnover: bool = field(default=False, metadata=IF_SET)
    rejects: bool = field(default=False, metadata=IF_SET)
    """Whether a queue is to certify a reject cut too."""
    matching: Json = field(default_factory=dict, metadata=IF_SET)
    """The keys that only its kind of gate has, such as how a table's rows are compared and matched."""
    signals: list[str] = field(default_factory=list, metadata=IF_SET)
    budget: Json = field(default_factory=dict, metadata=IF_SET)
    """For a gate that learns from its fallback: `check_share` and `feedback_minutes`."""
    max_memory: int = field(default=0, metadata=IF_SET)
    traffic_prevalence: float | None = field(default=None, metadata=IF_SET)
    """Measured, and not set: the least share of positives in traffic that has clearly fewer than the labels."""

    @property
    def is_distance(self) -> bool:
        return self.lower_is_better or self.metric == "euclidean"

    @property
    def derives_a_temperature(self) -> bool:
        """The nearest item alone needs no temperature."""
        return self.beta == "auto" and self.statistic != "top1"

    @property
    def is_trained(self) -> bool:
        """Return whether labels shape the score, and not only the cuts."""
        return bool(self.statistic in ("auto", LEARNED) or self.per_answer or self.second_stage)

    def every(self) -> Json:
        """Return every setting, also those that the JSON leaves out."""
        return {**vars(self), **self.to_json()}

    def only(self, names: Collection[str]) -> Json:
        return {name: value for name, value in self.to_json().items() if name in names}
