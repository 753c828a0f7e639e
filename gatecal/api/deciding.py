"""A project's gate, ready to decide new rows."""

from dataclasses import replace
from typing import Any

from gatecal.base.roles import TEXT_ROLES, is_field, is_number_role
from gatecal.errors import InputError, StaleGateError
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.release.looking import Look, look_at
from gatecal.release.served_inputs import on_its_own_pool, on_todays_pool
from gatecal.release.verdict import Verdict
from gatecal.scoring.decider import Decided, Decider
from gatecal.stages.deciders import decider_of
from gatecal.wording.verdict import what_holds


def look_at_its_record(workspace: Workspace, gate: str) -> Look:
    """Return a look at a gate that has a record, and whose inputs and state can be read."""
    workspace.project.gate(gate)
    look = look_at(workspace, gate)
    if look.error:
        raise look.error
    record = look.record or workspace.records(gate).find()  # which says why there is none
    if record.kind != workspace.project.gates[gate].kind:
        raise StaleGateError(in_words(gate, look.verdict))
    return look


def refuse_if_it_learns(workspace: Workspace, gate: str, action: str) -> None:
    record = workspace.records(gate).current()
    config = workspace.project.gates.get(gate)
    if (config and config.labels_from) or (record and record.learning):
        raise InputError(
            f"Gate '{gate}' learns from its fallback, and cannot {action}: its cut moves, and its promise holds only "
            "for requests that may be checked. Serve it with `Gate.open` or `gatecal http`."
        )


def warning_or_refusal(look: Look, allow_stale: bool) -> str | None:
    """Refuse a gate that accepts nothing. Return what its user should know about one that serves."""
    verdict = look.verdict
    message = in_words(look.gate, verdict)
    if verdict.stops and not allow_stale:
        raise StaleGateError(f"{message} To go on without the guarantee, pass --allow-stale.")
    if look.facts.hold and not allow_stale:
        return f"{what_holds(not_none(look.record), look.facts, look.facts.hold)} {verdict.next_step}"
    return message if verdict.reasons or verdict.health == "broken" else None


def in_words(gate: str, verdict: Verdict) -> str:
    word = "stale" if verdict.changes else "broken" if verdict.health == "broken" else verdict.state
    return f"Gate '{gate}' is {word}. {verdict.summary} {verdict.next_step}"


def decider_for(workspace: Workspace, look: Look, allow_stale: bool = False) -> Decider:
    """Return the record on its own pool and models while it holds. Otherwise, or with `allow_stale`, on today's."""
    gate = look.gate
    record = not_none(look.record)
    if look.facts.holds and not allow_stale:
        if (own := on_its_own_pool(workspace, gate, record)) is None:
            raise StaleGateError(
                f"Gate '{gate}' holds on a model that only its published place still has. {look.verdict.next_step}"
            )
        return replace(decider_of(own, record), withdrawn=look.verdict.withdrawn)
    today = workspace.inputs(gate).as_served(record)
    if today.has("pool_is_past"):
        today = on_todays_pool(workspace, gate, record)
    return decider_of(today, record)


def decide_frame(decider: Decider, frame: Any, vectors: Any) -> Decided:
    roles = [role for role in frame if role in ("slice", *TEXT_ROLES) or is_number_role(role) or is_field(role)]
    return decider.decide({role: frame[role].to_numpy() for role in roles}, vectors)
