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
        return "No cut is certified, so only the rows that a label vouches for are merged."
    target = record.settings.target
    merged = "matched" if table.is_linked else "merged"
    survivor = "match" if table.is_linked else "survivor"
    return (
        f"At most {percent(not_none(target.error))} of the {merged} rows are not the same thing as their {survivor}. "
        f"That holds at {percent(target.confidence)} confidence whenever the labelling stops, for this table of "
        f"{table.rows:,} rows."
    )


def facts(record: Record) -> dict[str, str]:
    table = not_none(record.table)
    queue = not_none(record.queue)
    tested = f"; {record.error_rate:.1%} of the {queue.read:,} tested ones were wrong" * bool(queue.read)
    merged = f"{table.merged:,} of {table.rows:,} rows"
    shares = list(not_none(record.learned).shares.items())
    strongest = sorted(shares, key=lambda item: -item[1])[:_FIELDS_NAMED]
    left = f"an estimated {table.remaining:,.0f} duplicates or more; {table.to_review:,} to review"
    found = {
        "matched": f"{merged}{tested}" * table.is_linked,
        "merged": f"{merged}, into {table.survivors:,} survivors{tested}" * (not table.is_linked),
        "left": left * bool(shares),
        "labelled": f"{queue.labelled:,} pairs. {queue_wording.next_step(record) * bool(queue.next_needs)}".strip(),
        "fields": ", ".join(f"{name} {share:.0%}" for name, share in strongest) or ", ".join(table.fields),
    }
    return {heading: text for heading, text in found.items() if text}


def rules(record: Record) -> dict[str, str]:
    accept, _ = sides_of(record, record.operating_point)
    return {
        "accept": "where a label says so" if "never" in accept else f"learned score {accept}, or a label says so",
        "reject": "a row that stays as it is",
        "escalate": "a doubtful row, until it has a label",
    }


def why_provisional(record: Record) -> str:
    if not_none(record.queue).next_needs == 0:
        return "No row is likely to have a duplicate, so there is nothing to certify."
    return queue_wording.why_provisional(record)
