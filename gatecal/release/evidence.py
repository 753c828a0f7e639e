"""Evidence against a gate. It stays until newer labels outweigh it, whatever becomes of the target, score or model."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import Check
from gatecal.labels.entries import Audited
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT, AUDIT_FILE, PROMISE, TRAFFIC, Facts, FailedAuditFile
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.release.fresh_labels import fresh_since, new_rows, rows_that_could_certify
from gatecal.stats.rise import start_of_rise, weigh_audit
from gatecal.store import files
from gatecal.wording.verdict import AUDIT_FILE_FAILED, DRAWN_AUDIT_FAILED

BROKEN = "broken"  # among a check's figures, the rates that its rows show to be above their targets
RECENT_DAYS = 30
_RECENT_ROWS = 200


class RecentRate(NamedTuple):
    rows: int
    rate: float
    interval: tuple[float, float]  # Clopper-Pearson, at 95%

    @classmethod
    def of(cls, errors: Sequence[bool]) -> "RecentRate | None":
        if not (last := errors[-_RECENT_ROWS:]):
            return None
        from gatecal.stats import binomial

        wrong = sum(last)
        interval = binomial.lower_bound(wrong, len(last), 0.975), binomial.upper_bound(wrong, len(last), 0.975)
        return cls(len(last), wrong / len(last), interval)

    def level(self, target: float) -> str:
        return "warning" if self.interval[0] > target else "inconclusive" if self.rate > target else "passed"


class DrawnAudit(NamedTuple):
    """It holds the accepted requests that were drawn and judged, and that still count."""

    requests: Sequence[Audited] = ()
    targets: Sequence[float] = ()  # of the record that served each request
    has_failed: bool = False
    counts_from: str | None = None  # what earlier records served is outweighed by labels that began then

    @property
    def target(self) -> float:
        last = self.targets[-_RECENT_ROWS:]
        return sum(last) / len(last)

    @property
    def recent(self) -> RecentRate | None:
        """Return the rate of the last requests. Time alone makes a good rate unknown, and never a bad one."""
        last = RecentRate.of([request.is_wrong for request in self.requests])
        if last is None or last.level(self.target) == "warning":
            return last
        oldest = datetime.now(UTC) - timedelta(days=RECENT_DAYS)
        return RecentRate.of([one.is_wrong for one in self.requests if datetime.fromisoformat(one.drawn_at) > oldest])

    @property
    def level(self) -> str:
        if self.has_failed:
            return "failed"
        return recent.level(self.target) if (recent := self.recent) else "not measured"


def audit_of(workspace: Workspace, gate: str, record: Record) -> DrawnAudit:
    """Return what the gate's audits say of this record. Each request is held to the target that it was served under."""
    if record.learning or not (audited := workspace.population(gate).audited()):
        return DrawnAudit()
    records = workspace.store.gate(gate)
    served = {name: records.load(name) if name else record for name in {request.record for request in audited}}
    requests = [request for request in audited if served[request.record].settings.target.error]
    counts_from = records.facts().upkeep.audit_counts_from
    if counts_from and counts_from <= record.created_at:  # a rollback to an earlier record brings its evidence back
        requests = [request for request in requests if served[request.record].created_at >= counts_from]
    earlier = [request for request in requests if served[request.record].created_at < record.created_at]
    if earlier and (since := _outweighed_since(workspace, gate, record, earlier, served)):
        counts_from = max(since, counts_from or "")
        requests = [request for request in requests if served[request.record].created_at >= since]
    targets = [not_none(served[request.record].settings.target.error) for request in requests]
    errors = [request.is_wrong for request in requests]
    start, has_failed = weigh_audit(errors, targets, record.settings.target.confidence)
    return DrawnAudit(requests[start:], targets[start:], has_failed, counts_from)


