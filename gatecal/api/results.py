"""What `Project`'s methods return. Each has the fields of its command's `--json`."""

from dataclasses import field

from gatecal.base.digests import Json
from gatecal.record.parts import HIDDEN, IF_SET, Part


class CheckResult(Part):
    name: str
    passed: bool
    message: str
    blocking: bool
    figures: Json | None


class GateRun(Part):
    gate: str
    record: str | None
    promoted: bool
    result: str
    verdict: str | None
    health: str
    summary: str
    next_step: str
    checks: list[CheckResult]
    error: str | None
    advice: str | None = None


class GateStatus(Part):
    gate: str
    state: str
    reasons: list[str]
    health: str
    summary: str
    next_step: str
    record: str | None
    checks: list[CheckResult]
    notes: list[str]
    error: str | None
    last_run: Json | None
    labels_needed: int | None = field(default=None, metadata={"shown": lambda count: count is not None})
    items_waiting: int | None = field(default=None, metadata={"shown": lambda count: count is not None})
    budget: Json | None = field(default=None, metadata=IF_SET)
    savings: Json | None = field(default=None, metadata=IF_SET)
    feedback_overdue: int | None = field(default=None, metadata={"shown": lambda count: count is not None})


class Findings(Part):
    """`exit_status` is the command's, and no part of its JSON."""

    exit_status: int = field(default=0, metadata=HIDDEN)

    @property
    def ok(self) -> bool:
        return self.exit_status == 0


class RunResult(Findings):
    embedded: int
    gates: list[GateRun]

    def failures(self) -> list[str]:
        """Return each error once, with the gates that it stopped."""
        errors = dict.fromkeys(run.error for run in self.gates if run.error)
        return [f"{', '.join(run.gate for run in self.gates if run.error == error)}: {error}" for error in errors]


class Status(Findings):
    gates: list[GateStatus]


class GateCheck(Part):
    gate: str
    ok: bool
    findings: list[str]
    record: str | None
    baseline: str | None
    figures: Json


class Checked(Part):
    ok: bool
    gates: list[GateCheck]
    exit_status: int = field(default=0, metadata=HIDDEN)

    def markdown(self) -> str:
        """Return a summary for a pull request."""
        from gatecal.report.markdown import check_summary

        return check_summary(self.to_json())


class HistoryEntry(Part):
    record: str
    at: str
    reasons: list[str]
    run_id: str | None
    trigger: str
    details: list[str] = field(default_factory=list)


class History(Part):
    history: list[HistoryEntry]
    never_promoted: list[str]


class AboutRecord(Part):
    gate: str
    record: str


class Promotion(AboutRecord):
    promoted: bool


class Report(Part):
    gate: str | None
    record: str | None
    path: str
    current: Json | None = field(default=None, metadata=IF_SET)


class Applied(AboutRecord):
    """With `within` or `against`, the three actions count pairs."""

    rows: int
    accept: int
    reject: int
    escalate: int
    truncated: int
    unreadable: int


class Explanation(AboutRecord):
    score: float | None
    action: str
    reason: str
    positives_above: float | None
    negatives_above: float | None
    signals: list[Json] = field(default_factory=list, metadata=IF_SET)


class TextExplanation(Explanation):
    second_score: float | None
    neighbours: list[Json]
    served_answer: str | None = field(default=None, metadata=IF_SET)


class Export(AboutRecord):
    store: str
    metric: str
    operator: str
    threshold: float
    reject_threshold: float
    snippet: str
    note: str | None


class Lineage(AboutRecord):
    created_at: str
    verdict: str
    code_hash: str
    run_id: str | None
    trigger: str
    promotions: list[Json]
    inputs: list[Json]


class Comparison(Part):
    gate: str
    target: Json
    rows: list[Json]


class Sheet(Part):
    gate: str
    rows: int
    path: str


class Forecast(Part):
    """This is the coverage that so many more labels are likely to certify."""

    labels: int
    low: float
    likely: float
    high: float


class Labelled(Part):
    gate: str
    taken: int
    labelled: int
    disputed: int
    certified: bool
    coverage: float
    next_needs: int | None
    message: str
    forecasts: list[Forecast] = field(default_factory=list)
    worth_more: bool = False
    target_in_reach: float | None = None
    slip_rate: float = 0


class Difference(Part):
    gate: str
    old: str
    new: str
    changed: Json
    figures: Json
    decimals: list[int | None] = field(default_factory=list, metadata=HIDDEN)


class Verification(Part):
    ok: bool
    records: int
    files: int
    problems: list[Json]
    notes: list[str]


class Pruning(Part):
    dry_run: bool
    removed: list[Json]
    bytes: int


class Grade(Part):
    """It says what one threshold does to the labelled rows. The bounds hold for one that was not picked on them."""

    threshold: float
    score: str
    """What the threshold is on, such as "the cosine"."""
    far: float
    frr: float
    far_bound: float
    frr_bound: float
    error_bound: float
    coverage: float
    error_rate: float
    prevalence: float | None
    """The share of positives at which the coverage and the error hold, where that is not the labelled rows' own."""
