"""The entries of a ledger, and which label stands for each row. Nothing here reads a file.

A row is first drawn, which fixes its use, and then labelled. There is one rule for skips and conflicts: only a row
whose label stands as right is right. A skipped, disputed or unconfirmed row counts as wrong wherever it tests a gate.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any, Literal, NamedTuple

from gatecal.base.digests import Json
from gatecal.stats.slips import Slips

Use = Literal["train", "certify", "audit", "settle"]

RIGHT = "right"
WRONG = "wrong"
SKIPPED = "skipped"
UNDONE = "undone"
DISPUTED = "disputed"
UNCONFIRMED = "unconfirmed"

# A queue_id starts with one of these, so that a text's audit has a label of its own. A letter also keeps a spreadsheet
# from reading the id as a number.
QUEUE = "q"
AUDIT = "a"
OWN = "o"  # the user's own verdict on a table's pair

PASSAGE = "passage_"  # before the number of a candidate that is shown beside a question

_MOST_LOOKS = 2  # after the first


class Entry(NamedTuple):
    """A row was drawn; or, where the entry has a `label`, it was labelled."""

    queue_id: str
    use: Use
    shown: Json = {}  # The labeller saw these cells.
    queue: str | None = None  # The row was drawn in this epoch. In any later one, its label trains.
    ends_training: bool = False  # The epoch's score was fixed when the row was drawn.
    arrival: str | None = None  # The row was this request of the log.
    record: str | None = None  # This record served the request.
    batch: int | None = None  # The rows of an audit that were handed out together have the same number.
    is_repeat: bool = False  # The request has the text of another, and so is counted without being handed out.
    waits_for: str | None = None  # The request counts once this row has a label.
    label: str | None = None
    right_answer: str | None = None  # It is empty where no answer would be right.
    by: str = ""
    settles: bool = False  # The label replaces everyone's, and not only its author's.
    corrects: str | None = None
    sheet: str | None = None
    step: str | None = None  # The labelling page names each of its requests, which it may send twice.
    repeats: str | None = None  # This is another look at that row, under an id that does not give it away.
    is_unlikely: bool = False  # The score is against the row, so one "yes" is not enough.
    at: str = ""
    checksum: str | None = None

    @property
    def about(self) -> str:
        """Return the id under which the row was first handed out."""
        return self.repeats or self.queue_id


class Opinion(NamedTuple):
    label: str
    right_answer: str | None


class Audited(NamedTuple):
    """This accepted request was drawn for the audit, and has been judged."""

    is_wrong: bool
    drawn_at: str
    arrival: str | None
    record: str | None


@dataclass
class RowLabels:
    """It holds what people have said of one row."""

    first: Entry
    latest: Entry
    opinions: dict[str, Opinion] = field(default_factory=dict)  # by person
    overruled: dict[str, Opinion] = field(default_factory=dict)  # Undoing the latest label brings these back.
    ever_given: set[tuple[str, Opinion]] = field(default_factory=set)
    revision: int = 0  # It counts the row's label entries.
    position: int = 0  # The latest entry stands here in the ledger.
    number: int = 0  # So many labels had been given with the latest, also of its later looks.
    looks: list["RowLabels"] = field(default_factory=list)  # The row was asked for again, under these ids.
    is_unlikely: bool = False
    rulings: int = 0  # While a label that settles the row stands, no other look counts.

    @property
    def label(self) -> str | None:
        """This label stands. A skip gives way to anyone's judgement.

        Judgements that differ are a dispute, until a further look gives one of them a majority.
        """
        votes = [opinion.label for opinion in self._votes]
        if not votes:
            return SKIPPED if self.opinions else None
        if votes == [RIGHT] and self.is_unlikely and not self.rulings:
            return UNCONFIRMED
        return self._agreed(votes) or DISPUTED

    @property
    def given_looks(self) -> list["RowLabels"]:
        return [look for look in self.looks if look.opinions and self.opinions and not self.rulings]

    @property
    def people(self) -> set[str]:
        return {person for person, _ in self.labels}

    @property
    def slips(self) -> int:
        """Return how many of its judgements a further look has overruled."""
        label = self.label
        if not self.given_looks or label not in (RIGHT, WRONG):
            return 0
        answer = self.right_answer
        return sum(
            vote.label != label or (answer is not None and vote.right_answer not in (None, answer))
            for vote in self._votes
        )

    def wants_a_look(self, surprises: bool) -> bool:
        """A row that a further look has skipped is not asked for again."""
        looks = self.given_looks
        if self.rulings or len(looks) >= _MOST_LOOKS or any(look.label == SKIPPED for look in looks):
            return False
        votes = self._votes
        answers_differ = self.right_answer is None and any(vote.right_answer for vote in votes) and bool(looks)
        return self.label in (DISPUTED, UNCONFIRMED) or answers_differ or (surprises and len(votes) == 1)

    @property
    def labels(self) -> list[tuple[str, str]]:
        """It pairs each person's name with their label."""
        return [(person, one.label) for row in (self, *self.given_looks) for person, one in row.opinions.items()]

    @property
    def right_answer(self) -> str | None:
        """This answer should be served, if those who gave the label that stands agree on it."""
        label = self.label
        return self._agreed(
            [vote.right_answer for vote in self._votes if vote.label == label and vote.right_answer is not None]
        )

    @property
    def _votes(self) -> list[Opinion]:
        return [one for row in (self, *self.given_looks) for one in row.opinions.values() if one.label != SKIPPED]

    def _agreed(self, votes: list[str]) -> str | None:
        if len(set(votes)) <= 1:
            return next(iter(votes), None)
        ((most, times),) = Counter(votes).most_common(1)
        return most if self.given_looks and 2 * times > len(votes) else None

    def add(self, entry: Entry) -> None:
        overruled = self.opinions if entry.settles else {}
        if entry.label == UNDONE:
            self.ever_given.discard((entry.by, self.opinions.pop(entry.by, None)))
            self.opinions |= self.overruled if self.latest.by == entry.by else {}
            self.rulings -= self.latest.settles and self.latest.by == entry.by
        else:
            self.rulings += entry.settles
            opinion = Opinion(str(entry.label), entry.right_answer)
            self.opinions = ({} if entry.settles else self.opinions) | {entry.by: opinion}
            self.ever_given.add((entry.by, opinion))
        self.overruled = overruled
        self.latest = entry
        self.revision += 1


