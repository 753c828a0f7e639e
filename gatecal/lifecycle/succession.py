"""What a new record means for the current one. Nothing automatic replaces a useful gate with a useless one."""

from collections.abc import Iterable
from contextlib import suppress

from gatecal.errors import GatecalError
from gatecal.lifecycle.findings import audit_failure
from gatecal.lifecycle.holding import AS_GOOD, LEAST_SHARE_OF_COVERAGE, Hold, coverage_goals, hold_for
from gatecal.lifecycle.inspection import inputs_digest, reasons_against
from gatecal.lifecycle.serving import own_models
from gatecal.lifecycle.withdrawals import withdrawn
from gatecal.populations.base import Progress
from gatecal.record.news import AUDIT, POOL_REASONS, WITHDRAWN
from gatecal.record.schema import Record
from gatecal.workspace import Workspace


def leave_it_usable(reasons: Iterable[str]) -> bool:
    """Whether services go on with a record that is stale for these reasons."""
    return set(reasons) <= {"labels", "settings", WITHDRAWN}


def why_it_waits(workspace: Workspace, gate: str, record: Record) -> str | None:
    """None unless the record is of much less use than a certified one that can still be served."""
    with suppress(GatecalError):  # a damaged record must not block its replacement
        current = workspace.store.gate(gate).current()
        if current is None or current.verdict != "certified":
            return None
        reasons = reasons_against(workspace, gate, current)
        hold = hold_for(workspace, gate, current, reasons)
        if record.verdict != "certified":
            fault = "is not certified"
        elif record.coverage < LEAST_SHARE_OF_COVERAGE * current.coverage:
            fault = f"accepts {record.coverage:.1%} of the rows, under half of today's {current.coverage:.1%}"
        elif record.coverage < _goal(workspace, gate, current, record, hold):
            fault = f"accepts {record.coverage:.1%} of the rows where today's accepts {current.coverage:.1%}"
        else:
            return None
        if (hold or leave_it_usable(reasons)) and _is_sound(workspace, gate, current, record, hold):
            return (
                f"Record {record.id} {fault}, so it waits while record {current.id} is served. "
                f"To serve it all the same: gatecal promote {gate} {record.id}"
            )
    return None


def progress_of_successor(workspace: Workspace, gate: str, current: Record, hold: Hold) -> Progress:
    """How many labels would let today's pool and model take over."""
    goals = coverage_goals(workspace, gate, current, hold)
    progress = workspace.population(gate).progress(workspace.inputs(gate), inputs_digest(workspace, gate), goals)
    records = workspace.store.gate(gate)
    last = records.note("last_run") or {}
    if progress.labels_needed is None and last.get("why_waiting"):
        needed = records.load(last["record"]).labels_needed
        return progress._replace(labels_needed=needed.positives + needed.negatives or None)
    return progress


def what_frees_it(gate: str, progress: Progress) -> str:
    if progress.remedy:
        return progress.remedy
    if not progress.labels_needed:
        return "More labels are unlikely to let the change take over. Check the new pool or model."
    how = f": `gatecal label {gate}` offers them" if progress.goal else ""
    count = progress.labels_needed
    return f"The change takes over after about {count:,} more label{'s' * (count > 1)}{how}."


def voiding_reasons(workspace: Workspace, gate: str, record: Record, reasons: dict[str, str]) -> dict[str, str]:
    """Why a service that cannot follow a promotion must not go on with the record that it replaces."""
    found = {reason: detail for reason, detail in reasons.items() if reason in POOL_REASONS}
    if gone := withdrawn(workspace, gate, record):
        found[WITHDRAWN] = gone.sentence
    if failure := audit_failure(workspace, gate, record):
        found[AUDIT] = failure
    return found


def _goal(workspace: Workspace, gate: str, current: Record, successor: Record, hold: Hold | None) -> float:
    """The coverage at which a successor takes over, where that is more than half of today's."""
    if hold:
        return progress_of_successor(workspace, gate, current, hold).goal or 0
    was, now = (record.queue and record.queue.epoch for record in (current, successor))
    is_taught_again = was and now and was != now and current.settings == successor.settings
    return AS_GOOD * current.coverage if is_taught_again else 0


def _is_sound(workspace: Workspace, gate: str, current: Record, successor: Record, hold: Hold | None) -> bool:
    """Whether nothing shows the current record to miss its own targets."""
    from gatecal.lifecycle.drift_checks import Drift

    # A certificate under rules that have since been corrected is none.
    if any(getattr(current, name) != getattr(successor, name) for name in ("kind", "store_index", "rules_version")):
        return False
    if audit_failure(workspace, gate, current):
        return False
    if hold and None in own_models(workspace, gate, current).values():  # only services can run it now
        return True
    today = Drift(workspace, gate, current, may_score=True, is_held=bool(hold))
    if current.settings.has_random_sample and not today.promise().passed:
        return False
    return not today.is_refuted(successor)
