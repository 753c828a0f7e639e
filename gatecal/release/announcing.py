"""Telling services about a gate: storing what a look has found, and publishing it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gatecal.base.digests import Json, digest
from gatecal.base.environment import hidden
from gatecal.errors import Check, DamagedError, GatecalError, TooMuchForATick
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT, PUBLISHED, Facts
from gatecal.record.schema import Record
from gatecal.release.evidence import with_checks, with_evidence
from gatecal.release.facts_store import changing_facts, keep
from gatecal.release.looking import Look, look_at, with_todays_pool
from gatecal.release.publishing import model_descriptions, publish, reach_of
from gatecal.release.served_inputs import own_models
from gatecal.store import published

_TICKS_BETWEEN_SIGNS_OF_LIFE = 4
_TICKS_UNTIL_OVERDUE = 20
_LEAST_SECONDS_UNTIL_OVERDUE = 60  # one tick may take that long


def tell_services(
    workspace: Workspace, gate: str, recheck: bool, checks: Sequence[Check] = ()
) -> tuple[Look, list[Check]]:
    """Look at the gate, store its facts with what the `checks` have found, and publish if the project does.

    Returns the look, and the check that publishing has worked. Without `recheck` this is a sensor's look, which
    contacts the place only with news, or every few ticks.
    """
    records = workspace.store.gate(gate)
    if records.promotions.version is None and not records.facts().record:
        return look_at(workspace, gate), []
    workspace.population(gate).keep_up(workspace.is_a_tick)
    with changing_facts(workspace.store, gate):
        look = with_todays_pool(workspace, look_at(workspace, gate))
        facts = with_checks(workspace, look.facts, look.record, checks)
        look = store_look(workspace, look.having(facts if recheck or look.error else _showing_life(workspace, facts)))
    if not (look.record and workspace.project.options.publish):
        return look, []
    check, facts = _publish(workspace, look, recheck)
    return look.having(facts), [check]


def store_look(workspace: Workspace, look: Look) -> Look:
    """Store the look's facts, unless the stored ones are damaged: only a run rebuilds those."""
    if look.stored.damage:
        return look
    facts = look.facts
    if "model" not in facts.holds and not look.error:
        facts = replace(facts, upkeep=replace(facts.upkeep, reach=reach_of(workspace, look.gate, facts.upkeep.reach)))
    kept = keep(workspace.store, look.gate, facts, look.stored.facts)
    return replace(look, facts=kept, stored=look.stored._replace(facts=kept))


def tell_of_evidence(workspace: Workspace, gate: str, checks: Sequence[Check] = ()) -> list[Check] | None:
    """Store only what audits and `checks` say against the record. Services must not wait for a daemon to hear that.

    Where that stops the gate or lets it go on, returns the checks of publishing it.
    """

    def weighed() -> tuple[Facts, Facts]:
        before, _, damage = records.read()
        if damage or not before.record:
            return before, before
        record = records.load(before.record)
        return before, with_checks(workspace, with_evidence(workspace, gate, before, record), record, checks)

    records = workspace.store.gate(gate)
    before, after = weighed()
    if before == after:
        return None
    with changing_facts(workspace.store, gate):
        before, after = weighed()
        after = keep(workspace.store, gate, after, before) if after != before else before
    failed = []
    if workspace.project.options.publish and not _rewrite_pointer(workspace, gate):
        failed = [_not_published(workspace, after.record, f"Its place has not been told. Run `gatecal run {gate}`.")]
    return failed if (AUDIT in before.stale) != (AUDIT in after.stale) else None


def show_life(workspace: Workspace, gate: str) -> None:
    """Tell services only that the sensors are still looking."""
    with changing_facts(workspace.store, gate), suppress(GatecalError, OSError):
        before, _, damage = workspace.store.gate(gate).read()
        if (
            damage
            or not before.record
            or keep(workspace.store, gate, _showing_life(workspace, before), before) is before
        ):
            return
    if workspace.project.options.publish:
        _rewrite_pointer(workspace, gate)


