"""What the store keeps of a gate's labelling: its queues, the rows that were handed out, and every label."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.store.journal import Journal
from gatecal.store.labels import RIGHT, SKIPPED, Labels
from gatecal.store.layout import gate_folder

# How a queue_id starts. A letter also keeps a spreadsheet from reading it as a number.
QUEUE = "q"
AUDIT = "a"
JUDGEMENTS_FILE = "judgements.json"
AFTER_THE_SCOUT_FILE = "after_the_scout.json"
# After the name of a queue that holds every request. The second release kept one row for each text.
OF_REQUESTS = "-requests"


def queue_name(folder: str) -> str:
    """A queue stays the same one when its repeats are put back."""
    return folder.removesuffix(OF_REQUESTS)


class Judgements(NamedTuple):
    right: dict[str, bool]  # whether accepting each labelled row is right; not for a skipped or a disputed one
    after_the_scout: list[str] | None  # the rows that were asked for to test a cut, and so may not place one


class Labelling:
    """`space` tells apart the queues of logs whose own scores or vectors come from different models."""

    def __init__(self, root: Path, gate: str, space: str = "") -> None:
        self.folder = gate_folder(root, gate) / "labelling"
        self.labels = Journal(self.folder / "labels.jsonl")
        self.offers = Journal(self.folder / "offers.jsonl")
        self._space = space

    def queue(self, restart: bool = False) -> Path:
        """The folder of today's queue, which may not be there yet; or of the one that would follow it."""
        started = sorted({path.parent for path in self.folder.glob(f"queue-{self._space}-*/*.parquet")})
        if started and not restart:
            return started[-1]
        number = len({queue_name(folder.name) for folder in started}) + 1
        return self.folder / f"queue-{self._space}-{number:03}{OF_REQUESTS}"

    def parts(self) -> list[Path]:
        return sorted(self.queue().glob("*.parquet"))

    def read(self) -> Labels:
        return Labels(self.labels.entries())

    def judgements(self, labels: Labels | None = None) -> Judgements:
        rows = sorted((labels or self.read()).standing(QUEUE).items())
        return Judgements(
            {name: row.label == RIGHT for name, row in rows},
            [name for name, row in rows if row.first.get("after_the_scout")],
        )

    def key(self, judgements: Judgements | None = None) -> str:
        """Changes whenever the labels could give another record."""
        right, later = judgements or self.judgements()
        return digest("judgements", self.queue().name, right, *filter(None, [later]))

    def audited(self, basis: str) -> list[bool]:
        """Which audited requests were wrong, in the order of their draw. A skipped one shows nothing.

        A request whose text has a label counts once the row that it `waits_for` has one. Otherwise a sheet that nobody
        fills in would leave an audit of the common texts alone.
        """
        labels = self.read()
        errors = []
        for draw in self.draws(basis):
            label = audit_label(labels, draw["queue_id"])
            is_waiting = draw.get("waits_for") and labels.of(draw["waits_for"]) is None
            if label not in (None, SKIPPED) and not is_waiting:
                errors.append(label != RIGHT)
        return errors

    def draws(self, basis: str) -> list[Json]:
        return [offer for offer in self.offers.entries() if offer.get("basis") == basis]

    def checked_files(self) -> Iterator[tuple[Path, str]]:
        """The files that never change, each with the start of its SHA-256, which is in its name."""
        for path in sorted([*self.folder.glob("queue-*/*.parquet"), *self.folder.glob("seen/*.npy")]):
            yield path, path.stem.rpartition("-")[2]


def audit_label(labels: Labels, queue_id: str) -> str | None:
    """An audited row's own label, or else the one that the queue has for the same text and answer."""
    from_the_queue = labels.of(QUEUE + queue_id[1:])
    return labels.of(queue_id) or (None if from_the_queue == SKIPPED else from_the_queue)
