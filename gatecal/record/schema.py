"""The record's fields. Every new record is validated against these, and docs/record.schema.json is made from them."""

from dataclasses import field
from functools import cache
from typing import Any, Literal, Self

from gatecal.base.digests import Json, digest, seal
from gatecal.record.context import Context
from gatecal.record.learned import AnswerOffsets, Learned
from gatecal.record.learning import Learning
from gatecal.record.parts import IF_SET, Interval, Part, Share, Tally
from gatecal.record.sampling import QUESTION_QUEUE
from gatecal.record.settings import Metric, Settings, Target
from gatecal.record.shares import Shares

SCHEMA_VERSION: Literal[1] = 1

NEVER = 1e30  # a cut, with either sign, that no score reaches

RowsByFile = dict[str, list[int]]


class CorpusSnapshot(Part):
    id: str
    """The owner's name for the corpus version, or else the start of its digest."""
    date: str


class Distribution(Part):
    n: Tally
    mean: float | None
    sd: float | None


class PositiveSet(Distribution):
    source: str = ""


class NegativeSet(Distribution):
    descriptor: str | None = None


class EqualError(Part):
    rate: Share
    threshold: float


class Separability(Part):
    auc: Share
    auc_interval: Interval
    eer: EqualError
    gap: Interval | None


class SecondCuts(Part):
    """A first score inside the band is accepted at a second score >= t_high and rejected below t_low; null is never."""

    band_low: float
    band_high: float
    t_low: float | None
    t_high: float | None
    first_weight: float = field(default=0.0, metadata=IF_SET)
    """So many times the first score is added to the second before these cuts are applied."""


class CutsAndRates(Part):
    t_low: float
    t_high: float
    second_cuts: SecondCuts | None
    far: Share | None
    frr: Share
    far_bound: Share | None
    frr_bound: Share
    error_bound: Share

    @property
    def bounds(self) -> dict[str, float | None]:
        return {"far": self.far_bound, "frr": self.frr_bound, "error": self.error_bound}


class OperatingPoint(CutsAndRates):
    """Accept at score >= t_high, reject below t_low. With lower_is_better: accept at <= t_low, reject above t_high."""

    target: Target
    far_calibrated_at: Share | None
    far_if_escalations_accepted: Share
    frr_if_escalations_rejected: Share | None
    prevalence: Share | None = None
    """The share of positives at which error_bound holds; null for that of the labelled rows."""
    needs_guards: bool = False
    """Whether a target is met only if truncated and unreadable rows are escalated."""

    @property
    def accepts_nothing(self) -> bool:
        """This is true of a queue's record until a cut is certified."""
        return abs(self.t_low) == abs(self.t_high) == NEVER and self.error_bound == 1


class LabelsNeeded(Part):
    positives: Tally
    negatives: Tally
    positives_advised: Tally | None = 0
    """A realistic number to label in one go; null where more labels are unlikely to help."""
    negatives_advised: Tally | None = 0


class Excluded(Part):
    repeated: Tally = 0
    conflicting: Tally = 0
    in_pool: Tally = 0
    other_label: Tally = 0
    blank: Tally = 0
    not_random: Tally = 0
    other_population: Tally = 0
    same_group: Tally = 0
    not_retrieved: Tally = field(default=0, metadata=IF_SET)
    """Questions whose relevant passages are in the pool, but not among their candidates."""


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
    unjudged: Tally | None = None
    """A pool gate's positives whose right answer is not known."""


class Attention(Part):
    beta: float | None
    """Null where only the nearest item counts."""
    description_length: float | None
    k: int
    items: Tally
    at_edge: bool
    has_answers: bool
    queries_at_edge: Share | None = field(default=None, metadata={"shown": lambda share: share is not None})
    """With a beta for each query, the share at the edge of the grid; `beta` is then their median."""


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
    """A slice that lacks a class, and so has no cuts of its own."""

    positives: Tally
    negatives: Tally
    global_far: Share | None
    global_frr: Share | None
    breaks: list[str]
    """The targets that the global cuts break here: far, frr or error."""
    served: bool
    """Whether this slice's own cuts are applied to it."""


class SliceCuts(CutsAndRates, Slice):
    """A slice with cuts of its own."""


class FittedSlice(SliceCuts, Separability):
    """Such a slice whose labelled rows are a random sample."""

    ambiguity_fraction: Share


class NegativeType(Part):
    n: Tally
    far: Share
    far_bound: Share
    escalated: Share


class Hardness(Part):
    auc: Share
    auc_interval: Interval


