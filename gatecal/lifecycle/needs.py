"""Whether a gate needs a run now."""

from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import DamagedError
from gatecal.lifecycle.announcing import tell_services
from gatecal.lifecycle.findings import failing_since
from gatecal.lifecycle.inspection import Inspection, inputs_digest, inspect_gate, reasons_against
from gatecal.lifecycle.promotion import attempt_key
from gatecal.lifecycle.succession import leave_it_usable
from gatecal.workspace import Workspace


class Need(NamedTuple):
    reasons: list[str]  # empty where no run is needed
    key: list[str]
    why: str
    details: str = ""  # the reasons, with their numbers


def need_of(workspace: Workspace, gate: str) -> Need:
    """Services are told what has been found."""
    records = workspace.store.gate(gate)
    try:
        found = inspect_gate(workspace, gate)
    except DamagedError:  # a run on today's inputs may replace what is damaged
        return Need(["missing"], attempt_key(workspace, gate, inputs_digest(workspace, gate)), "damaged")
    unpublished = [check.message for check in tell_services(workspace, gate, found, False) if not check.passed]
    seen = "; ".join([f"looked at {found.looked_at}", *found.notes, *unpublished])
    key = attempt_key(workspace, gate, found.inputs)
    last = records.note("last_run") or {}
    if (found.state == "fresh" or found.held) and _can_recover(workspace, gate, found, last):
        return Need(["recovery"], key, seen, "the last run failed, and its cause may be gone")
    since = found.record and failing_since(records, found.record, "promise")
    if since and found.state == "fresh" and not found.held and since > last.get("at", ""):
        return Need(["promise"], [*key, since], seen, "the `promise` check has failed")
    if found.state == "fresh":
        return Need([], key, f"fresh ({seen})")
    if found.held:
        return Need([], key, f"{found.state}, but its record was promoted by hand and no input has changed ({seen})")
    # A migration changes the pool on every tick, and one refusal says all that there is to say.
    is_migrating = found.foreign_vectors and last.get("foreign_vectors")
    if last.get("result") == "refused" and (last["for"] == key or is_migrating):
        return Need([], key, f"{found.state}, and today's inputs were refused: {last['message']}")
    waiting = last.get("result") == "candidate" and last["for"][1] == key[1]
    if last.get("why_waiting") and not (found.hold or leave_it_usable(found.reasons)):
        waiting = False  # for a record that is no longer served
    if waiting and not reasons_against(workspace, gate, records.load(last["record"])):
        return Need([], key, f"{found.state}, and candidate {last['record']} awaits promotion ({seen})")
    return Need(list(found.reasons) or ["missing"], key, seen, "; ".join(found.reasons.values()))


def _can_recover(workspace: Workspace, gate: str, found: Inspection, last: Json) -> bool:
    """Whether a run could turn the assets green again. After a refusal, the record's own pool must be back."""
    if last.get("result") == "failed":
        return True
    if workspace.store.gate(gate).has_failed_assets() and not last.get("message"):
        return True
    if not last.get("message") or last["for"] == attempt_key(workspace, gate, found.inputs):
        return False
    pool = workspace.tables.pool_of(gate)
    return found.held or not pool or bool(found.record and found.record.inputs.get("pool") == pool.summary["key"])
