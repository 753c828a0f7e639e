"""A project's gate, ready to decide new rows."""

from typing import Any

from gatecal.errors import StaleGateError
from gatecal.lifecycle.inspection import reasons_against
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decided, Decider
from gatecal.scoring.kinds import KINDS


def staleness_warning(workspace: Workspace, gate: str, record: Record, allow_stale: bool) -> str | None:
    """Refuse a record whose scores or pool are no longer today's. New labels or settings leave it usable."""
    reasons = reasons_against(workspace, gate, record)
    message = f"Gate '{gate}' is stale: {'; '.join(reasons.values())}. Run `gatecal run {gate}`"
    if record.kind != workspace.project.gates[gate].kind:
        raise StaleGateError(f"{message}.")
    if set(reasons) - {"labels", "settings"} and not allow_stale:
        raise StaleGateError(f"{message}, or go on without the guarantee with --allow-stale.")
    return f"{message}." if reasons else None


def decider_for(workspace: Workspace, gate: str, record: Record) -> Decider:
    """The record with today's models and pool. New rows' vectors are not cached."""
    today, pool = workspace.inputs(gate).as_served(record), None
    if KINDS[record.kind].searches_pool:
        from gatecal.stages.pools import open_pool

        pool = open_pool(today)
    model, second, engine = workspace.gate_model(gate), today.second_model, workspace.engine
    encoder = engine.encoder(model, cached=False) if model and model.settings.embeds_texts else None
    return Decider(
        record,
        model.settings if model else None,
        encoder,
        pool,
        engine.encoder(second, cached=False) if second else None,
    )


def decide_frame(decider: Decider, frame: Any, vectors: Any) -> Decided:
    roles = ("score", "second_score", "slice", *KINDS[decider.record.kind].texts)
    return decider.decide({role: frame[role].to_numpy() for role in roles if role in frame}, vectors)
