"""Telling services about a gate: its current record, what has been found out about it, and when it was looked at."""

import time
from contextlib import suppress

from gatecal.base.digests import Json, digest
from gatecal.base.environment import hidden
from gatecal.errors import Check, DamagedError, GatecalError, StaleGateError, TooMuchForATick
from gatecal.lifecycle.expectations import require_expectations
from gatecal.lifecycle.findings import audit_failure
from gatecal.lifecycle.inspection import Inspection, reasons_against
from gatecal.lifecycle.publishing import model_descriptions, publish, reach_of
from gatecal.lifecycle.serving import on_todays_pool, own_models
from gatecal.lifecycle.withdrawals import remainder, withdrawn
from gatecal.record import parts as record_parts
from gatecal.record.news import AUDIT
from gatecal.record.schema import Record
from gatecal.scoring.kinds import KINDS
from gatecal.store import published
from gatecal.workspace import Workspace

_TICKS_BETWEEN_SIGNS_OF_LIFE = 4
_TICKS_UNTIL_OVERDUE = 20
_LEAST_SECONDS_UNTIL_OVERDUE = 60  # one tick may take that long


def tell_services(workspace: Workspace, gate: str, inspection: Inspection | None, recheck: bool) -> list[Check]:
    """Note what is known of the current record, and publish if the project does. Returns the check that this worked.

    Without `recheck` this is a sensor's look. It contacts the place only with news, or every few ticks.
    """
    store = workspace.store
    records = store.gate(gate)
    if records.promotions.version is None:
        return []
    with store.claim(f"publish-{gate}"):
        history = records.history()
        record = records.load(history[-1]["record"])
        before = records.note("stale") or {}
        known = before if before.get("promotion") == len(history) else {}
        note = {"record": record.id, "promotion": len(history), **_findings(workspace, gate, record, inspection, known)}
        config = workspace.project.gates[gate]
        note["check_share"] = config.check_share if config.labels_from else None
        note |= _sign_of_life(before, None if recheck else workspace.project.options.sensor_interval)
        if _differs(note, before):
            records.keep_note("stale", note)
        reached_before = (records.note("reach") or {}).get("models", {})
        reach = reached_before if "model" in note["holds"] else reach_of(workspace, gate)
        if reach != reached_before:
            records.keep_note("reach", {"models": reach})
        if workspace.project.options.publish is None:
            return []
        try:
            _publish(workspace, gate, record, records.news(history), reach, recheck)
        except (GatecalError, OSError) as error:
            return [_not_published(workspace, record, error)]
    return [Check("published", True, f"Record {record.id} is published.", blocking=True)]


def show_life(workspace: Workspace, gate: str) -> None:
    """Tell services only that the sensors are still looking."""
    records = workspace.store.gate(gate)
    with workspace.store.claim(f"publish-{gate}"), suppress(GatecalError, OSError):
        note = records.note("stale") or {}
        sign = _sign_of_life(note, workspace.project.options.sensor_interval)
        if note and note | sign != note:
            records.keep_note("stale", note | sign)
            if (place := workspace.project.published_at(gate)) and (pointer := published.read_pointer(place)):
                published.write_pointer(place, pointer | sign)


def is_published(workspace: Workspace, gate: str) -> bool:
    """True also where there is nothing to publish."""
    record = workspace.store.gate(gate).current()
    return not (record and workspace.project.options.publish) or published_check(workspace, gate, record).passed


def published_check(workspace: Workspace, gate: str, record: Record) -> Check:
    """Whether the place holds this record, whole, and all that the store has noted against it. Nothing is written."""
    records = workspace.store.gate(gate)
    try:
        place = str(workspace.project.published_at(gate))
        pointer = published.read_pointer(place)
        news = records.news(records.history())
        if pointer is None:
            problem = "Its place is empty."
        elif pointer["record"] != record.id:
            problem = f"Its place still has record {pointer['record']}."
        elif pointer.get("pool") != news["pool"]:
            problem = "Its place has an earlier pool."
        elif not _is_whole(place, pointer):
            problem = "Its place has lost files."
        elif set(news["stale"]) - set(pointer["stale"]) or news["withdrawn"] != pointer.get("withdrawn", []):
            problem = "Its place does not say what has been found since."
        else:
            return Check("published", True, f"Record {record.id} is published.", blocking=True)
    except (GatecalError, OSError) as error:
        return _not_published(workspace, record, error)
    return _not_published(workspace, record, f"{problem} Run `gatecal run {gate}`.")


