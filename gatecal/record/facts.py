"""All that is known about a gate beside its records. It is stored and published as one checksummed value."""

from dataclasses import field, replace
from typing import Any, Literal, Self

from gatecal.base.digests import Json, digest
from gatecal.record.learning import BudgetFacts
from gatecal.record.parts import Part

WITHDRAWN = "withdrawn"
AUDIT = "audit"
DAMAGED = "damaged"
PUBLISHED = "published"
# These are about the pool, and so about any record that was made on it.
POOL_REASONS = ("corpus", "growth", WITHDRAWN)

# The findings that bear on a gate's health, beside AUDIT for the requests that were drawn.
AUDIT_FILE = "audit_file"
PROMISE = "promise"
TRAFFIC = "traffic"
REQUIRE = "require"
NO_REGRESSION = "no_regression"

SERVED_ROLES = ("answer", "text", "id")  # what a query gets is the first of these that its item has


def answer_mark(answer: str) -> str:
    """Return a digest that stands for an answer, or for an item that has none, and shows no text."""
    return digest(answer)[:16]


class Hold(Part):
    """What is left of a record that goes on with its own pool and model, and what would let a new one take over."""

    share_kept: float = 1
    """The share of its accepted rows whose answers have not been withdrawn."""
    error_bound: float | None = None
    items_waiting: int = 0
    labels_needed: int | None = None
    labels_are_offered: bool = False
    """Whether `gatecal label` hands out just the labels that are needed."""
    remedy: str | None = None
    """What lets the change take over, where no person is asked for labels."""


class LastRun(Part):
    """How the gate's last run ended."""

    result: Literal["promoted", "unchanged", "candidate", "held", "refused", "failed"]
    record: str | None = None
    message: str | None = None
    """Why the run is a finding, if it is one."""
    why_waiting: str | None = None
    """Why its record would have made the gate useless."""
    is_holding: bool = False
    attempt: list[str] | None = None
    last_readable: str | None = None
    """The digest of the last inputs that could be read."""
    foreign_vectors: bool = False
    run_id: str | None = None
    at: str = ""


class FailedAuditFile(Part):
    """An audit file has shown a broken target. That stands whatever becomes of the file or of the record."""

    record: str
    rows: str
    """The key of the file's snapshot."""
    at: str


class Upkeep(Part):
    """What only the project needs to know. It is never published."""

    last_promotion: Json | None = None
    """A copy of the promotion log's last entry, which shows when the log has lost it."""
    promoting: str | None = None
    """The record whose promotion is being written."""
    failed_audit_file: FailedAuditFile | None = None
    audit_counts_from: str | None = None
    """Labels that began then have outweighed the audits of all earlier records."""
    reach: Json = field(default_factory=dict)
    """Where the served record's remote models and store are."""
    published: str | None = None
    """The digest of what was last published."""
    announced: list[str] = field(default_factory=list)
    """The failed checks that the webhook has been told of."""
    drift_inputs: str | None = None
    shown: str | None = None
    """The mark of the verdict that Dagster shows."""
    has_failed_assets: bool = False
    source_is_down: bool = False


class Facts(Part):
    """A published place holds these fields under these names, so a new one needs a default."""

    record: str | None = None
    promotion: int = 0
    """The number of the current record's promotion."""
    written_at: float = 0
    """It grows with each write, so a service can tell facts that have gone backward."""
    stale: dict[str, str] = field(default_factory=dict)
    """Each reason against the record, with a clause about it."""
    withdrawn: list[str] = field(default_factory=list)
    """The marks of the answers that the pool no longer has."""
    holds: list[str] = field(default_factory=list)
    """The reasons that leave the record usable on its own pool and model."""
    hold: Hold | None = None
    voided: dict[str, list[Any]] = field(default_factory=dict)
    """For each reason, the number of the last promotion that left a record behind for it, and the clause."""
    since_replaced: dict[str, str] = field(default_factory=dict)
    """What has come to light since another record took this one's place."""
    findings: dict[str, str] = field(default_factory=dict)
    """The level of each check that has not passed."""
    promise_failed_at: str | None = None
    has_accepted: bool = False
    """Whether this record, or any before it, accepts rows."""
    is_pinned: bool = False
    """Whether the record was promoted by hand, and no input has changed since."""
    has_foreign_vectors: bool = False
    has_todays_pool: bool = True
    has_unreadable_inputs: bool = False
    attempt: list[str] | None = None
    """The digests of today's inputs and rules. Two runs with the same ones end alike."""
    last_run: LastRun | None = None
    candidate_lacks: list[str] | None = None
    """The reasons against the last run's record, if that waits as a candidate."""
    pool: str | None = None
    """With turnover, the version of the pool that is served."""
    budget: BudgetFacts | None = None
    """For a gate that learns from its fallback. It belongs to the gate, whichever record serves."""
    looked_at: float | None = None
    """When the daemon last looked, in seconds since 1970."""
    overdue_at: float | None = None
    upkeep: Upkeep = field(default_factory=Upkeep)

    def for_services(self) -> Json:
        """Return what may be published. A failed run's message can quote users' files, and stays behind."""
        last = self.last_run
        shown = last and replace(last, message=last.message and "See `gatecal status`.")
        return {name: value for name, value in replace(self, last_run=shown).to_json().items() if name != "upkeep"}

    def is_behind(self, known: "Facts") -> bool:
        """Return whether these facts are older than the known ones, in more than the daemon's sign of life."""
        times = {"written_at": known.written_at, "looked_at": known.looked_at, "overdue_at": known.overdue_at}
        return self.written_at < known.written_at and self.for_services() | times != known.for_services()

    def overtaken_by(self, later: "Facts") -> Self:
        """Return the facts of a record that a service goes on with, although another has been promoted."""
        voided = {reason: detail for reason, (number, detail) in later.voided.items() if number > self.promotion}
        found = {reason: later.stale[reason] for reason in later.stale if reason in (*POOL_REASONS, AUDIT, DAMAGED)}
        return replace(
            self,
            written_at=later.written_at,
            withdrawn=sorted({*self.withdrawn, *later.withdrawn}),
            since_replaced=voided | found,
            budget=later.budget,
            looked_at=later.looked_at,
            overdue_at=later.overdue_at,
        )

    def damaged(self, problem: str) -> Self:
        return replace(self, stale={DAMAGED: problem, **self.stale})
