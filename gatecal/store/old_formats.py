"""What earlier releases stored, turned into today's values. No other module knows how those releases differ."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.base.arrays import Ints
from gatecal.base.digests import Json
from gatecal.errors import DamagedError
from gatecal.store.journal import Journal
from gatecal.store.records import GateRecords

_RENAMED = ("after_the_scout", "tested_in", "beside_others", "basis")


def offers_of(ledger: Journal) -> Journal:
    """Returns the journal in which the second and third releases kept their draws, apart from the labels."""
    return Journal(ledger.storage, f"{ledger.key.rpartition('/')[0]}/offers.jsonl")


def ledger_lines(ledger: Journal, records: GateRecords) -> list[Json]:
    """Returns a ledger's lines in today's form, after the draws that those releases kept."""
    offers = offers_of(ledger)
    draws = list(map(_as_entry, offers.entries()))
    if audited := [draw for draw in draws if draw["use"] == "audit"]:
        promotions = records.history()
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
    parts: Sequence[Path], looks: Sequence[Ints], requests: Callable[[Ints, int], Any]
) -> list[tuple[Any, int]] | None:
    """Returns each part of such a queue with all its requests, and the size of its pilot sample.

    A part was one look at the log, shuffled, less its repeats. So `requests(look, parts_before)`, which gives that
    shuffle, leaves each label where it stood. The result is None where the log has lost some of the requests.
    """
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
