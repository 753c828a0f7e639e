"""What the ledger says about the rows of one epoch. A record is made from this."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from gatecal.base.digests import digest, render
from gatecal.labels.entries import QUEUE, RIGHT, UNCONFIRMED, WRONG, Labels, RowLabels, row_id_of
from gatecal.old_formats import labels as old_labels
from gatecal.stats import labelled
from gatecal.stats.slips import Slips
from gatecal.store.artifacts import Artifact

JUDGEMENTS_FILE = "judgements.json"
_DETAILS_FILE = "details.json"
_DETAILS = ("after_the_scout", "scout_is_done", "unsure", "answers", "epoch")  # These are the fields' stored names.
_STATES = {RIGHT: labelled.RIGHT, WRONG: labelled.WRONG, None: labelled.UNLABELLED}


class Judgements(NamedTuple):
    right: dict[str, bool]  # It says for each labelled row whether accepting it is right.
    certifying: list[str] = []  # These rows were drawn to certify, and so may not train.
    training_is_done: bool = False  # Another pool or model then asks for no new pilot sample.
    unsure: list[str] = []  # These rows were skipped, or are disputed or unconfirmed.
    answers: dict[str, str] = {}  # It has the right answer by row_id, where a label names one.
    epoch: int | None = None
    own: list[str] = []  # For these pairs, `right` has the user's own verdict.
    other_states: dict[str, int] = {}  # These rows train or test otherwise than `right` says.
    slips: Slips | None = None  # It is None until a label has been looked at again.

    @classmethod
    def of(cls, labels: Labels, queue: str) -> Self:
        """Return those of the epoch whose queue has this name. An audit's labels have no part in them."""
        standing = sorted(labels.standing().items())
        rows = {name: row for name, row in standing if row.first.use in ("train", "certify")}
        own = {
            QUEUE + name[1:]: row for name, row in standing if row.first.use == "settle" and row.label in (RIGHT, WRONG)
        }
        # An unlikely "yes" merges nothing yet. It trains, since the score has most to learn from those that are true.
        unconfirmed = [name for name, row in rows.items() if row.first.use == "train" and row.label == UNCONFIRMED]
        looks = [look.first for row in rows.values() for look in row.given_looks if look.first.queue == queue]
        slips = labels.slips
        of_the_epoch = {name: row.first for name, row in rows.items() if row.first.queue == queue}
        # A row may have been labelled beside several answers. Its last label stands, and may name none.
        in_order = sorted(rows.values(), key=lambda row: row.position)
        answers = {row_id_of(row.first.queue_id): row.right_answer for row in in_order}
        return cls(
            right={name: row.label == RIGHT for name, row in (own | rows | own).items()},
            certifying=[name for name, entry in of_the_epoch.items() if entry.use == "certify"],
            training_is_done=any(entry.ends_training for entry in (*of_the_epoch.values(), *looks)),
            unsure=[name for name, row in rows.items() if row.label not in (RIGHT, WRONG)],
            answers={name: answer for name, answer in sorted(answers.items()) if answer is not None},
            own=list(own),
            other_states={name: _state_of(rows.get(name)) for name in (*own, *unconfirmed)},
            slips=slips if slips.looked_at else None,
        )

    def states(self) -> dict[str, int]:
        """Return each labelled row's state, for training and for tests. An own verdict has no part in either."""
        found = {name: labelled.RIGHT if is_right else labelled.WRONG for name, is_right in self.right.items()}
        found |= dict.fromkeys(self.unsure, labelled.UNSURE) | self.other_states
        return {name: state for name, state in found.items() if state != labelled.UNLABELLED}

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        right = json.loads((artifact.folder / JUDGEMENTS_FILE).read_bytes())
        if old_labels.lacks_details(artifact.manifest):
            return cls(right)
        details = json.loads((artifact.folder / _DETAILS_FILE).read_bytes())
        found = cls(right, *(details.pop(name) for name in _DETAILS), **details)
        return found._replace(slips=found.slips and Slips(*found.slips))

    def save(self, folder: Path) -> None:
        (folder / JUDGEMENTS_FILE).write_bytes(render(self.right))
        details = dict(zip(_DETAILS, self[1:], strict=False))
        details |= {name: value for name in self._fields[1 + len(_DETAILS) :] if (value := getattr(self, name))}
        (folder / _DETAILS_FILE).write_bytes(render(details))

    def key(self, queue: str) -> str:
        """Return a digest that changes whenever the labels could give another record."""
        return digest("judgements", queue, self.right, *filter(None, self[1:]))


def _state_of(row: RowLabels | None) -> int:
    if row and row.first.use == "train" and row.label == UNCONFIRMED:
        return labelled.RIGHT
    return _STATES.get(row.label if row else None, labelled.UNSURE)
