"""What is said about a table's record."""

from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.wording import queue as queue_wording
from gatecal.wording.numbers import percent
from gatecal.wording.rules import sides_of

_FIELDS_NAMED = 5


def promise(record: Record) -> str:
    table = not_none(record.table)
    if record.verdict != "certified":
        copies = "exact copies and " * bool(table.copies)
        return f"No cut is certified, so only {copies}the rows that a label vouches for are merged."
    target = record.settings.target
    merged = "matched" if table.is_linked else "merged"
    survivor = "match" if table.is_linked else "survivor"
    copies = f" The {table.copies:,} exact copies of their {survivor} are not tested, and are not counted in that."
    return (
        f"At most {percent(not_none(target.error))} of the {merged} rows are not the same thing as their {survivor}. "
        f"That holds at {percent(target.confidence)} confidence whenever the labelling stops, for this table of "
        f"{table.rows:,} rows.{copies * bool(table.copies)}"
    )


def remainder(record: Record) -> str:
    """Say how many duplicates remain, and what speaks for that. It is empty until the score is trained."""
    table = not_none(record.table)
    if not not_none(record.learned).shares:
        return ""
    things = "matches" if table.is_linked else "duplicates"
    if not table.remaining_range:
        return f"{table.remaining:,.0f} {things} or more, by the score alone: no label speaks for that"
    low, high = table.remaining_range
    sample = f"by {table.remaining_labels:,} labels on random pairs below the cut"
    basis = sample if table.remaining_labels else "with no label yet on a random pair below the cut"
    return (
        f"about {table.remaining:,.0f} {things} (likely {low:,.0f} to {high:,.0f}), {basis}. "
        f"No label speaks for {things} that look nothing alike, so the range allows for only a few"
    )


def contested(record: Record) -> str:
    count = not_none(record.table).contested
    return (
        f"{count:,} rows are escalated since their likely match has gone to another row. If this table has duplicates "
        "of its own, set one_to_one = false."
    ) * bool(count)


def notes(record: Record) -> list[str]:
    """Return what `status` says of the table."""
    left = remainder(record)
    return list(filter(None, [left and f"Still to find: {left}.", contested(record)]))


def facts(record: Record) -> dict[str, str]:
    table = not_none(record.table)
    queue = not_none(record.queue)
    tested = f"; {record.error_rate:.1%} of the {queue.read:,} tested ones were wrong" * bool(queue.read)
    merged = f"{table.merged:,} of {table.rows:,} rows"
    shares = list(not_none(record.learned).shares.items())
    strongest = sorted(shares, key=lambda item: -item[1])[:_FIELDS_NAMED]
    left = remainder(record)
    has_a_step = bool(queue.next_needs) or (queue.next_needs is None and record.verdict != "certified")
    found = {
        "matched": f"{merged}{tested}" * table.is_linked,
        "merged": f"{merged}, into {table.survivors:,} survivors{tested}" * (not table.is_linked),
        "copies": f"{table.copies:,} of those are exact copies, which need no label" * bool(table.copies),
        "left": left and f"{table.to_review:,} to review, and {left}",
        "one_to_one": contested(record),
        "labelled": f"{queue.labelled:,} pairs. {queue_wording.next_step(record) * has_a_step}".strip(),
        "slips": queue_wording.slips(record),
        "fields": ", ".join(f"{name} {share:.0%}" for name, share in strongest) or ", ".join(table.fields),
    }
    return {heading: text for heading, text in found.items() if text}


def rules(record: Record) -> dict[str, str]:
    accept, _ = sides_of(record, record.operating_point)
    return {
        "accept": f"learned score {accept}, " * ("never" not in accept) + "an exact copy, or where a label says so",
        "reject": "a row that stays as it is",
        "escalate": "a doubtful row, until it has a label",
    }


def why_provisional(record: Record) -> str:
    if not_none(record.queue).next_needs == 0:
        return "No row is likely to have a duplicate, so there is nothing to certify."
    return queue_wording.why_provisional(record)
