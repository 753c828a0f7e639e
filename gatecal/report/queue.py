"""What the page shows of a queue: the whole log with its labels, what those have bought, and the wrong rows."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.calibration.certifiers import sequential_test
from gatecal.labels.entries import Labels
from gatecal.labels.judgements import Judgements
from gatecal.labels.queues import Labelling
from gatecal.record.parts import not_none
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.report.examples import MOST_ROWS, cut_short, how_many
from gatecal.report.histogram import Log
from gatecal.report.kinds import page_of
from gatecal.report.rendering import Table
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.graph import stored_inputs
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import queued_rows, rows_of_record, with_judgements
from gatecal.stages.scores import rows_behind
from gatecal.stats.labelled import RIGHT, WRONG
from gatecal.store.artifacts import Store
from gatecal.wording.numbers import number
from gatecal.wording.promise import WORDINGS

_REPLAYS = 12
_MOST_ROWS_TO_REPLAY = 50_000


class Spent(NamedTuple):
    labels: int
    coverage: float


def log_of(record: Record, scored: ScoredRows) -> Log:
    """Rows that were picked for training are no part of the log, but their labels are shown."""
    labels = scored.rows["label_state"].to_numpy()

    def finite(scores: Floats) -> Floats:
        return np.asarray(scores[np.isfinite(scores)])

    is_logged = ~scored.mask("is_picked")
    right, wrong = (finite(scored.scores[labels == label]) for label in (RIGHT, WRONG))
    names = WORDINGS[record.sampling].label_names
    return Log(finite(scored.scores[is_logged]), right, wrong, names, page_of(record).in_log_odds)


def stored_log(store: Store, record: Record) -> Log | None:
    return log_of(record, rows_of_record(store, record)) if record.queue and record.queue.rows else None


def wrong_rows(record: Record, inputs: GateInputs, scored: ScoredRows) -> Table:
    accepted, _ = scored.decisions(Policy.of(record))
    wrong = np.flatnonzero(accepted & (scored.rows["label_state"] == WRONG).to_numpy())
    wrong = wrong[~scored.rows["queue_id"].iloc[wrong].duplicated().to_numpy()]
    fault = WORDINGS[record.sampling].fault
    if not len(wrong):
        return Table([], [], f"No accepted rows {fault}.")
    worst = scored.where(wrong[np.argsort(-scored.turned(scored.scores[wrong]), kind="stable")][:MOST_ROWS])
    rows = rows_behind(inputs, worst).filter(["text", "text_a", "text_b", "slice"])
    rows.insert(0, "score", list(map(number, worst.own_scores)))
    served = worst.rows.filter(["nearest_text", "served_answer", "queue_id"]).rename(
        columns={"nearest_text": "nearest"}
    )
    rows = rows.join(served.reset_index(drop=True))
    cells = [[cut_short(str(cell)) for cell in row] for row in rows.to_numpy().tolist()]
    return Table([name.replace("_", " ") for name in rows], cells, how_many(f"accepted rows that {fault}", len(wrong)))


def labels_spent(store: Store, record: Record, labelling: Labelling | None) -> list[Spent]:
    """Return the queue's labels played again in their order; where that cannot be done, the records that were made."""
    end = Spent(not_none(record.queue).labelled, record.coverage)
    found = _replayed(store, record, labelling) if labelling and record.sampling == "queue" else []
    if not found or abs(found[-1].coverage - end.coverage) > 1e-9:
        records = store.gate(record.gate)
        earlier = (other for other in map(records.load, records.ids()) if other.created_at < record.created_at)
        found = [Spent(other.queue.labelled, other.coverage) for other in earlier if other.queue]
    return [Spent(0, 0), *sorted(point for point in found if 0 < point.labels < end.labels), end]


def _replayed(store: Store, record: Record, labelling: Labelling) -> list[Spent]:
    found = stored_inputs(store, record)
    entries = labelling.ledger.read().given
    last = found["judgements"].meta["last_entry"]
    count = next((place for place, entry in enumerate(entries, 1) if entry.checksum == last), 0)
    if not count or not_none(record.queue).rows > _MOST_ROWS_TO_REPLAY:
        return []
    queued = queued_rows(record.settings, found)
    points = []
    for end in np.unique(np.linspace(0, count, _REPLAYS + 1).round().astype(int))[1:]:
        judgements = Judgements.of(Labels(entries[:end]), labelling.queue())
        coverage = sequential_test(with_judgements(queued, judgements), record.settings).coverage
        points.append(Spent(len(judgements.right), coverage))
    return points
