"""A gate's promotions."""

from collections.abc import Mapping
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
    """Return the latest promotions that can be read, oldest first."""
    found = []
    for entry in records.read().history[-_MOST_PROMOTIONS:]:
        with suppress(DamagedError):
            found.append(Promotion(entry, for_reading(records.load(entry["record"]))))
    return found


def when(entry: Json) -> str:
    return str(entry["at"][:16]).replace("T", " ")


def reason(entry: Json) -> str:
    if entry.get("details"):
        return "; ".join(map(": ".join, zip(entry["reasons"], entry["details"], strict=True)))
    otherwise = "a run, on inputs that had changed a little" if entry["previous"] else "the first record"
    return ", ".join(entry["reasons"]) or (entry["previous"] and _CAUSES.get(entry["trigger"])) or otherwise


def _cuts(record: Record) -> list[str]:
    point = record.operating_point
    if record.learning:
        return ["-", "-"]
    if record.served_slices:
        return ["by slice", "by slice"]
    return ["-" if record.context else record.printed(point.t_low), record.printed(point.t_high)]


def _shares(record: Record) -> list[str]:
    """A context gate neither accepts nor escalates: it keeps passages."""
    if record.context:
        return ["-", "-", f"{record.context.mean_kept:.2f}"]
    return [share(record.in_traffic.accepted), share(record.in_traffic.escalated), "-"]


def history_table(records: GateRecords, shown: list[Promotion], this: Record, audited: Mapping[str, str]) -> Table:
    """`audited` says what audits have found of the requests that each record served."""
    rows = [
        [
            when(entry),
            record.id[:8] + " (this)" * (record.id == this.id),
            *_cuts(record),
            *(share(record.observed(rate)) for rate in ("far", "frr")),
            *_shares(record),
            audited.get(record.id, "-"),
            f"{record.pool_size:,}" if record.pool_size else "-",
            reason(entry),
        ]
        for entry, record in reversed(shown)
    ]
    total = len(records.read().history)
    figures = ["FAR", "FRR", "accepted", "escalated", "passages kept", "audited", "pool size"]
    note = "The figures are those of each record when it was made."
    return Table(
        ["promoted (UTC)", "record", "t_low", "t_high", *figures, "reason"],
        rows,
        note + f" {len(rows):,} of {total:,} promotions are shown. `gatecal history` lists all." * (len(rows) < total),
    ).without_empty_columns()
