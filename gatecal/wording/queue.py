"""What is said about a record that a sequential test certified."""

from gatecal.kinds.registry import KINDS
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.stats.slips import Slips
from gatecal.wording.figures import choices, score_used
from gatecal.wording.fixed_sample import guards_needed, with_turnover
from gatecal.wording.numbers import counted, percent
from gatecal.wording.slips import slips_as_the_cause, slips_found


def promise(record: Record, fault: str = "are wrong") -> str:
    """`fault` says what is the matter with an error."""
    if record.verdict != "certified":
        return "No cut is certified yet, so every row is escalated."
    target = record.settings.target
    size = f", at a pool size of {record.pool_size:,}" if record.pool_size else ""
    rows = "distinct rows" if KINDS[record.kind].texts and record.settings.repeats == "drop" else "requests"
    rejected = "no row is rejected"
    if record.operating_point.frr_bound:
        rejected = f"at most {percent(target.frr)} of the rows that it would be right to accept are rejected"
    holds = "Each holds" if record.operating_point.frr_bound else "That holds"
    slices = " So it does within each slice that has cuts of its own." * bool(record.served_slices)
    return (
        f"At most {percent(target.error or 0)} of accepted rows {fault}, and {rejected}. {holds} at "
        f"{percent(target.confidence)} confidence whenever the labelling stops, for {rows} drawn like those of "
        f"the log{size}.{slices} {' '.join(filter(None, [with_turnover(record), guards_needed(record)]))}"
    ).strip()


def facts(record: Record, fault: str = "are wrong") -> dict[str, str]:
    queue = not_none(record.queue)
    tested = f"; {record.error_rate:.1%} of the {queue.read:,} tested ones {fault}" * bool(queue.read)
    in_pool = f", and {record.excluded.in_pool:,} left out for being in the pool" * bool(record.excluded.in_pool)
    rejected = 1 - record.escalated - record.coverage
    found = {
        "accepted": f"{record.coverage:.1%} of the log{tested}",
        "rejected": f"{rejected:.1%} of the log" if record.operating_point.frr_bound else None,
        "labelled": f"{queue.labelled:,} of the log's {queue.rows:,} rows{in_pool}. {next_step(record)}",
        "slips": slips(record),
        "score": score_used(record) or "your own",
        **choices(record),
    }
    return {heading: text for heading, text in found.items() if text}


def slips(record: Record) -> str:
    return slips_found(_slips_of(record))


def why_provisional(record: Record) -> str:
    remedy = _blame_on_slips(record) or f"{next_step(record)} Give them with `gatecal label`."
    return f"No cut is certified yet. {remedy}"


def next_step(record: Record) -> str:
    queue = not_none(record.queue)
    again = f" {queue.outdated:,} labelled rows would now get another answer." * bool(queue.outdated)
    if cause := _blame_on_slips(record):
        return cause
    if queue.next_needs is None:
        return f"No further cut is likely. `gatecal status {record.gate}` says what would change that.{again}"
    if not queue.next_needs:
        return "Every cut has passed."
    goal = "A first cut" if queue.next_coverage is None else f"Accepting {queue.next_coverage:.1%} of the rows"
    return f"{goal} is likely to take about {counted(queue.next_needs, 'more label')}.{again}"


def _slips_of(record: Record) -> Slips:
    queue = not_none(record.queue)
    return Slips(queue.labelled, queue.second_looks or 0, queue.slips or 0)


def _blame_on_slips(record: Record) -> str | None:
    return None if record.coverage else slips_as_the_cause(_slips_of(record), record.settings.target.rates["error"])