class Labels:
    """A ledger's entries add up to this. Each mapping is keyed by queue_id."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.draws: dict[str, Entry] = {}  # Each row was last handed out so.
        self.shown: dict[str, list[Json]] = {}  # Each row has been shown in these ways.
        self.rows: dict[str, RowLabels] = {}
        self.requests: dict[tuple[str | None, str], Entry] = {}  # The audit drew these, keyed by arrival and queue_id.
        self.count = 0  # of the entries that have a label
        for entry in entries:
            self.add(entry)

    @property
    def position(self) -> int:
        return len(self.entries)

    @property
    def given(self) -> list[Entry]:
        """These are the entries that have a label."""
        return [entry for entry in self.entries if entry.label]

    @property
    def disputed(self) -> list[str]:
        return [name for name, row in self.standing().items() if row.label == DISPUTED]

    @property
    def unconfirmed(self) -> list[str]:
        return [name for name, row in self.standing().items() if row.label == UNCONFIRMED]

    @property
    def slips(self) -> Slips:
        """An audit's labels have no part in this, and nor have the user's own verdicts."""
        rows = [row for row in self.standing().values() if row.first.use in ("train", "certify")]
        looked_at = [row for row in rows if row.given_looks]
        return Slips(len(rows), len(looked_at), sum(row.slips for row in looked_at))

    def add(self, entry: Entry) -> None:
        name = entry.queue_id
        if not entry.is_repeat:
            self.shown.setdefault(name, []).append(entry.shown)
        if entry.label:
            self._add_label(entry)
        elif not entry.is_repeat:
            self.draws[name] = entry
        if name in self.rows:
            self.rows[name].is_unlikely = entry.is_unlikely
        if entry.use == "audit" and not (entry.label or entry.repeats):
            self.requests.pop((entry.arrival, name), None)  # A request counts once, at its last draw.
            self.requests[entry.arrival, name] = entry
        self.entries.append(entry)

    def _add_label(self, entry: Entry) -> None:
        is_new = entry.queue_id not in self.rows
        row = self.rows.setdefault(entry.queue_id, RowLabels(entry, entry))
        row.add(entry)
        row.position = self.position
        self.count += 1
        original = self.rows[entry.about]
        original.number = self.count
        if entry.repeats:
            original.looks += [row] * is_new
            original.revision += 1

    def draw(self, offers: Iterable[Entry]) -> None:
        """Note that these rows are handed out, unless one was last handed out just so."""
        for offer in offers:
            last = self.draws.get(offer.queue_id)
            if last is None or last._replace(at="", checksum=None) != offer:
                self.add(offer)

    def give(self, queue_id: str, label: str, by: str, settles: bool = False, **details: Any) -> None:
        """Label a row that has been drawn. Its use is that of its draw, and nobody who labels can choose another."""
        row = self.rows.get(queue_id)
        drawn = row.first if row else self.draws[queue_id]
        own = row.opinions.get(by) if row else None
        corrects = self.of(queue_id) if settles else own.label if own else None
        entry = Entry(queue_id, drawn.use, self.shown[queue_id][-1], drawn.queue, drawn.ends_training)
        entry = entry._replace(repeats=drawn.repeats, is_unlikely=(row or drawn).is_unlikely)
        self.add(entry._replace(label=label, by=by, settles=settles, corrects=corrects, **details))

    def of(self, queue_id: str) -> str | None:
        """Return the label that stands for a row."""
        return self.rows[queue_id].label if queue_id in self.rows else None

    def of_audited(self, queue_id: str) -> str | None:
        """Return an audited row's own label, or else the one that the queue has for the same text and answer."""
        return self.of(queue_id) or self.of(QUEUE + queue_id[1:])

    def standing(self) -> dict[str, RowLabels]:
        """Return the rows that have a label. Further looks are part of their row."""
        return {name: row for name, row in self.rows.items() if row.opinions and not row.first.repeats}

    def audited(self) -> list[Audited]:
        """Return the audited requests in the order of their draw, whichever record served them.

        A request whose text has a label counts once the row that it `waits_for` has one. Otherwise a sheet that nobody
        fills in would leave an audit of the common texts alone.
        """
        return [
            Audited(label != RIGHT, draw.at, draw.arrival, draw.record)
            for draw in self.requests.values()
            if (label := self.of_audited(draw.queue_id)) and (not draw.waits_for or self.of_audited(draw.waits_for))
        ]


def row_id_of(queue_id: str) -> str:
    return queue_id[1:].partition("-")[0]


def passages_of(shown: Json) -> list[str]:
    """Return the candidates of a question, where the label says which of them answers it."""
    names = takewhile(shown.__contains__, (f"{PASSAGE}{number}" for number in count(1)))
    return [shown[name] for name in names] if set(shown) - {"text"} == set(filter(_is_passage, shown)) else []


def _is_passage(name: str) -> bool:
    return name.startswith(PASSAGE)
