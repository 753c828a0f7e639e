"""What the store keeps of a gate's labelling: its queues, the rows that were handed out, and every label."""

from collections.abc import Iterator
from pathlib import Path

from gatecal.base.digests import Json, digest
from gatecal.store.journal import Journal
from gatecal.store.layout import gate_folder

QUEUE, AUDIT = "q", "a"  # how a queue_id starts; a letter also keeps a spreadsheet from reading it as a number
RIGHT, WRONG, SKIPPED, UNDONE = "right", "wrong", "skipped", "undone"
JUDGEMENTS_FILE = "judgements.json"


class Labelling:
    """`space` tells apart the queues of logs whose own scores or vectors come from different models."""

    def __init__(self, root: Path, gate: str, space: str = "") -> None:
        self.folder, self._space = gate_folder(root, gate) / "labelling", space
        self.labels, self.offers = Journal(self.folder / "labels.jsonl"), Journal(self.folder / "offers.jsonl")

    def queue(self, restart: bool = False) -> Path:
        """The folder of today's queue, which may not be there yet; or of the one that would follow it."""
        started = sorted({path.parent for path in self.folder.glob(f"queue-{self._space}-*/*.parquet")})
        return started[-1] if started and not restart else self.folder / f"queue-{self._space}-{len(started) + 1:03}"

    def parts(self) -> list[Path]:
        return sorted(self.queue().glob("*.parquet"))

    def standing(self, purpose: str = "") -> dict[str, Json]:
        """Each row's latest label, by its queue_id."""
        latest = {entry["queue_id"]: entry for entry in self.labels.entries() if entry["queue_id"].startswith(purpose)}
        return {name: entry for name, entry in latest.items() if entry["label"] != UNDONE}

    def judgements(self) -> dict[str, bool]:
        """Whether accepting each labelled row of the queue is right. A skipped row counts as wrong."""
        return {name: entry["label"] == RIGHT for name, entry in sorted(self.standing(QUEUE).items())}

    def key(self, judgements: dict[str, bool] | None = None) -> str:
        """Changes whenever the labels could give another record."""
        return digest("judgements", self.queue().name, self.judgements() if judgements is None else judgements)

    def audited(self, basis: str) -> list[bool]:
        """Which audited rows were wrong, in the order of their draw. A skipped one shows nothing."""
        labels, drawn = self.standing(AUDIT), (offer for offer in self.offers.entries() if offer.get("basis") == basis)
        found = (
            labels[name]["label"] for name in dict.fromkeys(offer["queue_id"] for offer in drawn) if name in labels
        )
        return [label == WRONG for label in found if label != SKIPPED]

    def checked_files(self) -> Iterator[tuple[Path, str]]:
        """The files that never change, each with the start of its SHA-256, which is in its name."""
        for path in sorted([*self.folder.glob("queue-*/*.parquet"), *self.folder.glob("seen/*.npy")]):
            yield path, path.stem.rpartition("-")[2]