def published_check(workspace: Workspace, look: Look) -> Check:
    """Return whether the place holds the record, whole, and all that the store has noted against it."""
    facts = look.stored.facts
    try:
        place = str(workspace.project.published_at(look.gate))
        pointer = published.read_pointer(place)
        there = Facts.of(pointer or {})
        if pointer is None:
            problem = "Its place is empty."
        elif there.record != look.facts.record:
            problem = f"Its place still has record {there.record}."
        elif there.pool != facts.pool:
            problem = "Its place has an earlier pool."
        elif not _is_whole(place, pointer):
            problem = "Its place has lost files."
        elif facts.stale.keys() - {PUBLISHED, *there.stale} or facts.withdrawn != there.withdrawn:
            problem = "Its place does not say what has been found since."
        else:
            return Check(PUBLISHED, True, f"Record {facts.record} is published.", blocking=True)
    except (GatecalError, OSError) as error:
        return _not_published(workspace, facts.record, error)
    return _not_published(workspace, look.facts.record, f"{problem} Run `gatecal run {look.gate}`.")


def having_published(facts: Facts, check: Check) -> Facts:
    stale = {reason: detail for reason, detail in facts.stale.items() if reason != PUBLISHED}
    return replace(facts, stale=stale if check.passed else stale | {PUBLISHED: "its place is missing or behind"})


def _showing_life(workspace: Workspace, facts: Facts) -> Facts:
    now = time.time()
    interval = workspace.project.options.sensor_interval
    if now < (facts.looked_at or 0) + _TICKS_BETWEEN_SIGNS_OF_LIFE * interval:
        return facts
    overdue_at = now + max(_TICKS_UNTIL_OVERDUE * interval, _LEAST_SECONDS_UNTIL_OVERDUE)
    return replace(facts, looked_at=now, overdue_at=overdue_at)


def _publish(workspace: Workspace, look: Look, recheck: bool) -> tuple[Check, Facts]:
    """Publish the latest stored facts, which another process may have written since the look."""
    gate = look.gate
    store = workspace.store
    records = store.gate(gate)
    place = str(workspace.project.published_at(gate))
    with store.claim(f"publish-{gate}"):
        facts = look.facts if look.stored.damage else records.facts()
        check = Check(PUBLISHED, True, f"Record {facts.record} is published.", blocking=True)
        told = having_published(facts, check).for_services()
        mark: str | None = digest(place, told | {"written_at": None}, facts.upkeep.reach)
        try:
            if recheck or mark != facts.upkeep.published or look.stored.damage:
                _write_release(workspace, gate, records.load(str(facts.record)), facts, told, recheck)
        except (GatecalError, OSError) as error:
            check = _not_published(workspace, facts.record, error)
            mark = None
        if look.stored.damage or (mark == facts.upkeep.published and facts == having_published(facts, check)):
            return check, facts
        with changing_facts(store, gate):
            before, _, damage = records.read()
            after = having_published(replace(before, upkeep=replace(before.upkeep, published=mark)), check)
            return check, before if damage else keep(store, gate, after, before)


def _write_release(workspace: Workspace, gate: str, record: Record, facts: Facts, told: Json, recheck: bool) -> None:
    place = str(workspace.project.published_at(gate))
    parts = model_descriptions(workspace.store, record, facts.upkeep.reach)
    pointer = None
    with suppress(DamagedError):
        can_be_made_again = "model" not in facts.holds or None not in own_models(workspace, gate, record).values()
        pointer = None if recheck and can_be_made_again else published.read_pointer(place)
    if pointer and (pointer["record"], pointer.get("pool")) == (record.id, facts.pool) and _is_whole(place, pointer):
        published.write_pointer(place, {**pointer, **told, "parts": parts})
    elif workspace.is_a_tick:
        raise TooMuchForATick("its files have to be published")
    else:
        publish(workspace.store, record, place, told, parts)


def _rewrite_pointer(workspace: Workspace, gate: str) -> bool:
    """Give the place the stored facts without copying any file, and return whether that has worked."""
    with workspace.store.claim(f"publish-{gate}"), suppress(GatecalError, OSError):
        place = str(workspace.project.published_at(gate))
        facts, _, damage = workspace.store.gate(gate).read()
        if (pointer := published.read_pointer(place)) and not damage:
            there = Facts.of(pointer)
            if (there.record, there.pool) != (facts.record, facts.pool):
                facts = there.overtaken_by(facts)
            published.write_pointer(place, pointer | facts.for_services())
            return True
    return False


def _is_whole(place: str, pointer: Json) -> bool:
    return set(pointer["files"].values()) <= set(published.file_sizes(place))


def _not_published(workspace: Workspace, record: str | None, cause: object) -> Check:
    shown = hidden(cause, workspace.project.options.publish)
    return Check(PUBLISHED, False, f"Record {record} is not published. {shown}", blocking=True)
