"""What a page calls its gate."""

from gatecal.record.schema import Record

_JOBS = {
    "pair": "decides whether two texts mean the same",
    "pool": "decides whether the nearest item of a pool answers a request",
    "scores": "decides on scores that you give it",
    "context": "decides which retrieved passages to keep",
    "table": "merges the rows that are the same thing",
}


def what_it_is(record: Record) -> str:
    job = "matches its rows to those of another table" if record.table and record.table.is_linked else None
    clauses = [job or _JOBS.get(record.kind), "learns from its fallback" if record.learning else None]
    does = ", and ".join(filter(None, clauses))
    return f"This {record.kind} gate {does}." if does else f"This is a {record.kind} gate."


def what_was_made(record: Record) -> str:
    """Return a title for a record that has neither a project nor a file to be named after."""
    if table := record.table:
        return f"{'Matches for' if table.is_linked else 'Duplicates among'} {table.rows:,} rows"
    return f"A {record.kind} gate"
