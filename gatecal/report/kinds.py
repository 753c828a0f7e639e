"""The parts of a record's page that depend on its kind of gate."""

from collections.abc import Callable
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.record.schema import Record
from gatecal.report import context, merged_table
from gatecal.report.cuts import for_reading
from gatecal.report.rendering import Table
from gatecal.store.artifacts import Store
from gatecal.wording.figures import weakest_negatives
from gatecal.wording.tables import answer_table, negative_table, signal_table, slice_table


def _breakdowns(record: Record) -> dict[str, Table]:
    record = for_reading(record)
    spread = record.threshold_spread
    return {
        "What the learned score reads": Table(
            *signal_table(record),
            "How far each signal moves the score, on average. Signals that say the same thing split their share. "
            "Those under 0.5% are left out.",
        ),
        "Each answer's cuts": Table(*answer_table(record)),
        "Slices": Table(
            *slice_table(record),
            "The global rates are what one pair of cuts for all rows does in each slice."
            + ("" if spread is None else f" The slices' equal-error thresholds spread over {spread:.3f}."),
        ),
        "Types of negative": Table(*negative_table(record), weakest_negatives(record) or ""),
    }


def _of_a_table(record: Record) -> dict[str, Table]:
    _, shares = signal_table(record)
    note = "How far each moves the score, among the pairs that taught it."
    return {"Which fields carry the score": Table(["field", "share"], shares, note)}


class KindPage(NamedTuple):
    tables: Callable[[Record], dict[str, Table]] = _breakdowns
    comparisons: Callable[[Store, Record], list[merged_table.Section]] = lambda _store, _record: []
    lists_wrong_rows: bool = True
    in_log_odds: bool = False  # This suits probabilities that crowd near 1.
    # A page of its own: its template, and from the user's threshold to its sections and that threshold's grade.
    own: tuple[str, Callable[[Store, Record, float | None], tuple[Json, Json | None]]] | None = None


_PAGES = {
    "table": KindPage(_of_a_table, merged_table.sections, lists_wrong_rows=False, in_log_odds=True),
    "context": KindPage(own=("context.html", context.sections)),
}


def page_of(record: Record) -> KindPage:
    return _PAGES.get(record.kind, KindPage())
