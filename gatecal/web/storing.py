"""What the page writes: labels and leases. None of it scores a row, so any thread may do it at once."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal

from gatecal.errors import InputError
from gatecal.labels.dispatcher import Dispatcher
from gatecal.labels.entries import DISPUTED, SKIPPED, UNDONE, Labels
from gatecal.labels.leases import Leases
from gatecal.labels.people import may_settle
from gatecal.web.sitting import LEASE_SECONDS, Sitting

# Only a `stored` label is in the ledger. The others are a skip that leaves the row to others, a party's insisting on
# their own label, and a ruling on a dispute that has ended meanwhile.
Outcome = Literal["stored", "passed", "insisted", "too late"]


def store(
    dispatcher: Dispatcher, sitting: Sitting, queue_id: str, label: str, answer: str | None, step: str
) -> Outcome:
    """A `step` that is sent again, after a reload or a lost answer, is stored once."""
    with dispatcher.writing() as labels:
        if queue_id not in labels.shown:
            raise InputError("This gate has handed out no such row.")
        if any(entry.step == step for entry in labels.entries):
            return "stored"
        if label != UNDONE or answer is not None:
            label, answer = dispatcher.opinion(label, answer, labels.shown[queue_id][-1])
        outcome = _outcome(labels, sitting, queue_id, label)
        if outcome == "stored":
            settles = sitting.task == "disagreements" and label != UNDONE
            labels.give(queue_id, label, sitting.by, settles, right_answer=answer, step=step)
    if outcome != "stored":
        release(dispatcher, sitting, [queue_id])
    elif label == UNDONE:
        lease(dispatcher, sitting, [queue_id], 1)
    return outcome


def _outcome(labels: Labels, sitting: Sitting, queue_id: str, label: str) -> Outcome:
    row = labels.rows.get(queue_id)
    if label == SKIPPED and sitting.task in ("review", "disagreements"):
        return "passed"
    if label == UNDONE:
        is_own = row is not None and sitting.by in row.opinions
        is_the_ruling = row is not None and row.latest.settles and row.latest.by == sitting.by
        return "stored" if (is_the_ruling if sitting.task == "disagreements" else is_own) else "too late"
    if sitting.task != "disagreements":
        return "stored"
    if row is None or row.label != DISPUTED:
        return "too late"
    return "stored" if may_settle(row, sitting.by, label) else "insisted"


def lease(dispatcher: Dispatcher, sitting: Sitting, names: Iterable[str], count: int) -> list[str]:
    """Return the first of these rows that nobody else has. They are this tab's for a while."""
    with dispatcher.population.claim():
        leases = Leases(dispatcher.labelling, sitting.tab)
        free = list(islice((name for name in names if leases.is_free(name, sitting.by)), count))
        leases.grant(free, sitting.by, LEASE_SECONDS)
    return free


def renew(dispatcher: Dispatcher, sitting: Sitting, names: Sequence[str]) -> list[str]:
    """Return the rows that this tab has lost. Someone else may have been given those, or have labelled them."""
    with dispatcher.population.claim():
        leases = Leases(dispatcher.labelling, sitting.tab)
        held = [name for name in names if leases.is_held_by(name, sitting.by)]
        leases.grant(held, sitting.by, LEASE_SECONDS)
    return [name for name in names if name not in held]


def release(dispatcher: Dispatcher, sitting: Sitting, names: Sequence[str]) -> None:
    dispatcher.release(names, sitting.by, LEASE_SECONDS, sitting.tab)
