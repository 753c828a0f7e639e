"""A project's gate, ready to decide new rows."""

from typing import Any

from gatecal.base.roles import TEXT_ROLES, is_field, is_number_role
from gatecal.errors import StaleGateError
from gatecal.lifecycle.findings import audit_failure
from gatecal.lifecycle.inspection import reasons_against
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decided, Decider, Search
from gatecal.scoring.kinds import KINDS
from gatecal.stages.inputs import GateInputs
from gatecal.workspace import Workspace


def staleness_warning(workspace: Workspace, gate: str, record: Record, allow_stale: bool) -> str | None:
    """Refuse a record whose scores or pool are no longer today's. New labels or settings leave it usable."""
    reasons = reasons_against(workspace, gate, record)
    message = f"Gate '{gate}' is stale: {'; '.join(reasons.values())}. Run `gatecal run {gate}`"
    if record.kind != workspace.project.gates[gate].kind:
        raise StaleGateError(f"{message}.")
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


def decider_for(workspace: Workspace, gate: str, record: Record) -> Decider:
    """The record with today's models and pool. New rows' vectors are not cached."""
    today = workspace.inputs(gate).as_served(record)
    search = _searching(today) if KINDS[record.kind].searches_pool else None
    model = workspace.models.of_gate(gate)
    second = today.second_model
    engine = workspace.engine
    cross_encoder = engine.encoder(second, cached=second.settings.charges) if second else None
    if model is None or not model.settings.embeds_texts:
        return Decider(record, None, "", bool(model and model.settings.normalize), search, cross_encoder)
    return Decider(record, engine.encoder(model, cached=False), today.prefix, False, search, cross_encoder)


def decide_frame(decider: Decider, frame: Any, vectors: Any) -> Decided:
    roles = [role for role in frame if role in ("slice", *TEXT_ROLES) or is_number_role(role) or is_field(role)]
    return decider.decide({role: frame[role].to_numpy() for role in roles}, vectors)


def _searching(inputs: GateInputs) -> Search:
    from gatecal.stages.pools import open_pool

    pool, searcher = open_pool(inputs)
    return lambda queries, k: (pool, searcher.nearest(queries, k))
