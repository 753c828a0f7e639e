"""Rebuilding a gate's facts and its promotion log from each other, when one of them is damaged."""

from dataclasses import replace

from gatecal.errors import DamagedError
from gatecal.project.workspace import Workspace
from gatecal.record.facts import Facts
from gatecal.release.announcing import store_look
from gatecal.release.drift import drift_checks
from gatecal.release.evidence import with_checks
from gatecal.release.facts_store import changing_facts
from gatecal.release.looking import look_at, with_todays_pool
from gatecal.store.records import Stored


def mend(workspace: Workspace, gate: str) -> None:
    """Rebuild damaged facts from the promotions and today's inputs, and a damaged promotion log from the facts."""
    records = workspace.store.gate(gate)
    if not records.read().damage:
        return
    with changing_facts(workspace.store, gate):
        facts, _, damage = records.read()
        if damage is None:
            return
        records.promotions.mend(facts.upkeep.last_promotion)
        history = records.promotions.entries()
        last = history[-1] if history else None
        is_the_same = last and last["record"] == facts.record
        upkeep = replace(facts.upkeep, last_promotion=last, published=None)
        facts = replace(facts, promotion=len(history) if is_the_same else 0, upkeep=upkeep)
        look = with_todays_pool(workspace, look_at(workspace, gate, Stored(facts, history, None)))
        if look.error and look.record and not isinstance(look.error, DamagedError):
            raise look.error  # what has been withdrawn is unknown until the inputs can be read
        has_an_audit_file = workspace.project.gates[gate].audit and not look.error
        checks = drift_checks(workspace, look, thorough=True) if has_an_audit_file else []
        facts = with_checks(workspace, look.facts, look.record, checks)
        store_look(workspace, replace(look, facts=facts, stored=Stored(Facts(), history, None)))
