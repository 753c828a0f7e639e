"""Who labels on the page. A person's labels replace their own earlier ones, and never outvote another's."""

from itertools import count

from gatecal.base.digests import digest, render, seal, unseal
from gatecal.labels.entries import DISPUTED, SKIPPED, Labels, RowLabels
from gatecal.labels.leases import Leases
from gatecal.labels.queues import Labelling
from gatecal.labels.second_look import Look


def person_called(labelling: Labelling, name: str, browser: str, is_the_same: bool | None) -> str | None:
    """Return the name under which someone's labels are stored. The caller holds the claim of the labelling.

    A name that is in use from elsewhere gives None, until they say whether they are the same person.
    """
    key = f"{labelling.folder}/people.json"
    known: dict[str, str] = (unseal(labelling.storage.read(key) or b"") or {"people": {}})["people"]
    own = digest(browser, name.casefold())
    if own in known:
        return known[own]
    people = [*known.values(), *Leases(labelling).people, *(entry.by for entry in labelling.ledger.read().given)]
    in_use = {person.casefold(): person for person in people}
    if name.casefold() not in in_use:
        person = name
    elif is_the_same is None:
        return None
    elif is_the_same:
        person = in_use[name.casefold()]
    else:
        person = next(one for one in (f"{name} ({number})" for number in count(2)) if one.casefold() not in in_use)
    labelling.storage.make_private(labelling.folder)
    labelling.storage.replace(key, render(seal({"people": known | {own: person}})))
    return person


def is_a_party(row: RowLabels, person: str) -> bool:
    """Return whether this person and someone else have judged a row that is in dispute."""
    judges = {author for author, label in row.labels if label != SKIPPED}
    return row.label == DISPUTED and person in judges and len(judges) > 1


def may_settle(row: RowLabels, person: str, label: str) -> bool:
    """A party settles a dispute only by coming round to another's label."""
    own = {given for author, given in row.labels if author == person} - {SKIPPED}
    others = {given for author, given in row.labels if author != person}
    return not is_a_party(row, person) or (label in others and own != {label})


def impartial(looks: list[Look], labels: Labels, person: str) -> list[Look]:
    """Return the looks that would not give a party the deciding vote. The page has Disagreements for the others."""
    return [look for look in looks if not is_a_party(labels.rows[look.offer.about], person)]
