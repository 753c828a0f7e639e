"""The feedback that earlier releases have logged and stored, as today's pieces. It trains, and costs no budget."""

import json
from collections.abc import Iterator
from contextlib import suppress

from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.base.texts import as_text, clean
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import RIGHT, row_id_of
from gatecal.labels.queues import Labelling
from gatecal.learning.lines import label_of, piece_of
from gatecal.record.policy import ESCALATE
from gatecal.record.settings import Settings
from gatecal.store.objects import Objects

_MOST_BYTES = 256 * 2**20  # of each folder's newest files


def earlier_feedback(labelling: Labelling, log: str, gate: str, records: set[str], settings: Settings) -> list[Json]:
    """Return it oldest first. The ledger has what the log may have lost, and the log what no run has taken in."""
    found = {name: _piece(row, said, settings) for name, row, said in _in_the_ledger(labelling, settings)}
    checks = list(_lines(f"{log}/_checks"))
    others = list(_lines(f"{log}/_feedback"))
    requests = {line["request"]: line for line in checks if line.get("gate") == gate}
    if wanted := {line["request"] for line in others}:
        requests |= {
            one["request"]: one for one in _lines(log) if one["request"] in wanted and one["record"] in records
        }
    for said in sorted((line for line in checks + others if "record" not in line), key=lambda line: line["time"]):
        if (name := said["request"][1:]) not in found and (row := requests.get(said["request"])):
            found[name] = _piece(row, said, settings)
    return [piece for piece in found.values() if None not in piece.get("texts", ())]


def _in_the_ledger(labelling: Labelling, settings: Settings) -> Iterator[tuple[str, Json, Json]]:
    entries = [entry for entry in labelling.ledger.read().given if entry.by == "fallback"]
    scores = _scores(labelling) if entries and not KINDS[settings.kind].texts else {}
    for entry in entries:
        name = row_id_of(entry.queue_id)
        row = entry.shown | {"answer": entry.shown.get("served_answer"), "request": "c"} | scores.get(name, {})
        yield (
            name,
            row,
            {"right": entry.label == RIGHT} if entry.right_answer is None else {"answer": entry.right_answer},
        )


def _scores(labelling: Labelling) -> dict[str, Json]:
    import pyarrow.parquet as pq

    rows = (row for part in labelling.parts() for row in pq.read_table(part).to_pylist())
    return {row["row_id"]: {name.removeprefix(SIGNAL): cell for name, cell in row.items()} for row in rows}


def _piece(row: Json, said: Json, settings: Settings) -> Json:
    """A request that was drawn stands for itself. Any other had its feedback where it suited the caller."""
    request = {"action": ESCALATE, "weight": float(row["request"].startswith("c")), "kind": settings.kind}
    request["space"] = settings.declared_space
    if roles := KINDS[settings.kind].texts:
        request["texts"] = [None if row.get(role) is None else clean(as_text(row[role])) for role in roles]
    else:
        numbers = [row.get(name) for name in settings.signals or ["score"]]
        request |= {"numbers": [one if one == one else None for one in numbers], "names": settings.signals}
    answer = as_text(row.get("answer"))
    item = as_text(row.get("nearest") or row.get("nearest_id"))
    if KINDS[settings.kind].searches_pool and (answer or item):
        request["proposed"] = label_of(answer, item)
    return piece_of(request, said)


def _lines(folder: str) -> Iterator[Json]:
    objects = Objects(folder)
    listed = {key: entry for key, entry in objects.under("").items() if key.endswith(".jsonl") and "/" not in key}
    size = 0
    for key in sorted(listed, reverse=True):
        for text in (objects.get(key) or b"").splitlines() if size < _MOST_BYTES else ():
            with suppress(ValueError):  # A kill has torn it.
                if isinstance(line := json.loads(text), dict) and line.get("request") and "time" in line:
                    yield line
        size += listed[key].size
