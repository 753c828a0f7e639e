"""What the ledger says about the rows of one epoch. A record is made from this."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from gatecal.base.digests import digest, render
from gatecal.labels.entries import RIGHT, WRONG, Labels, row_id_of
from gatecal.old_formats import labels as old_labels
from gatecal.store.artifacts import Artifact

JUDGEMENTS_FILE = "judgements.json"
_DETAILS_FILE = "details.json"
_DETAILS = ("after_the_scout", "scout_is_done", "unsure", "answers", "epoch")  # These are the fields' stored names.


class Judgements(NamedTuple):
    right: dict[str, bool]  # It says for each labelled row whether accepting it is right.
    certifying: list[str] = []  # These rows were drawn to certify, and so may not train.
    training_is_done: bool = False  # Another pool or model then asks for no new pilot sample.
    unsure: list[str] = []  # These rows were skipped, or are disputed.
    answers: dict[str, str] = {}  # It has the right answer by row_id, where a label names one.
    epoch: int | None = None

    @classmethod
    def of(cls, labels: Labels, queue: str) -> Self:
        """Return those of the epoch whose queue has this name. An audit's labels have no part in them."""
        rows = {name: row for name, row in sorted(labels.standing().items()) if row.first.use != "audit"}
        of_the_epoch = {name: row.first for name, row in rows.items() if row.first.queue == queue}
        # A row may have been labelled beside several answers. Its last label stands, and may name none.
        in_order = sorted(rows.values(), key=lambda row: row.position)
        answers = {row_id_of(row.first.queue_id): row.right_answer for row in in_order}
        return cls(
            right={name: row.label == RIGHT for name, row in rows.items()},
            certifying=[name for name, entry in of_the_epoch.items() if entry.use == "certify"],
            training_is_done=any(entry.ends_training for entry in of_the_epoch.values()),
            unsure=[name for name, row in rows.items() if row.label not in (RIGHT, WRONG)],
            answers={name: answer for name, answer in sorted(answers.items()) if answer is not None},
        )

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        right = json.loads((artifact.folder / JUDGEMENTS_FILE).read_bytes())
        if old_labels.lacks_details(artifact.manifest):
            return cls(right)
        details = json.loads((artifact.folder / _DETAILS_FILE).read_bytes())
        return cls(right, *(details[name] for name in _DETAILS))

    def save(self, folder: Path) -> None:
        (folder / JUDGEMENTS_FILE).write_bytes(render(self.right))
        (folder / _DETAILS_FILE).write_bytes(render(dict(zip(_DETAILS, self[1:], strict=True))))

    def key(self, queue: str) -> str:
        """Return a digest that changes whenever the labels could give another record."""
        return digest("judgements", queue, self.right, *filter(None, self[1:]))