class SecondStage(Part):
    used: bool
    share_sent: Share
    ambiguity_fraction: Share
    model: str | None = None
    model_version: str | None = None


class QueueProgress(Part):
    """A queue's labelled rows were picked by their scores. The AUC and the classes are theirs, not the log's."""

    rows: Tally
    labelled: Tally
    outdated: Tally
    """Labelled rows that would now be served another answer."""
    read: Tally
    """How many requests the accept cut was tested on. Those with one text share a label."""
    next_coverage: Share | None
    next_needs: Tally | None
    """How many further labels the next cut is likely to take; null where none is in reach."""
    teaching: Tally | None = field(default=None, metadata={"shown": lambda count: count is not None})
    """How many of the labels teach, and so do not certify."""
    epoch: int | None = field(default=None, metadata=IF_SET)
    """The number of the epoch, in an earlier release's record with labels from the fallback."""
    second_looks: Tally | None = field(default=None, metadata=IF_SET)
    """How many labels were asked for again."""
    slips: Tally | None = field(default=None, metadata=IF_SET)
    """How many labels those overruled."""


class MergedTable(Part):
    """What a table gate has made of its table. The record's `coverage` is a share of the likely duplicates."""

    fields: list[str]
    rows: Tally
    is_linked: bool
    """Whether its rows are matched with those of another table."""
    merged: Tally
    survivors: Tally
    """How many rows others are merged into."""
    settled: Tally
    """Merged rows that a label vouches for."""
    to_review: Tally
    remaining: float
    """An estimate of the rows that stay although they have a duplicate or a match."""
    remaining_range: Interval | None = field(default=None, metadata=IF_SET)
    """Where that number is likely to lie. There is none until the score is trained."""
    remaining_labels: Tally = field(default=0, metadata=IF_SET)
    """How many labels on the random sample of the pairs below the cut speak for the range."""
    copies: Tally = field(default=0, metadata=IF_SET)
    """Merged rows that are exact copies of their survivor. The promise is about the other merged rows."""
    contested: Tally = field(default=0, metadata=IF_SET)
    """Rows that are escalated since `one_to_one` has given their likely match to another row."""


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
    tolerance: float | None = field(default=None, metadata=IF_SET)
    """For an endpoint or a function, the 1 - cosine that its own noise stays within."""


class Provenance(Part):
    run_id: str | None
    trigger: str
    pool_source: str | None
    traffic: str | None
    labels_source: str
    log_source: str | None = field(default=None, metadata=IF_SET)
    """The log that a queue or the feedback came from."""
    against_source: str | None = field(default=None, metadata=IF_SET)
    """The files of the table that a table gate's rows are matched with."""
    excluded_rows: dict[str, RowsByFile] = field(default_factory=dict)
    flagged_rows: dict[str, RowsByFile] = field(default_factory=dict)


class Conditions(Part):
    """What a record is for."""

    schema_version: Literal[1]
    id: str
    gate: str
    kind: str
    created_at: str
    space_version: str | None
    corpus_snapshot: CorpusSnapshot
    pool_size: Tally | None
    query_type: str | None
    metric: Metric | None


