"""Holding: a record goes on with its own pool and model, less the withdrawn answers, until a new one is as good."""

from contextlib import suppress
from typing import NamedTuple

from gatecal.errors import GatecalError
from gatecal.lifecycle.serving import own_models
from gatecal.lifecycle.table_changes import coverage_that_keeps_merges, table_change
from gatecal.lifecycle.withdrawals import Remainder, remainder, withdrawn
from gatecal.record.news import POOL_REASONS
from gatecal.record.schema import Record
from gatecal.scoring.kinds import KINDS
from gatecal.stages.graph import stored
from gatecal.store.published import read_pointer
from gatecal.workspace import Workspace

LEAST_SHARE_OF_COVERAGE = 0.5
AS_GOOD = 0.95  # of the coverage, where labels are asked for one by one


class Hold(NamedTuple):
    reasons: list[str]  # those that it holds through
    remainder: Remainder
    items_waiting: int  # in today's pool, and not in the record's


def hold_for(workspace: Workspace, gate: str, record: Record, reasons: dict[str, str]) -> Hold | None:
    """None where neither the pool nor the model has changed, or where the record cannot go on without them."""
    changes = [reason for reason in reasons if reason in ("model", *POOL_REASONS)]
    searches_the_live_pool = record.store_index or record.settings.turnover
    is_same_kind = record.kind == workspace.project.gates[gate].kind
    if not (changes and is_same_kind and (KINDS[record.kind].texts or record.table)) or searches_the_live_pool:
        return None
    if "model" in reasons and not _has_its_models(workspace, gate, record):
        return None
    if (left := remainder(workspace, record, withdrawn(workspace, gate, record))).problem:
        return None
    return Hold(changes, left, _items_waiting(workspace, gate, record))


def coverage_goals(workspace: Workspace, gate: str, record: Record, hold: Hold) -> list[float]:
    """What a successor should accept, and what it must.

    What it should is measured against the best record on the same labels, so that many small losses cannot add up.
    A table has a goal before that: to undo no merge.
    """
    records = workspace.store.gate(gate)
    best = record.coverage
    with suppress(GatecalError):
        for entry in reversed(records.history()):
            earlier = records.load(entry["record"])
            if earlier.inputs.get("judgements", "") != record.inputs.get("judgements"):
                break
            best = max(best, earlier.coverage)
    goals = [AS_GOOD * best * hold.remainder.share_kept, LEAST_SHARE_OF_COVERAGE * record.coverage]
    keeping = coverage_that_keeps_merges(workspace, gate, record) if record.table else 0
    return [keeping, *goals] if keeping > goals[0] else goals


def described(record: Record, hold: Hold, reasons: dict[str, str]) -> str:
    """What is served, and what waits."""
    changes = "; ".join(reasons[reason] for reason in hold.reasons)
    own = "for the rows that it was made for" if record.table else "on its own pool and model"
    sentences = [f"Record {record.id} holds {own}: {changes}."]
    if count := hold.items_waiting:
        sentences.append(f"{count:,} new or edited item{'s wait' if count > 1 else ' waits'}.")
    if (kept := hold.remainder.share_kept) < 1:
        sentences.append(
            f"Of the rows that it accepted, {1 - kept:.1%} would get a withdrawn answer and are escalated."
        )
        if bound := hold.remainder.error_bound:
            sentences.append(f"At most {bound:.2%} of the others are wrong.")
    return " ".join(sentences)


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
    if change := table_change(workspace, gate, record):
        return change.new
    pool = workspace.tables.pool_of(gate)
    if not (pool and record.pool_size and "pool" in record.inputs):
        return 0
    return int(pool.summary["rows"] - record.pool_size + (pool.rows_lost_since(record.inputs["pool"]) or 0))
