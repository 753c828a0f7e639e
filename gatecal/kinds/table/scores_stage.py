"""A table's scores: the training labels fit a score for its pairs, and those give each row its survivor."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.base.digests import Json
from gatecal.calibration.exclusions import REASON_NAMES
from gatecal.kinds.table import joins
from gatecal.kinds.table.clustering import Pairs
from gatecal.kinds.table.conflicts import Conflicts
from gatecal.kinds.table.layers import Layers
from gatecal.kinds.table.pieces import mixed
from gatecal.kinds.table.proposing import Proposer
from gatecal.kinds.table.rows import keys_of_pairs, pair_ids
from gatecal.kinds.table.settling import Proposals
from gatecal.kinds.table.training import PairTraining, sample_of_pairs
from gatecal.labels.judgements import JUDGEMENTS_FILE, Judgements
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.learned import FIELD, LearnedScore, Signals
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import EXCLUDED_FILE, MODEL_FILE, model_in
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stats.labelled import RIGHT, UNLABELLED, UNSURE, WRONG
from gatecal.store.artifacts import Artifact

_DOUBTS_FILE = "doubts.parquet"
_PAIRS_AT_ONCE = 200_000
_PAIRS_FOR_SHARES = 500
_SURE = 1e-6  # how near a labelled pair's probability is to 0 or 1


def score_table(gate: GateInputs, folder: Path) -> Json:
    version = gate.artifact("candidates")
    layers = Layers.of(version)
    labels = json.loads((gate.artifact("teaching").folder / JUDGEMENTS_FILE).read_bytes())
    proposer = Proposer(gate, layers)
    sample = _TrainingPairs(layers, proposer, labels["known"], gate.settings.seed)
    training = PairTraining(sample.signals, sample.sampled, sample.known, labels["is_done"], gate.settings.seed)
    wanted = pair_ids(*layers.rows["key"].to_numpy()[sample.ends[:, training.wanted]])
    if not wanted and training.model.signals:
        pairs = _scored(layers, training, sample)
        if not version.meta["is_linked"]:
            pairs = joins.with_vetoes(pairs, sample.ends_with(WRONG), layers.rows["version"].to_numpy())
        found, doubts = proposer.proposed(pairs)
        if not version.meta["is_linked"]:
            found = joins.vouched_for(found, layers.rows["key"].to_numpy()[sample.ends_with(RIGHT)])
            wanted = [] if labels["is_done"] else joins.weighty(found, labels["known"])
    if wanted or not training.model.signals:
        found, doubts = proposer.proposed(None)
    save_rows(found, folder)
    save_rows(doubts, folder, _DOUBTS_FILE)
    save_rows(found[["position"]][:0], folder, EXCLUDED_FILE)
    (folder / MODEL_FILE).write_text(json.dumps(training.model.to_json()))
    return {
        "rows": len(found),
        "statistics": [LEARNED],
        "random_directions": {},
        "excluded": dict.fromkeys(REASON_NAMES.values(), 0),
        "wanted": wanted,
        "labels_left": training.labels_left or len(wanted),
        "teaching": sum(sample.ends_with(state).shape[1] for state in (RIGHT, WRONG)),
        "harmless": training.harmless,
        "shares": _shares(training, sample.signals, version.meta["fields"]),
        **{name: version.meta[name] for name in ("fields", "is_linked")},
    }


def proposals_in(scores: Artifact, settings: Settings) -> Proposals:
    doubts = pd.read_parquet(scores.folder / _DOUBTS_FILE)
    return Proposals(load_rows(scores), doubts, scores.meta["is_linked"], settings.matching["one_to_one"])


def labelled_table(scores: Artifact, settings: Settings, judgements: Judgements) -> ScoredRows:
    """Return the rows that have a survivor, in a random order that each epoch draws anew. A new row moves no other.

    A label is about a row and its survivor as they stood, so none is ever outdated.
    """
    proposals = proposals_in(scores, settings)
    every = proposals.rows
    rows = every[every["score"].notna()]
    salt = seeded(settings.seed, f"table {judgements.epoch or 1}").randint(2**62, dtype=np.uint64)
    rows = rows.iloc[np.argsort(mixed(rows["key"].to_numpy() ^ salt))]
    names = pair_ids(*every["key"].to_numpy()[[proposals.originals[rows["position"]], rows["survivor"]]])
    frame = pd.DataFrame({"position": rows["position"].to_numpy(), LEARNED: rows["score"].to_numpy()})
    frame = frame.assign(queue_id=pd.Series(names, dtype=object), use="certify")
    frame["label_state"] = frame["queue_id"].map(judgements.states()).fillna(UNLABELLED).astype(int)
    own = {"proposals": proposals, "model": model_in(scores), "right": judgements.right, "judgements": judgements}
    own["slips"] = judgements.slips
    return ScoredRows(frame, scores.meta | own, LEARNED)


class _TrainingPairs:
    """It holds a sample of the first version's pairs to ask about, and then every other pair whose label trains."""

    def __init__(self, layers: Layers, proposer: Proposer, labels: dict[str, int], seed: int) -> None:
        count = len(layers.rows)
        places = pd.Index(layers.rows["key"]).get_indexer(keys_of_pairs(list(labels)).ravel()).reshape(2, -1)
        is_there = (places >= 0).all(axis=0)
        codes = places.min(axis=0) * count + places.max(axis=0)
        known = pd.Series(np.array(list(labels.values()), dtype=int)[is_there], codes[is_there])
        self._labelled = places[:, is_there]
        self._states = known.to_numpy()
        first = layers.ends(0)
        sample = sample_of_pairs(layers.rankings(0), seed)
        if len(layers.layers) > 1:  # a pair with a row that is gone cannot be shown, but its label still trains
            is_shown = np.isin(first[:, sample], layers.present).all(axis=0)
            sample = sample[is_shown | np.isin(first[0, sample] * count + first[1, sample], known.index)]
        sample = sample[proposer.is_worth_asking(first[:, sample])]
        chosen = [(0, sample)]
        for number in range(len(layers.layers)):
            ends = layers.ends(number)
            labelled = np.flatnonzero(np.isin(ends[0] * count + ends[1], known.index))
            chosen.append((number, labelled if number else np.setdiff1d(labelled, sample)))
        parts = [layers.signals(*one) for one in chosen]
        self.sampled = len(sample)
        self.ends = np.hstack([layers.ends(number)[:, pairs] for number, pairs in chosen])
        self.signals = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self.known = known.reindex(self.ends[0] * count + self.ends[1], fill_value=UNLABELLED).to_numpy()

    def ends_with(self, state: int) -> Ints:
        """Return the pairs with this label, be they candidates or not."""
        return np.asarray(self._labelled[:, self._states == state])


