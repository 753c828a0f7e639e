"""Each guarantee with its training. Beside each, a planted leak lets labels train the score that they test."""

import json
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import people
from benchmarks.logs import SETTINGS, places
from gatecal.base.roles import SIGNAL
from gatecal.calibration.pilot import PilotSample
from gatecal.calibration.sequential import SequentialTest
from gatecal.kinds.table.certifier import TableTest
from gatecal.kinds.table.layers import Layers
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.kinds.table.scores_stage import labelled_table, score_table
from gatecal.labels.judgements import JUDGEMENTS_FILE, Judgements
from gatecal.labels.queues import uses_at
from gatecal.record.settings import LEARNED
from gatecal.scoring.learned import LearnedScore
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.labelled import RIGHT, WRONG
from tests.helpers import SAMPLES, Folder, assert_at_most_five_percent, is_above_five_percent

PILOT_ROWS = 100
LEARNED_QUEUE = replace(SETTINGS, statistic=LEARNED)


class LeakingQueue(SequentialTest):
    @cached_property
    def pilot(self):
        return PilotSample(replace(self.scored, rows=self.scored.rows.assign(trains=True)), 0, self.settings)


def queues(samples, rows, signals, slope):
    """Yields a whole log's signals, which of its rows are right, and a queue. Only the signal `cosine` tells anything.

    Every row of the queue is labelled, and so it gives the worst of all stops.
    """
    random, size, count = np.random.default_rng(0), 20_000, PILOT_ROWS + rows
    values = {name: random.normal(size=size) for name in ("cosine", *(f"noise {i}" for i in range(1, signals)))}
    is_right = random.logistic(size=size) < 3 + slope * values["cosine"]
    log = {SIGNAL + name: column for name, column in values.items()}
    log |= {"score": values["cosine"], "label_state": np.where(is_right, RIGHT, WRONG)}
    order = {"queue_id": np.arange(count), "trains": np.arange(count) < PILOT_ROWS}
    order |= uses_at(pd.Series(places(count, PILOT_ROWS)))
    meta = {"statistics": [None], "training_is_done": True}
    for _ in range(samples):
        drawn = random.integers(size, size=count)
        queue = pd.DataFrame({name: column[drawn] for name, column in log.items()} | order)
        yield values, is_right, ScoredRows(queue, meta)


def queue_outcomes(certifier, *arguments, **options):
    """Whether each queue certifies a cut, and whether that misses in the whole log."""
    certified, missed = [], []
    for signals, is_right, queue in queues(*arguments, **options):
        test = certifier(queue, LEARNED_QUEUE)
        is_accepted = LearnedScore(test.pilot.scorer.model).score(signals) >= test.policy.cuts.t_high
        certified.append(is_accepted.any())
        missed.append(is_accepted.any() and is_right[is_accepted].mean() < 0.95)
    return certified, missed


def test_a_queue_keeps_its_promise_with_a_score_that_its_pilot_sample_trains():
    certified, missed = queue_outcomes(SequentialTest, SAMPLES, rows=2000, signals=2, slope=2)
    assert_at_most_five_percent(missed, "trained queue")
    assert np.mean(certified) > 0.8


@pytest.mark.parametrize(("certifier", "leaks"), [(SequentialTest, False), (LeakingQueue, True)])
def test_among_many_signals_a_queue_whose_own_labels_train_its_score_is_caught(certifier, leaks):
    _, missed = queue_outcomes(certifier, 100, rows=400, signals=30, slope=1)
    assert is_above_five_percent(missed, certifier.__name__) == leaks


@pytest.mark.parametrize(("certifier", "leaks"), [(SequentialTest, False), (LeakingQueue, True)])
def test_no_label_of_the_queue_moves_its_score_or_the_cuts_that_are_tested(certifier, leaks):
    ((_, _, queue),) = queues(1, rows=2000, signals=5, slope=2)
    labels = queue.rows["label_state"].where(queue.trains, queue.rows["label_state"].to_numpy()[::-1])
    one, other = (
        certifier(rows, LEARNED_QUEUE) for rows in (queue, replace(queue, rows=queue.rows.assign(label_state=labels)))
    )
    assert (one.pilot.scorer.model != other.pilot.scorer.model) == leaks
    assert np.array_equal(one.parts[0].accepting.cuts, other.parts[0].accepting.cuts) != leaks