def with_evidence(workspace: Workspace, gate: str, facts: Facts, record: Record) -> Facts:
    """Return the facts with what the audits say now. Nothing is scored for this."""
    config = workspace.project.gates[gate]
    audit = audit_of(workspace, gate, record)
    failed_file = facts.upkeep.failed_audit_file
    if failed_file and failed_file.record != record.id and not record.learning:
        refuted = workspace.store.gate(gate).load(failed_file.record)
        failed_file = None if fresh_since(workspace, gate, record, refuted, failed_file.at) else failed_file
    watched = {TRAFFIC: config.traffic, AUDIT_FILE: config.audit}
    findings = {name: level for name, level in facts.findings.items() if watched.get(name, True)}
    upkeep = replace(facts.upkeep, failed_audit_file=failed_file, audit_counts_from=audit.counts_from)
    return _with_the_audit(replace(facts, findings=_noted(findings, AUDIT, audit.level), upkeep=upkeep), record)


def with_checks(workspace: Workspace, facts: Facts, record: Record | None, checks: Sequence[Check]) -> Facts:
    """Return the facts with what these drift checks have found. One that was not made leaves its finding as it is."""
    findings = facts.findings
    failed_file = facts.upkeep.failed_audit_file
    for check in checks:
        figures = check.figures or {}
        name = AUDIT_FILE if check.name == AUDIT else check.name
        if name in (PROMISE, AUDIT_FILE) and check.level == "failed" and not figures:
            findings = {name: "unchecked"} | findings
        elif name in (PROMISE, TRAFFIC):
            findings = _noted(findings, name, check.level if figures else "not measured")
        elif name == AUDIT_FILE and "snapshot" in figures:
            findings = _noted(findings, name, figures["file_level"])
            failed_file = _after_the_file(workspace, not_none(record), failed_file, figures)
    promise_failed_at = (facts.promise_failed_at or files.now()) if findings.get(PROMISE) == "failed" else None
    upkeep = replace(facts.upkeep, failed_audit_file=failed_file)
    return _with_the_audit(
        replace(facts, findings=findings, promise_failed_at=promise_failed_at, upkeep=upkeep), record
    )


def _outweighed_since(
    workspace: Workspace, gate: str, record: Record, earlier: list[Audited], served: dict[str | None, Record]
) -> str | None:
    """Return when the record's labels began, if they are newer than the rise of errors under earlier records."""
    target = not_none(served[earlier[-1].record].settings.target.error)
    rise = start_of_rise([request.is_wrong for request in earlier], target)
    first = earlier[min(rise, len(earlier) - 1)]
    return fresh_since(workspace, gate, record, served[first.record], first.drawn_at)


def _after_the_file(
    workspace: Workspace, record: Record, failure: FailedAuditFile | None, figures: Json
) -> FailedAuditFile | None:
    """Return the failure that stands after a check of the audit file. Only new rows in it can end one."""
    rows = figures["snapshot"]
    if figures["file_level"] == "failed":
        return replace(failure, rows=rows) if failure else FailedAuditFile(record=record.id, rows=rows, at=files.now())
    if failure is None or figures["file_level"] != "passed":
        return failure
    found = new_rows(workspace.store, rows, failure.rows)
    return None if found.new >= min(found.before or 1, rows_that_could_certify(record)) else failure


def _with_the_audit(facts: Facts, record: Record | None) -> Facts:
    """An audit has no say against a record that learns, whose every answer may be checked."""
    stale = {reason: detail for reason, detail in facts.stale.items() if reason != AUDIT}
    if facts.findings.get(AUDIT) == "failed":
        stale[AUDIT] = DRAWN_AUDIT_FAILED
    elif facts.upkeep.failed_audit_file and not (record and record.learning):
        stale[AUDIT] = AUDIT_FILE_FAILED
    return replace(facts, stale=stale)


def _noted(findings: dict[str, str], name: str, level: str) -> dict[str, str]:
    others = {other: found for other, found in findings.items() if other != name}
    return others if level in ("passed", "not measured") else others | {name: level}