def _scored(layers: Layers, training: PairTraining, sample: _TrainingPairs) -> Pairs:
    score = LearnedScore(training.model)

    def probabilities_of(signals: Signals) -> Floats:
        return Conflicts(signals).doubting(score.score(signals), training.harmless)

    count = len(layers.rows)
    found = []
    is_known = sample.known < UNSURE
    codes = sample.ends[0, is_known] * count + sample.ends[1, is_known]
    known = pd.Series(np.where(sample.known[is_known] == RIGHT, 1 - _SURE, _SURE), codes)
    for number in range(len(layers.layers)):
        ends = layers.ends(number)
        parts = (slice(start, start + _PAIRS_AT_ONCE) for start in range(0, ends.shape[1], _PAIRS_AT_ONCE))
        probabilities = np.concatenate([[], *(probabilities_of(layers.signals(number, part)) for part in parts)])
        labelled = np.flatnonzero(np.isin(ends[0] * count + ends[1], known.index))
        probabilities[labelled] = known[ends[0, labelled] * count + ends[1, labelled]]
        found.append(Pairs(ends, probabilities, np.full(len(probabilities), number, np.int32)))
    return Pairs(*(np.concatenate(arrays, axis=-1) for arrays in zip(*found, strict=True)))


def _shares(training: PairTraining, signals: Signals, fields: list[str]) -> dict[str, float]:
    """Return how much each field moves the score, among the pairs that were labelled."""
    if not (training.model.signals and len(training.labelled)):
        return {}
    labelled = {name: values[training.labelled[:_PAIRS_FOR_SHARES]] for name, values in signals.items()}
    found: dict[str, float] = {}
    for name, share in LearnedScore(training.model).shares(labelled).items():
        owner = fields[int(name.split("_")[1]) - 1] if name.startswith(FIELD) else "(the whole row)"
        found[owner] = found.get(owner, 0) + share
    return {name: round(min(share, 1), 4) for name, share in sorted(found.items(), key=lambda item: -item[1])}
