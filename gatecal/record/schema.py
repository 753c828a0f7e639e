"""The record's fields. Every new record is validated against these, and docs/record.schema.json is made from them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gatecal.base.digests import Json, render
from gatecal.project.settings import Kind, Metric

Share = Annotated[float, Field(ge=0, le=1)]
Tally = Annotated[int, Field(ge=0)]
Interval = tuple[float, float]


class Part(BaseModel):
    # Later releases add fields, so a reader must let unknown ones pass.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)


class CorpusSnapshot(Part):
    id: str
    """The owner's name for the corpus version, or else the start of its digest."""
    date: str


class Distribution(Part):
    n: Tally
    mean: float
    sd: float


class PositiveSet(Distribution):
    source: str


class NegativeSet(Distribution):
    descriptor: str | None


class EqualError(Part):
    rate: Share
    threshold: float


class Target(Part):
    far: Share | None
    frr: Share
    error: Share | None
    confidence: Share


class SecondCuts(Part):
    """A first score inside the band is accepted at a second score >= t_high and rejected below t_low; null is never."""

    band_low: float
    band_high: float
    t_low: float | None
    t_high: float | None


class OperatingPoint(Part):
    """Accept at score >= t_high, reject below t_low. With lower_is_better: accept at <= t_low, reject above t_high."""

    t_low: float
    t_high: float
    second_cuts: SecondCuts | None
    target: Target
    far_calibrated_at: Share | None
    far: Share
    frr: Share
    far_bound: Share
    frr_bound: Share
    error_bound: Share
    far_if_escalations_accepted: Share
    frr_if_escalations_rejected: Share
    prevalence: Share | None = None
    """The share of positives at which error_bound holds; null for that of the labelled rows."""
    needs_guards: bool = False
    """Whether a target is met only if truncated and unreadable rows are escalated."""


class LabelsNeeded(Part):
    positives: Tally
    negatives: Tally
    positives_advised: Tally | None = None
    """A realistic number to label in one go; null where more labels are unlikely to help."""
    negatives_advised: Tally | None = None


class Excluded(Part):
    repeated: Tally
    conflicting: Tally
    in_pool: Tally
    other_label: Tally
    blank: Tally = 0
    not_random: Tally = 0
    other_population: Tally = 0
    same_group: Tally = 0


class Tallies(Part):
    truncated: Tally
    unscored: Tally
    relabelled: Tally
    masked: Tally
    unreadable: Tally = 0
    out_of_range: Tally = 0
    rechecked: Tally = 0
    closest_first: Tally = 0
    """Mined rows that were picked as the closest candidates, and not at random."""
    unjudged: Tally = 0
    """A pool gate's positives whose right answer is not known."""


class Attention(Part):
    beta: float
    description_length: float | None
    k: int
    items: Tally
    at_edge: bool
    has_answers: bool


class Selection(Part):
    """The rows set aside for choices made from labels. No other figure counts them."""

    rows: Tally
    candidates: dict[str, dict[str, float]]


class Floor(Part):
    auc: Share
    auc_high: Share
    random_directions: dict[str, float] | None


class LoadPoint(Part):
    pool_size: Tally
    far: Share
    auc: Share


class Slice(Part):
    """A slice that lacks a class has no figures of its own."""

    positives: Tally
    negatives: Tally
    global_far: Share | None
    global_frr: Share | None
    breaks: list[Literal["far", "frr", "error"]]
    served: bool
    """Whether this slice's own cuts are applied to it."""
    auc: Share | None = None
    eer: EqualError | None = None
    t_low: float | None = None
    t_high: float | None = None
    second_cuts: SecondCuts | None = None
    far: Share | None = None
    frr: Share | None = None
    far_bound: Share | None = None
    frr_bound: Share | None = None
    ambiguity_fraction: Share | None = None


class NegativeType(Part):
    n: Tally
    far: Share
    far_bound: Share
    escalated: Share


class Hardness(Part):
    auc: Share
    auc_interval: Interval


class SecondStage(Part):
    model: str | None
    model_version: str | None
    used: bool
    share_sent: Share
    ambiguity_fraction: Share


class Histogram(Part):
    low: float
    high: float
    positives: list[Tally]
    negatives: list[Tally]


class Roc(Part):
    threshold: list[float]
    far: list[Share]
    frr: list[Share]


class Probes(Part):
    texts: list[str]
    vectors: list[str]
    """Little-endian float32, in base64."""


class Provenance(Part):
    run_id: str | None
    trigger: str
    labels_source: str
    pool_source: str | None
    traffic: str | None
    excluded_rows: dict[str, dict[str, list[int]]]
    flagged_rows: dict[str, dict[str, list[int]]] = {}


class Record(Part):
    """A gatecal calibration record: two cuts, the evidence for them, and the conditions under which they hold."""

    schema_version: Literal[1]
    rules_version: int = 1
    """The version of the rules that placed the cuts."""
    id: str
    gate: str
    kind: Kind
    created_at: str
    verdict: Literal["certified", "provisional", "uninformative"]
    space_version: str | None
    corpus_snapshot: CorpusSnapshot
    pool_size: Tally | None
    query_type: str | None
    metric: Metric | None
    statistic: str | None
    lower_is_better: bool
    positive_set: PositiveSet
    negative_set: NegativeSet
    auc: Share
    auc_interval: Interval
    eer: EqualError
    gap: Interval | None
    operating_point: OperatingPoint
    decimals: int | None = None
    """Rounded to so many, the cuts decide each labelled row alike; null where only the exact numbers do."""
    ambiguity_fraction: Share
    coverage: Share
    error_rate: Share
    top1_accuracy: Share | None
    labels_needed: LabelsNeeded
    excluded: Excluded
    tallies: Tallies
    effective_share: Share = 1.0
    """What is left of the sample if pairs that share a text count as one."""
    selection: Selection | None
    attention: Attention | None
    floor: Floor
    load_curve: list[LoadPoint]
    slices: dict[str, Slice]
    threshold_spread: float | None
    negative_types: dict[str, NegativeType]
    negatives_hardness: Hardness | None
    second_stage: SecondStage | None
    escalation: str
    seed: int
    settings: dict[str, Any]
    code_hash: str
    inputs: dict[str, str]
    provenance: Provenance
    histogram: Histogram
    roc: Roc
    probes: Probes | None
    checksum: str


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Record.model_json_schema()}


def validated(record: Json) -> Json:
    """The record with its fields in the schema's order."""
    Record.model_validate(record)
    return {name: record[name] for name in Record.model_fields}


if __name__ == "__main__":
    print(render(json_schema()).decode(), end="")
