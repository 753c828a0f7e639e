"""What a new record means for the current one. Nothing automatic replaces a useful gate with a useless one."""

from collections.abc import Iterable
from contextlib import suppress

from gatecal.errors import GatecalError
from gatecal.lifecycle.findings import audit_failure
from gatecal.lifecycle.inspection import reasons_against
from gatecal.lifecycle.withdrawals import withdrawn
from gatecal.record.news import AUDIT, POOL_REASONS, WITHDRAWN
from gatecal.record.schema import Record
from gatecal.workspace import Workspace

_LEAST_SHARE_OF_COVERAGE = 0.5


def leave_it_usable(reasons: Iterable[str]) -> bool:
    """Whether services go on with a record that is stale for these reasons."""
    return set(reasons) <= {"labels", "settings", WITHDRAWN}


def why_it_waits(workspace: Workspace, gate: str, record: Record) -> str | None:
    """None unless the record is of much less use than a certified one that can still be served."""
    with suppress(GatecalError):  # a damaged record must not block its replacement
        current = workspace.store.gate(gate).current()
        if current is None or current.verdict != "certified":
            return None
        if record.verdict != "certified":
            fault = "is not certified"
        elif record.coverage < _LEAST_SHARE_OF_COVERAGE * current.coverage:
            fault = f"accepts {record.coverage:.1%} of the rows, under half of today's {current.coverage:.1%}"
        else:
            return None
        if _can_be_served(workspace, gate, current, record):
            return (
                f"Record {record.id} {fault}, so it waits while record {current.id} is served. "
                f"To serve it all the same: gatecal promote {gate} {record.id}"
            )
    return None


def voiding_reasons(workspace: Workspace, gate: str, record: Record, reasons: dict[str, str]) -> dict[str, str]:
    """Why a service that cannot follow a promotion must not go on with the record that it replaces."""
    found = {reason: detail for reason, detail in reasons.items() if reason in POOL_REASONS}
    if gone := withdrawn(workspace, gate, record):
        found[WITHDRAWN] = gone.sentence
    if failure := audit_failure(workspace, gate, record):
        found[AUDIT] = failure
    return found


def _can_be_served(workspace: Workspace, gate: str, current: Record, successor: Record) -> bool:
    from gatecal.lifecycle.drift_checks import Drift

    # A certificate under rules that have since been corrected is none.
    if any(getattr(current, name) != getattr(successor, name) for name in ("kind", "store_index", "rules_version")):
        return False
    if not leave_it_usable(reasons_against(workspace, gate, current)) or audit_failure(workspace, gate, current):
        return False
    today = Drift(workspace, gate, current, may_score=True)
    if current.settings.has_random_sample and not today.promise().passed:
        return False
    return not today.is_refuted(successor)
