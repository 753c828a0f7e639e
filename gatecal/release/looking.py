"""A look at a gate: its stored facts, brought up to date from the project as it is today. A look writes no fact."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from gatecal.base.digests import Json, digest
from gatecal.errors import DamagedError, GatecalError, StaleGateError, TooMuchForATick
from gatecal.kinds.registry import KINDS
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT, AUDIT_FILE, DAMAGED, NO_REGRESSION, PUBLISHED, REQUIRE, Facts
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.release.budgets import with_the_budget
from gatecal.release.changes import inputs_digest, reasons_against, vector_check
from gatecal.release.evidence import with_evidence
from gatecal.release.expectations import require_expectations, suites_version
from gatecal.release.holding import hold_for, labels_for_a_successor
from gatecal.release.regression import regression_checks
from gatecal.release.served_inputs import on_todays_pool
from gatecal.release.verdict import Caller, Verdict, decide, successor_waits
from gatecal.release.withdrawals import withdrawn
from gatecal.stages.graph import queue_folder_of
from gatecal.store.records import Stored


@dataclass(frozen=True)
class Look:
    gate: str
    stored: Stored  # what services have been told so far
    facts: Facts
    record: Record | None
    error: GatecalError | None = None  # what kept it from reading the inputs, or the gate's own state
    now: float = field(default_factory=lambda: time.time())

    @cached_property
    def verdict(self) -> Verdict:
        return decide(self.gate, self.facts, self.record, Caller(self.now))

    @property
    def inputs(self) -> str | None:
        """Return the digest of today's inputs, if they can be read."""
        return self.facts.attempt[0] if self.facts.attempt else None

    def having(self, facts: Facts) -> "Look":
        return replace(self, facts=facts)


def look_at(workspace: Workspace, gate: str, stored: Stored | None = None) -> Look:
    """Return what is known of the gate now. What cannot be read becomes a fact, and is not raised."""
    records = workspace.store.gate(gate)
    stored = stored or records.read()
    if stored.damage:
        return stored_look(workspace, gate)
    facts = _for_the_last_promotion(stored)
    record = None
    try:
        if facts.record:
            record = records.load(facts.record)
            facts = replace(facts, has_accepted=facts.has_accepted or record.coverage > 0)
            facts = with_evidence(workspace, gate, facts, record)
        facts = with_the_budget(workspace, gate, facts, record)
        return Look(gate, stored, _with_todays_inputs(workspace, gate, facts, record, stored.history), record)
    except GatecalError as error:
        is_damage = isinstance(error, DamagedError)
        facts = replace(facts, attempt=None, has_unreadable_inputs=not is_damage)
        return Look(gate, stored, facts.damaged(str(error)) if is_damage else facts, record, error)


def stored_look(workspace: Workspace, gate: str) -> Look:
    """Return the last look that was stored, which is what services go by. No input is read."""
    records = workspace.store.gate(gate)
    stored = records.read()
    record = None
    with suppress(GatecalError):
        record = records.load(stored.facts.record) if stored.facts.record else None
    if stored.damage is None:
        return Look(gate, stored, stored.facts, record)
    error = DamagedError(f"{stored.damage.message}. Restore it from a backup, or run `gatecal run {gate}`.")
    return Look(gate, stored, stored.facts.damaged(stored.damage.message), record, error)


def with_todays_pool(workspace: Workspace, look: Look) -> Look:
    """With turnover, name the version of the pool that services are to search. It is embedded and indexed here."""
    record = look.record
    facts = look.facts
    if look.error:
        return look
    if (
        not (record and record.settings.turnover and KINDS[record.kind].searches_pool)
        or record.store_index
        or record.learning
    ):
        return look.having(replace(facts, pool=None))
    try:
        if "model" in facts.stale:
            raise StaleGateError("it is for another model")
        return look.having(replace(facts, pool=_indexed_pool(workspace, look.gate, record)))
    except GatecalError as error:
        stale = {"corpus": f"today's pool cannot be served: {error}"} if "model" not in facts.stale else {}
        return look.having(replace(facts, pool=None, stale=facts.stale | stale))


