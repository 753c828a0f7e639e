"""Holding: a record goes on with its own pool and model, less the withdrawn answers, until a new one is as good."""

from contextlib import suppress
from dataclasses import replace

from gatecal.errors import GatecalError
from gatecal.kinds.registry import KINDS
from gatecal.labels.populations.base import Progress
from gatecal.project.workspace import Workspace
from gatecal.record.facts import POOL_REASONS, Facts, Hold
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.release.served_inputs import own_models
from gatecal.release.withdrawals import remainder, withdrawn
from gatecal.stages.graph import stored
from gatecal.store.published import read_pointer

LEAST_SHARE_OF_COVERAGE = 0.5
AS_GOOD = 0.95  # of the coverage, where labels are asked for one by one


def hold_for(workspace: Workspace, gate: str, record: Record, reasons: dict[str, str]) -> tuple[list[str], Hold | None]:
    """Return the reasons that the record can hold through, and what is then left of it."""
    changes = [reason for reason in reasons if reason in ("model", *POOL_REASONS)]
    if record.learning:  # Its budget keeps the promise on any pool and model, and its successor never waits.
        return changes if withdrawn(workspace, gate, record).marks is not None else [], None
    searches_the_live_pool = record.store_index or record.settings.turnover
    is_same_kind = record.kind == workspace.project.gates[gate].kind
    if not (changes and is_same_kind and KINDS[record.kind].can_hold) or searches_the_live_pool:
        return [], None
    if "model" in reasons and not _has_its_models(workspace, gate, record):
        return [], None
    if (left := remainder(workspace, record, withdrawn(workspace, gate, record))).problem:
        return [], None
    waiting = _items_waiting(workspace, gate, record)
    return changes, Hold(share_kept=left.share_kept, error_bound=left.error_bound, items_waiting=waiting)


def progress_of_successor(workspace: Workspace, gate: str, current: Record, facts: Facts) -> Progress:
    """Return how many labels would let today's pool and model take over. Nothing else counts those."""
    goals = coverage_goals(workspace, gate, current, not_none(facts.hold))
    progress = workspace.population(gate).progress(workspace.inputs(gate), not_none(facts.attempt)[0], goals)
    last = facts.last_run
    if progress.labels_needed is None and last and last.why_waiting and facts.candidate_lacks == []:
        needed = workspace.store.gate(gate).load(not_none(last.record)).labels_needed
        return progress._replace(labels_needed=needed.positives + needed.negatives or None)
    return progress


def labels_for_a_successor(workspace: Workspace, gate: str, current: Record, facts: Facts) -> Hold:
    progress = progress_of_successor(workspace, gate, current, facts)
    return replace(
        not_none(facts.hold),
        labels_needed=progress.labels_needed,
        labels_are_offered=bool(progress.goal),
        remedy=progress.remedy,
    )


def coverage_goals(workspace: Workspace, gate: str, record: Record, hold: Hold) -> list[float]:
    """Return what a successor should accept, and what it must.

    What it should is measured against the best record on the same labels, so that many small losses cannot add up.
    A goal before that is to undo nothing, such as a table's merges.
    """
    if record.verdict != "certified":
        return []
    records = workspace.store.gate(gate)
    best = record.coverage
    with suppress(GatecalError):
        for entry in reversed(records.history()):
            earlier = records.load(entry["record"])
            if earlier.inputs.get("judgements", "") != record.inputs.get("judgements"):
                break
            best = max(best, earlier.coverage)
    goals = [AS_GOOD * best * hold.share_kept, LEAST_SHARE_OF_COVERAGE * record.coverage]
    keeping = workspace.population(gate).coverage_to_keep(record, workspace.inputs(gate))
    return [keeping, *goals] if keeping > goals[0] else goals


def _has_its_models(workspace: Workspace, gate: str, record: Record) -> bool:
    """A folder that has been replaced lives on in the published place."""
    gone = [role for role, model in own_models(workspace, gate, record).items() if model is None]
    if not gone:
        return True
    with suppress(GatecalError, OSError):
        place = workspace.project.published_at(gate)
        pointer = read_pointer(str(place)) if place else None
        had_files = all(stored(workspace.store, role, record.inputs[role]).meta["folder"] for role in gone)
        return bool(had_files and pointer and pointer["record"] == record.id)
    return False


def _items_waiting(workspace: Workspace, gate: str, record: Record) -> int:
    if change := workspace.population(gate).change_since(record):
        return change.new
    pool = workspace.tables.pool_of(gate)
    if not (pool and record.pool_size and "pool" in record.inputs):
        return 0
    return int(pool.summary["rows"] - record.pool_size + (pool.rows_lost_since(record.inputs["pool"]) or 0))
