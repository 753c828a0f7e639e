"""What is said about the labellers' slips."""

from gatecal.stats.slips import Slips
from gatecal.wording.numbers import counted, percent


def slips_found(slips: Slips | None) -> str:
    """It is empty until a label has been looked at again."""
    if not (slips and slips.looked_at):
        return ""
    looks = f"{slips.looked_at:,} of {slips.rows:,} labelled rows had a second look"
    if not slips.found:
        return f"{looks}, which found no slip."
    return f"{looks}, which found {counted(slips.found, 'slip')}: a rate of {slips.rate:.1%} or more."


def looks_due(count: int) -> str:
    if not count:
        return ""
    return f"The next labels also look again at {counted(count, 'row')}, which may let a cut pass sooner."


def slips_as_the_cause(slips: Slips | None, target: float) -> str | None:
    """Return why no cut is certified, if the slips are the cause."""
    if not (slips and slips.leave_no_room(target)):
        return None
    return (
        f"Slips are the cause: {slips.rate:.0%} or more of the labels are wrong, which leaves no room for a target of "
        f"{percent(target)}, even after a second look. Agree on what counts as right and correct the labels in an "
        "export, or loosen the target."
    )


def unconfirmed(count: int, gate: str) -> str:
    if not count:
        return ""
    return f'On {counted(count, "unlikely pair")}, one "yes" is not enough to merge. `gatecal label {gate}` asks again.'