def refutes_todays_labels(workspace: Workspace, look: Look) -> bool:
    """Return whether today's labels are those of a refuted record. They must then not be said to certify anything."""
    record = look.record
    if not (record and look.verdict.called(record) == "refuted"):
        return False
    return (
        not record.queue or queue_folder_of(workspace.store, record) == workspace.project.labelling(look.gate).queue()
    )


def attempt_key(workspace: Workspace, gate: str) -> list[str]:
    """Return the digests of today's inputs and rules. Two runs with the same ones end alike."""
    config = workspace.project.gates[gate]
    rules = config.model_dump(include={"promotion", "require_certified", "require"}, exclude_none=True)
    return [inputs_digest(workspace, gate), digest(rules, *suites_version(workspace, gate))]


def _for_the_last_promotion(stored: Stored) -> Facts:
    """Return the stored facts, without those that were about the record before the last promotion."""
    facts, history, _ = stored
    facts = replace(
        facts,
        stale={reason: detail for reason, detail in facts.stale.items() if reason != DAMAGED},
        voided={
            reason: [number, detail]
            for number, entry in enumerate(history, 1)
            for reason, detail in entry.get("voids", {}).items()
        },
        upkeep=replace(facts.upkeep, promoting=None),
    )
    if facts.promotion == len(history):
        return facts
    last = history[-1]
    return replace(
        facts,
        record=last["record"],
        promotion=len(history),
        stale={reason: detail for reason, detail in facts.stale.items() if reason == AUDIT},
        holds=[],
        hold=None,
        findings={name: level for name, level in facts.findings.items() if name == AUDIT_FILE},
        promise_failed_at=None,
        is_pinned=last["trigger"] == "promote",
        upkeep=replace(facts.upkeep, last_promotion=last),
    )


def _with_todays_inputs(
    workspace: Workspace, gate: str, facts: Facts, record: Record | None, history: list[Json]
) -> Facts:
    attempt = attempt_key(workspace, gate)
    vectors = vector_check(workspace, gate)
    facts = replace(
        facts,
        attempt=attempt,
        has_unreadable_inputs=False,
        has_foreign_vectors=bool(vectors and vectors["blocks"]),
        is_pinned=bool(history) and history[-1]["holds_for"] == attempt[0],
        candidate_lacks=_candidate_lacks(workspace, gate, facts),
    )
    if record is None:
        return facts
    changes = reasons_against(workspace, gate, record)
    kept = (AUDIT, PUBLISHED) if workspace.project.options.publish else (AUDIT,)
    holds, hold = hold_for(workspace, gate, record, changes)
    pool = workspace.tables.pool_of(gate)
    standards = {check.name: check.level for check in regression_checks(workspace, gate, record) if not check.passed}
    facts = replace(
        facts,
        stale=changes | {reason: detail for reason, detail in facts.stale.items() if reason in kept},
        withdrawn=withdrawn(workspace, gate, record).marks or [],
        holds=holds,
        hold=hold,
        has_todays_pool=not pool or record.inputs.get("pool") == pool.summary["key"],
        findings={name: level for name, level in facts.findings.items() if name not in (REQUIRE, NO_REGRESSION)}
        | standards,
    )
    if hold and successor_waits(facts):
        return replace(facts, hold=labels_for_a_successor(workspace, gate, record, facts))
    return facts


def _candidate_lacks(workspace: Workspace, gate: str, facts: Facts) -> list[str] | None:
    records = workspace.store.gate(gate)
    last = facts.last_run
    if not (last and last.result == "candidate" and last.record != facts.record and records.has(not_none(last.record))):
        return None
    return list(reasons_against(workspace, gate, records.load(not_none(last.record))))


def _indexed_pool(workspace: Workspace, gate: str, record: Record) -> str:
    if workspace.is_a_tick and not not_none(workspace.tables.pool_of(gate)).is_stored:
        raise TooMuchForATick("today's pool has to be stored")
    require_expectations(workspace, gate, ("pool",))
    with workspace.store.working():
        today = on_todays_pool(workspace, gate, record)
        today.artifact("index")
        return today.artifact("pool").key
