"""What a journal of labels adds up to. Nothing in it is ever taken back but by a later entry."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from gatecal.base.digests import Json

RIGHT = "right"
WRONG = "wrong"
SKIPPED = "skipped"
UNDONE = "undone"
DISPUTED = "disputed"


@dataclass
class RowLabels:
    """One row's labels. An entry with `beside_others` replaces only its author's, and any other replaces them all."""

    first: Json
    latest: Json
    opinions: dict[str, str] = field(default_factory=dict)
    ever_given: set[tuple[str, str, str | None]] = field(default_factory=set)  # by whom, which, and what answer
    revision: int = 0  # how many entries it has
    position: int = 0  # of its latest entry in the journal
    answers: dict[str, str | None] = field(default_factory=dict)  # the right one, as each person has named it

    @property
    def label(self) -> str | None:
        """A skip gives way to anyone's judgement."""
        judged = set(self.opinions.values()) - {SKIPPED}
        if len(judged) > 1:
            return DISPUTED
        return judged.pop() if judged else SKIPPED if self.opinions else None

    @property
    def right_answer(self) -> str | None:
        """None unless those who have named one agree, and nobody disputes the label."""
        named = {answer for person in self.opinions if (answer := self.answers.get(person)) is not None}
        return named.pop() if len(named) == 1 and self.label != DISPUTED else None

    def add(self, entry: Json) -> None:
        person = entry["by"]
        if entry["label"] == UNDONE:
            self.ever_given.discard((person, self.opinions.pop(person, UNDONE), self.answers.get(person)))
        if not entry.get("beside_others"):
            self.opinions.clear()
        if entry["label"] != UNDONE:
            self.opinions[person] = entry["label"]
            self.answers[person] = entry.get("right_answer")
            self.ever_given.add((person, entry["label"], entry.get("right_answer")))
        self.latest = entry
        self.revision += 1


class Labels:
    """Every row that has an entry, by its queue_id."""

    def __init__(self, entries: Iterable[Json]) -> None:
        self.rows: dict[str, RowLabels] = {}
        self._positions = count()
        for entry in entries:
            self.add(entry)

    def add(self, entry: Json) -> None:
        row = self.rows.setdefault(entry["queue_id"], RowLabels(entry, entry))
        row.add(entry)
        row.position = next(self._positions)

    def of(self, queue_id: str) -> str | None:
        return self.rows[queue_id].label if queue_id in self.rows else None

    def standing_row(self, queue_id: str) -> RowLabels | None:
        return self.rows[queue_id] if self.of(queue_id) else None

    def standing(self, purpose: str = "") -> dict[str, RowLabels]:
        """The rows that have a label."""
        return {name: row for name, row in self.rows.items() if name.startswith(purpose) and row.opinions}

    @property
    def disputed(self) -> int:
        return sum(row.label == DISPUTED for row in self.rows.values())
