"""A project's gate, ready to decide new rows."""

from dataclasses import replace
from typing import Any

from gatecal.base.roles import TEXT_ROLES, is_field, is_number_role
from gatecal.errors import StaleGateError
from gatecal.lifecycle.findings import audit_failure
from gatecal.lifecycle.holding import described, hold_for
from gatecal.lifecycle.inspection import reasons_against
from gatecal.lifecycle.serving import on_its_own_pool, on_todays_pool
from gatecal.lifecycle.withdrawals import withdrawn
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decided, Decider
from gatecal.stages.deciders import decider_of
from gatecal.workspace import Workspace


def staleness_warning(workspace: Workspace, gate: str, record: Record, allow_stale: bool) -> str | None:
    """Refuse a record whose scores or pool are no longer today's, unless it can hold. New labels leave it usable."""
    reasons = reasons_against(workspace, gate, record)
    message = f"Gate '{gate}' is stale: {'; '.join(reasons.values())}. Run `gatecal run {gate}`"
    if record.kind != workspace.project.gates[gate].kind:
        raise StaleGateError(f"{message}.")
    hold = hold_for(workspace, gate, record, reasons)
    if hold and not allow_stale and on_its_own_pool(workspace, gate, record):
        return f"{described(record, hold, reasons)} `gatecal status {gate}` says what lets the change take over."
    if set(reasons) - {"labels", "settings"} and not allow_stale:
        raise StaleGateError(f"{message}, or go on without the guarantee with --allow-stale.")
    return f"{message}." if reasons else None


def audit_warning(workspace: Workspace, gate: str, record: Record, allow_stale: bool) -> str | None:
    """Refuse a record that an audit has shown to be broken."""
    if not (failure := audit_failure(workspace, gate, record)):
        return None
    message = f"Gate '{gate}' is broken: {failure}. `gatecal status {gate}` says how to mend it"
    if not allow_stale:
        raise StaleGateError(f"{message}.")
    return f"{message}."


def decider_for(workspace: Workspace, gate: str, record: Record, allow_stale: bool = False) -> Decider:
    """The record on its own models and pool while it holds. Otherwise, or with `allow_stale`, on today's."""
    hold = None if allow_stale else hold_for(workspace, gate, record, reasons_against(workspace, gate, record))
    if own := hold and on_its_own_pool(workspace, gate, record):
        return replace(decider_of(own, record), withdrawn=frozenset(withdrawn(workspace, gate, record).marks or ()))
    today = workspace.inputs(gate).as_served(record)
    if today.has("pool_is_past"):
        today = on_todays_pool(workspace, gate, record)
    return decider_of(today, record)


def decide_frame(decider: Decider, frame: Any, vectors: Any) -> Decided:
    roles = [role for role in frame if role in ("slice", *TEXT_ROLES) or is_number_role(role) or is_field(role)]
    return decider.decide({role: frame[role].to_numpy() for role in roles}, vectors)