def _findings(workspace: Workspace, gate: str, record: Record, inspection: Inspection | None, known: Json) -> Json:
    """A record that was promoted by hand is its owner's choice, and is not called stale. It can still be broken."""
    reasons = {reason: detail for reason, detail in known.get("reasons", {}).items() if reason != AUDIT}
    holds = known.get("holds", [])
    if inspection and inspection.record and inspection.record.id == record.id:
        reasons = {} if inspection.held else dict(inspection.reasons)
        holds = list(inspection.hold.reasons) if inspection.hold else []
        if inspection.foreign_vectors and reasons:  # a service cannot vouch for these with its own model
            reasons = {"corpus": inspection.foreign_vectors, **reasons}
            holds += ["corpus"] if holds else []
    if failure := audit_failure(workspace, gate, record):
        reasons[AUDIT] = failure
    marks = known.get("withdrawn", [])
    with suppress(GatecalError):  # a pool that cannot be read has brought nothing back
        gone = withdrawn(workspace, gate, record)
        marks = gone.marks or []
        if problem := remainder(workspace, record, gone).problem:
            reasons.setdefault("corpus", problem)
            holds = []
    pool = None
    try:
        pool = _todays_pool(workspace, gate, record)
    except GatecalError as error:
        reasons["corpus"] = f"today's pool cannot be served: {error}"
    return {"reasons": reasons, "withdrawn": marks, "holds": holds, "pool": pool}


def _todays_pool(workspace: Workspace, gate: str, record: Record) -> str | None:
    """With turnover, the version that services are to search. It is embedded and indexed here."""
    if not (record.settings.turnover and KINDS[record.kind].searches_pool) or record.store_index:
        return None
    if "model" in reasons_against(workspace, gate, record):
        raise StaleGateError("it is for another model")
    if workspace.is_a_tick and not record_parts.known(workspace.tables.pool_of(gate)).is_stored:
        raise TooMuchForATick("today's pool has to be stored")
    require_expectations(workspace, gate, ("pool",))
    with workspace.store.working():
        today = on_todays_pool(workspace, gate, record)
        today.artifact("index")
        return today.artifact("pool").key


def _sign_of_life(before: Json, interval: int | None) -> Json:
    now = time.time()
    if interval is None or now < (before.get("looked_at") or 0) + _TICKS_BETWEEN_SIGNS_OF_LIFE * interval:
        return {"looked_at": before.get("looked_at"), "overdue_at": before.get("overdue_at")}
    return {"looked_at": now, "overdue_at": now + max(_TICKS_UNTIL_OVERDUE * interval, _LEAST_SECONDS_UNTIL_OVERDUE)}


def _differs(note: Json, before: Json) -> bool:
    """With nothing to say, no note is written."""
    has_content = any(value for name, value in note.items() if name not in ("record", "promotion"))
    return any(before.get(name) != value for name, value in note.items()) if before else has_content


def _publish(workspace: Workspace, gate: str, record: Record, news: Json, reach: Json, recheck: bool) -> None:
    records = workspace.store.gate(gate)
    place = str(workspace.project.published_at(gate))
    announced = digest(place, record.id, news, reach)
    if not recheck and (records.note("published") or {}).get("announced") == announced:
        return
    parts = model_descriptions(workspace.store, record, reach)
    pointer = None
    with suppress(DamagedError):
        can_be_made_again = "model" not in news["holds"] or None not in own_models(workspace, gate, record).values()
        pointer = None if recheck and can_be_made_again else published.read_pointer(place)
    if pointer and (pointer["record"], pointer.get("pool")) == (record.id, news["pool"]) and _is_whole(place, pointer):
        published.write_pointer(place, {**pointer, **news, "parts": parts})
    elif workspace.is_a_tick:
        raise TooMuchForATick("its files have to be published")
    else:
        publish(workspace.store, record, place, news, parts)
    records.keep_note("published", {"announced": announced})


def _is_whole(place: str, pointer: Json) -> bool:
    return set(pointer["files"].values()) <= set(published.file_sizes(place))


def _not_published(workspace: Workspace, record: Record, cause: object) -> Check:
    shown = hidden(cause, workspace.project.options.publish)
    return Check("published", False, f"Record {record.id} is not published. {shown}", blocking=True)