class Figures(Part):
    """All that follows from the scored rows and the settings. A figure that the labels cannot give is null."""

    auc: Share | None
    auc_interval: Interval | None
    eer: EqualError | None
    gap: Interval | None
    rules_version: int = 1
    """The version of the rules that placed the cuts."""
    verdict: Literal["certified", "provisional", "uninformative"]
    statistic: str | None
    lower_is_better: bool
    positive_set: PositiveSet
    negative_set: NegativeSet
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
    floor: Floor | None
    load_curve: list[LoadPoint]
    slices: dict[str, FittedSlice | SliceCuts | Slice]
    threshold_spread: float | None
    negative_types: dict[str, NegativeType]
    negatives_hardness: Hardness | None
    second_stage: SecondStage | None
    histogram: Histogram
    roc: Roc
    sampling: str | None = field(default=None, metadata=IF_SET)
    queue: QueueProgress | None = field(default=None, metadata=IF_SET)
    table: MergedTable | None = field(default=None, metadata=IF_SET)
    context: Context | None = field(default=None, metadata=IF_SET)
    learning: Learning | None = field(default=None, metadata=IF_SET)
    neighbours: int | None = field(default=None, metadata=IF_SET)
    """For mined pairs, how many nearest rows each row of the table was paired with."""
    learned: Learned | None = field(default=None, metadata=IF_SET)
    per_answer: AnswerOffsets | None = field(default=None, metadata=IF_SET)

    @property
    def served_slices(self) -> dict[str, SliceCuts]:
        return {name: entry for name, entry in self.slices.items() if isinstance(entry, SliceCuts) and entry.served}

    @property
    def is_from_a_queue(self) -> bool:
        """Return whether `gatecal label` gives it more labels."""
        return bool(self.queue) or self.sampling == QUESTION_QUEUE

    @property
    def asks_a_second_stage(self) -> bool:
        return bool(self.operating_point.second_cuts or (self.context and self.second_stage and self.second_stage.used))

    @property
    def escalated(self) -> float:
        """Return the share of rows that every stage leaves undecided."""
        return (self.second_stage or self).ambiguity_fraction

    @property
    def counts_wrong_answers(self) -> bool:
        """It is false for a pool gate that has positives whose right answer is not known."""
        unjudged = self.tallies.unjudged  # The first release's records lack this count.
        return self.attention is None or not (self.top1_accuracy is None if unjudged is None else unjudged)

    @property
    def bounded_at(self) -> float:
        """Return the share of positives at which the error rate is bounded."""
        return self.operating_point.prevalence or self.positive_set.n / (self.positive_set.n + self.negative_set.n)

    @property
    def in_traffic(self) -> Shares:
        """Return the shares where the error rate is bounded. For a table, they are shares of all its rows."""
        point = self.operating_point
        if self.table:
            rows = self.table.rows or 1
            return Shares(
                self.table.merged / rows, (self.table.to_review + self.table.contested) / rows, self.error_rate
            )
        if point.prevalence is None or point.far is None or point.frr_if_escalations_rejected is None:
            return Shares(self.coverage, self.escalated, self.error_rate)
        positives = self.positive_set.n
        negatives = self.negative_set.n
        errors = self.error_rate * self.coverage * (positives + negatives)
        return Shares.at(
            point.prevalence,
            accepted=(1 - point.frr_if_escalations_rejected, point.far),
            rejected=(point.frr, 1 - point.far_if_escalations_accepted),
            wrong_answers=max(errors - point.far * negatives, 0) / positives,
        )

    def printed(self, cut: float) -> str:
        return printed_cut(cut, self.decimals)


class Record(Figures, Conditions):
    """A gatecal calibration record: two cuts, the evidence for them, and the conditions under which they hold."""

    store_index: str | None = field(default=None, metadata=IF_SET)
    """With index = "store", the settings of the store's index and its filter."""
    escalation: str
    seed: int
    settings: Settings
    code_hash: str
    inputs: dict[str, str]
    provenance: Provenance
    probes: Probes | None
    checksum: str

    def __post_init__(self) -> None:
        self._document: Json = {}

    def __hash__(self) -> int:
        return hash(self.id)

    def addresses_in(self, reach: Json) -> Json:
        """Return where a service finds the store that it searches, and a table's model. Neither is an input."""
        wanted = {"store": self.store_index and reach.get("store"), "table_reach": self.table and reach}
        return {part: address for part, address in wanted.items() if address}

    def observed(self, rate: str) -> float | None:
        """Return the FAR or the FRR. Labelled rows that were picked by their scores give neither."""
        return None if self.queue or self.learning else getattr(self.operating_point, rate)

    @classmethod
    def of(cls, document: Json) -> Self:
        record = super().of(document)
        record._document = document
        return record

    @property
    def json(self) -> Json:
        """Return the record exactly as it was read, with the fields of whichever release wrote it."""
        return self._document

    def sealed(self) -> "Record":
        """Return this record with the id and the checksum of its content."""
        document = self.to_json()
        document = seal({**document, "id": record_id(document)})
        _validator().validate_python(document)
        return Record.of(document)


def record_id(document: Json) -> str:
    """Return a digest of all that follows from the rows and the settings: no name, date, path or row number."""
    outside = ("id", "gate", "created_at", "code_hash", "checksum", "provenance", "probes")
    content = {name: value for name, value in document.items() if name not in outside}
    content["corpus_snapshot"] = document["corpus_snapshot"]["id"]
    content["positive_set"] = {**document["positive_set"], "source": None}
    return digest(content)[:16]


def printed_cut(value: float, decimals: int | None) -> str:
    """Return a cut to copy. With the record's `decimals`, it decides every labelled row as the exact cut does."""
    if abs(value) == NEVER:
        return "never"
    return repr(float(value)) if decimals is None else f"{value:.{decimals}f}"


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_validator().json_schema()}


@cache  # building it parses this file once for each class, which takes longer than a small calibration
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Record)
