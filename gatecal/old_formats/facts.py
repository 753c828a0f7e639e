"""The notes in which earlier releases kept a gate's facts, and the digest that their rollbacks are pinned to."""

from gatecal.base.digests import Json, unseal
from gatecal.record.facts import AUDIT, PROMISE, Facts, FailedAuditFile, LastRun, Upkeep
from gatecal.store.files import now
from gatecal.store.storage import Storage

# Up to store format 2, a gate's facts lay in these notes, and in `stale` and `reach`.
_NOTES = ("last_run", "findings", "last_drift", "published", "failed_assets", "source")
_LATER_SETTINGS: Json = {
    **dict.fromkeys(("prevalence", "sampling", "traffic_prevalence")),
    "rejects": False,
    "matching": {},
    "budget": {},
    "max_memory": 0,
    "certify_on": [],
    "per_answer": False,
    "turnover": False,
    "signals": [],
}


def as_first_released(settings: Json) -> Json:
    """Return the settings without the defaults that the first release lacked, so that their digest stays the same."""
    return {name: value for name, value in settings.items() if (name, value) not in _LATER_SETTINGS.items()}


def facts_in(storage: Storage, folder: str, history: list[Json]) -> Facts | None:
    """Return the facts in a gate's notes, or None if it has none. Every run wrote `last_run`, so that marks them."""
    if storage.version(f"{folder}/last_run.json") is None:
        return None
    contents = {name: storage.read(f"{folder}/{name}.json") for name in (*_NOTES, "stale", "reach")}
    notes = {name: unseal(content or b"") or {} for name, content in contents.items()}
    last = history[-1] if history else {}
    run = notes["last_run"]
    promoted = run.get("record") if run.get("result") in ("promoted", "unchanged") else None
    if notes["stale"].get("promotion", 0) > len(history):
        last = _lost_promotion(notes["stale"]["record"], run)
    elif promoted and promoted not in {entry["record"] for entry in history}:
        last = _lost_promotion(promoted, run)
    record = last.get("record")
    told = notes["stale"] if notes["stale"].get("record") == record else {}
    since = notes["findings"]["since"] if record and notes["findings"].get("record") == record else {}
    facts = Facts(
        record=record,
        promotion=len(history),
        stale=told.get("reasons", {}),
        withdrawn=told.get("withdrawn", []),
        holds=told.get("holds", []),
        pool=told.get("pool"),
        findings={PROMISE: "failed"} if PROMISE in since else {},
        promise_failed_at=since.get(PROMISE),
        last_run=LastRun.of({**run, "attempt": run["for"]}) if run else None,
        looked_at=notes["stale"].get("looked_at"),
        overdue_at=notes["stale"].get("overdue_at"),
        upkeep=Upkeep(
            last_promotion=last or None,
            failed_audit_file=FailedAuditFile(record=str(record), rows="", at=since[AUDIT]) if AUDIT in since else None,
            reach=notes["reach"].get("models", {}),
            announced=notes["last_drift"].get("failed", []),
            has_failed_assets=notes["failed_assets"].get("any", False),
            source_is_down=notes["source"].get("is_down", False),
        ),
    )
    is_torn = contents["stale"] is not None and not notes["stale"]
    return facts.damaged(f"{storage.name(f'{folder}/stale.json')} is damaged") if is_torn else facts


def _lost_promotion(record: str, run: Json) -> Json:
    """Return what the notes know of a promotion that the log no longer has."""
    entry: Json = {"record": record, "reasons": [], "run_id": None, "trigger": "mended", "holds_for": None}
    return {**entry, "at": run.get("at", now()), "checksum": ""}


def retire_notes(storage: Storage, folder: str) -> None:
    """Remove the notes once the facts are stored. A running service of an earlier release still reads the others."""
    if storage.version(f"{folder}/last_run.json") is not None:
        for name in _NOTES:
            storage.remove(f"{folder}/{name}.json")
