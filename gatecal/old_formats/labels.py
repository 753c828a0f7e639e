"""The label files and review sheets of earlier releases."""

from collections.abc import Callable

from gatecal.base.digests import Json
from gatecal.errors import DamagedError
from gatecal.store.journal import Journal

# The first release offered its closest candidates first, and the second paired each text with one other.
SHEET_ORIGINS = {"near neighbours in the corpus": "closest", "a pair of nearest neighbours": "mined"}
_RENAMED = ("after_the_scout", "tested_in", "beside_others", "basis")


def offers_of(ledger: Journal) -> Journal:
    """Return the journal in which the second and third releases kept their draws, apart from the labels."""
    return Journal(ledger.storage, f"{ledger.key.rpartition('/')[0]}/offers.jsonl")


def ledger_lines(ledger: Journal, history: Callable[[], list[Json]]) -> list[Json]:
    """Return a ledger's lines in today's form, after the draws that those releases kept."""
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
    """Return whether a queue is the second release's, which kept one row for each text and not for each request."""
    return not queue.endswith("-requests")


def lacks_details(judgements_manifest: Json) -> bool:
    """Return whether the judgements only say which rows are right, as they did before labels could train."""
    return len(judgements_manifest["files"]) == 1