class Twins:
    """A table in which some duplicates are twins, whom no field tells apart. Its pairs are compared once."""

    def __init__(self, path):
        table = people.made_up(700, seed=1)
        things = table.rows.set_index("id")["thing"]
        is_twin = things.duplicated() & (things.duplicated().cumsum() % 13 == 0)
        project = Folder(path).configure(f'[gates.g]\nkind = "table"\nrows = "people.csv"\nfields = {table.fields}\n')
        project.write("people.csv", table.rows)
        with project.workspace() as workspace:
            inputs = workspace.inputs("g")
            self.settings, self.candidates = inputs.settings, inputs.artifact("candidates")
            self.snapshot = inputs.artifact("labels")
        rows = Layers.of(self.candidates).rows
        self.things = things.mask(is_twin, -is_twin.cumsum())[rows["id"]].set_axis(rows["key"])
        self.path = path

    def scored(self, known, is_done, seed):
        """What the scores stage makes of these labels."""
        (self.path / JUDGEMENTS_FILE).write_text(json.dumps({"known": known, "is_done": is_done}))
        artifacts = {
            "labels": self.snapshot,
            "candidates": self.candidates,
            "teaching": SimpleNamespace(folder=self.path),
        }
        gate = SimpleNamespace(artifact=artifacts.get, settings=replace(self.settings, seed=seed))
        return SimpleNamespace(meta=score_table(gate, self.path), folder=self.path)

    def trained(self, seed):
        """The labels that the training asks for, round by round, and the scores that they give."""
        known = {}
        while wanted := (scores := self.scored(known, False, seed)).meta["wanted"]:
            known |= self.labels(wanted)
        return known, scores

    def in_order(self, scores, epoch=1):
        """The rows that have a survivor, with no label yet."""
        return labelled_table(scores, self.settings, Judgements({}, epoch=epoch))

    def labels(self, pairs):
        one, other = (self.things[keys].to_numpy() for keys in keys_of_pairs(pairs))
        return dict(zip(pairs, np.where(one == other, RIGHT, WRONG).tolist(), strict=True))

    def outcome(self, rows):
        """Whether these rows certify a cut once all are labelled, and whether that misses."""
        states = rows.rows["queue_id"].map(self.labels(rows.rows["queue_id"].tolist())).to_numpy()
        test = TableTest(replace(rows, rows=rows.rows.assign(label_state=states)), self.settings)
        cut = test.parts[0].accepting.cut
        return cut is not None, cut is not None and (states[rows.scores >= cut] == WRONG).mean() > 0.05


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    return Twins(tmp_path_factory.mktemp("twins"))


def test_a_table_keeps_its_promise_with_a_score_that_its_first_labels_train(twins):
    """The promise holds whatever the training gave, so each training is tested in many random orders."""
    outcomes = []
    for seed in range(20):
        rows = twins.in_order(twins.trained(seed)[1])
        random = np.random.default_rng(seed)
        outcomes += [twins.outcome(rows.where(random.permutation(len(rows)))) for _ in range(SAMPLES // 20)]
    certified, missed = np.transpose(outcomes)
    assert_at_most_five_percent(missed, "trained table")
    assert certified.mean() > 0.2


def test_a_table_that_is_trained_again_and_keeps_its_order_is_caught(twins):
    missed = []
    for seed in range(4):
        known, scores = twins.trained(seed)
        orders = {epoch: twins.in_order(scores, epoch).rows["queue_id"] for epoch in range(1, 11)}
        for epoch, pairs in orders.items():
            leaked = twins.scored(known | twins.labels(pairs[:80].tolist()), True, seed)
            missed.append(twins.outcome(twins.in_order(leaked, epoch))[1])
    assert is_above_five_percent(missed, "planted leak in a table")
