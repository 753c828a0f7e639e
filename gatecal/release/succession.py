"""What a new record means for the current one. Nothing automatic replaces a useful gate with a useless one."""

from contextlib import suppress

from gatecal.errors import GatecalError
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.holding import LEAST_SHARE_OF_COVERAGE, progress_of_successor
from gatecal.release.looking import Look
from gatecal.release.served_inputs import own_models


def why_it_waits(workspace: Workspace, look: Look, record: Record) -> str | None:
    """Return None unless the record is of much less use than a certified one that can still be served."""
    current = look.record
    if not (current and current.verdict == "certified" and look.verdict.serves) or current.learning or record.learning:
        return None
    with suppress(GatecalError):  # a damaged record must not block its replacement
        if record.verdict != "certified":
            fault = "is not certified"
        elif record.coverage < LEAST_SHARE_OF_COVERAGE * current.coverage:
            fault = f"accepts {record.coverage:.1%} of the rows, under half of today's {current.coverage:.1%}"
        elif record.coverage < _goal(workspace, look, current):
            fault = f"accepts {record.coverage:.1%} of the rows where today's accepts {current.coverage:.1%}"
        else:
            return None
        if _is_sound(workspace, look, current, record):
            return (
                f"Record {record.id} {fault}, so it waits while record {current.id} is served. "
                f"To serve it all the same: gatecal promote {look.gate} {record.id}"
            )
    return None


def _goal(workspace: Workspace, look: Look, current: Record) -> float:
    """Return the coverage at which a successor takes over, where that is more than half of today's."""
    return (look.facts.hold and progress_of_successor(workspace, look.gate, current, look.facts).goal) or 0


def _is_sound(workspace: Workspace, look: Look, current: Record, successor: Record) -> bool:
    """Return whether the successor's labels, and today's pool, leave the current record within its own targets."""
    from gatecal.release.drift_checks import Drift

    # A certificate under rules that have since been corrected is none.
    if any(getattr(current, name) != getattr(successor, name) for name in ("kind", "store_index", "rules_version")):
        return False
    is_holding = look.verdict.on_its_own_pool
    if is_holding and None in own_models(workspace, look.gate, current).values():  # only services can run it now
        return True
    today = Drift(workspace, look.gate, current, may_score=True, is_holding=is_holding)
    if today.can_grade and not today.promise().passed:
        return False
    return not today.is_refuted(successor)
