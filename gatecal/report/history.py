"""A gate's promotions, and where one record stands among them."""

from contextlib import suppress
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import DamagedError
from gatecal.record.schema import Record
from gatecal.report.cuts import for_reading
from gatecal.report.rendering import Table
from gatecal.store.records import GateRecords
from gatecal.wording.numbers import share

_MOST_PROMOTIONS = 100
_CAUSES = {
    "promote": "promoted by hand",
    "schedule": "the schedule, on inputs that had changed a little",
}


class Promotion(NamedTuple):
    entry: Json
    record: Record


def promotions(records: GateRecords) -> list[Promotion]:
    """Return the latest promotions, oldest first."""
    found = []
    for entry in records.history()[-_MOST_PROMOTIONS:]:
        with suppress(DamagedError):
            found.append(Promotion(entry, for_reading(records.load(entry["record"]))))
    return found


def notice(records: GateRecords, record: Record) -> tuple[str, str] | None:
    """Return a word and a sentence for a record that is not the one being served."""
    history = records.history()
    own = [number for number, entry in enumerate(history) if entry["record"] == record.id]
    served = f"The gate serves record {history[-1]['record']}." if history else "The gate has no current record."
    if not own:
        return "never promoted", f"This record was never promoted, so its cuts are not served. {served}"
    if own[-1] < len(history) - 1:
        until = when(history[own[-1] + 1])
        return "superseded", f"This record was superseded on {until} UTC, so its cuts are no longer served. {served}"
    return None


def when(entry: Json) -> str:
    return str(entry["at"][:16]).replace("T", " ")


def reason(entry: Json) -> str:
    if entry.get("details"):
        return "; ".join(map(": ".join, zip(entry["reasons"], entry["details"], strict=True)))
    otherwise = "a run, on inputs that had changed a little" if entry["previous"] else "the first record"
    return ", ".join(entry["reasons"]) or (entry["previous"] and _CAUSES.get(entry["trigger"])) or otherwise


def history_table(records: GateRecords, shown: list[Promotion], this: Record) -> Table:
    rows = [
        [
            when(entry),
            record.id[:8] + " (this)" * (record.id == this.id),
            *(
                "-" if record.learning else "by slice" if record.served_slices else record.printed(cut)
                for cut in (record.operating_point.t_low, record.operating_point.t_high)
            ),
            *(share(record.observed(rate)) for rate in ("far", "frr")),
            share(record.in_traffic.accepted),
            share(record.in_traffic.escalated),
            f"{record.pool_size:,}" if record.pool_size else "-",
            reason(entry),
        ]
        for entry, record in reversed(shown)
    ]
    total = len(records.history())
    return Table(
        ["promoted (UTC)", "record", "t_low", "t_high", "FAR", "FRR", "accepted", "escalated", "pool size", "reason"],
        rows,
        f"{len(rows):,} of {total:,} promotions are shown. `gatecal history` lists all." * (len(rows) < total),
    ).without_empty_columns()
