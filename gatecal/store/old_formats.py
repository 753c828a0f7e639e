"""What earlier releases stored, turned into today's values. No other module knows how those releases differ."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatecal.base.digests import Json, unseal
from gatecal.errors import DamagedError
from gatecal.record.facts import AUDIT, PROMISE, Facts, FailedAuditFile, LastRun, Upkeep
from gatecal.store.files import now
from gatecal.store.journal import Journal
from gatecal.store.storage import Storage

if TYPE_CHECKING:
    from gatecal.base.arrays import Ints

_RENAMED = ("after_the_scout", "tested_in", "beside_others", "basis")
# Up to store format 2, a gate's facts lay in these notes, and in `stale` and `reach`.
_NOTES = ("last_run", "findings", "last_drift", "published", "failed_assets", "source")
_LATER_SETTINGS: Json = {
    **dict.fromkeys(("prevalence", "sampling", "traffic_prevalence")),
    "rejects": False,
    "matching": {},
    "certify_on": [],
    "per_answer": False,
    "turnover": False,
    "signals": [],
}


def offers_of(ledger: Journal) -> Journal:
    """Returns the journal in which the second and third releases kept their draws, apart from the labels."""
    return Journal(ledger.storage, f"{ledger.key.rpartition('/')[0]}/offers.jsonl")


def ledger_lines(ledger: Journal, history: Callable[[], list[Json]]) -> list[Json]:
    """Returns a ledger's lines in today's form, after the draws that those releases kept."""
    offers = offers_of(ledger)
    draws = list(map(_as_entry, offers.entries()))
    if audited := [draw for draw in draws if draw["use"] == "audit"]:
        promotions = history()
        for draw in audited:  # They did not name the record, which was the current one.
            draw["record"] = next((one["record"] for one in reversed(promotions) if one["at"] <= draw["at"]), None)
    lines = ledger.entries()
    drawn = {draw["queue_id"] for draw in audited}
    if any("use" not in line and line["queue_id"][0] == "a" and line["queue_id"] not in drawn for line in lines):
        raise DamagedError(f"{offers.name} has lost rows that were audited. Restore it from a backup.")
    return [*draws, *(line if "use" in line else _as_entry(line) for line in lines)]


def _as_entry(line: Json) -> Json:
    """The second release did not say why a queue's row was drawn. Its place in the queue then decides alone."""
    use = "audit" if line["queue_id"][0] == "a" else "certify" if line.get("after_the_scout") else "train"
    settles = line.get("label", "undone") != "undone" and not line.get("beside_others")
    kept = {name: value for name, value in line.items() if name not in _RENAMED}
    ends_training = bool(line.get("tested_in"))
    return kept | {"use": use, "ends_training": ends_training, "settles": settles, "is_repeat": "shown" not in line}


def lacks_repeats(queue: str) -> bool:
    """Says whether a queue is the second release's, which kept one row for each text and not for each request."""
    return not queue.endswith("-requests")


def with_repeats(
    parts: Sequence[Path], looks: Sequence["Ints"], requests: Callable[["Ints", int], Any]
) -> list[tuple[Any, int]] | None:
    """Returns each part of such a queue with all its requests, and the size of its pilot sample.

    A part was one look at the log, shuffled, less its repeats. So `requests(look, parts_before)`, which gives that
    shuffle, leaves each label where it stood. The result is None where the log has lost some of the requests.
    """
    import numpy as np
    import pyarrow.parquet as pq

    found = []
    for number, part in enumerate(parts):
        old = pq.read_table(part, partitioning=None)
        arrivals = old["arrival"].to_numpy()
        look = next((look for look in reversed(looks) if np.isin(arrivals, look).all()), None)
        table = None if look is None else old if len(look) == len(old) else requests(look, number)
        if table is None:
            return None
        certifies = np.isin(table["arrival"].to_numpy(), arrivals[old["place"].to_numpy() >= "0001"])
        found.append((table, int(certifies.argmax()) if number == 0 else 0))
    return found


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
        check_share=notes["stale"].get("check_share"),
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
