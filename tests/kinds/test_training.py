"""A table's training: slips, the joins of large clusters, and the choice of an embedding."""

import numpy as np
import pandas as pd
import pytest

import gatecal
from gatecal.kinds.table import clustering, joins
from gatecal.kinds.table.conflicts import SUFFIX
from gatecal.kinds.table.meaning import meaning_helps
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.signals import PLAIN
from gatecal.kinds.table.training import MOST_LABELS, PairTraining
from gatecal.scoring.learned import LearnedScore
from gatecal.stages.progress import progress
from gatecal.stages.resources import Resources
from gatecal.stats.labelled import RIGHT, UNLABELLED, WRONG, LabelledRows
from gatecal.stats.queue import TableQueue
from tests.helpers import example


def trained(signals, is_same):
    return PairTraining(signals, len(is_same), np.where(is_same, RIGHT, WRONG), True, 0)


@pytest.mark.parametrize(
    ("same", "asked", "is_harmless"), [(1, 1, False), (2, 2, True), (2, 4, True), (2, 40, False), (6, 40, True)]
)
def test_a_conflict_is_harmless_once_slips_cannot_explain_its_duplicates(same, asked, is_harmless):
    signals = {PLAIN: np.linspace(1, 0, 50), f"field_1{SUFFIX}": (np.arange(50) < asked) * 1.0}
    assert bool(trained(signals, np.arange(50) < same).harmless) == is_harmless


@pytest.mark.parametrize("seed", range(3))
def test_a_few_wrong_labels_hardly_move_the_score(seed, monkeypatch):
    random = np.random.default_rng(seed)
    plain = np.linspace(0, 1, 100)
    signals = {PLAIN: plain, **{f"noise_{i}": random.random(100) for i in range(5)}}
    has_slipped = np.isin(np.arange(100), [0, 3, 98])

    def harm():
        careful, slipping = (
            LearnedScore(trained(signals, is_same).model).score(signals)
            for is_same in (plain > 0.5, (plain > 0.5) != has_slipped)
        )
        return np.abs(careful - slipping).mean()

    robust = harm()
    monkeypatch.setattr("gatecal.scoring.adjusting._ROUNDS_OF_TRUST", 0)
    assert robust < harm() / 2


def two_clusters():
    """Two things of 20 rows each, which the score would join."""
    ends = np.array(np.triu_indices(40, 1))
    return clustering.Pairs(ends, np.where(ends[0] // 20 == ends[1] // 20, 0.99 - ends[1] / 1e4, 0.7), 0 * ends[0])


def rows_of(pairs):
    places = np.arange(40)
    found = clustering.cluster(pairs, places, 0 * places)
    keys = places.astype(np.uint64)
    return pd.DataFrame({"key": keys, "rank": places, "survivor": found.survivors, "score": found.scores})


def test_the_join_of_two_large_clusters_is_asked_about_once():
    rows = rows_of(two_clusters())
    wanted = joins.weighty(rows, [])
    assert wanted == pair_ids(np.array([0]), np.array([20]))
    assert not joins.weighty(rows, wanted)
    assert not joins.weighty(rows, list(map(str, range(2 * MOST_LABELS))))


def test_one_no_keeps_two_clusters_apart():
    pairs = joins.with_vetoes(two_clusters(), np.array([[3], [27]]), np.zeros(40, dtype=int))
    assert rows_of(pairs)["survivor"].tolist() == [0] * 20 + [20] * 20


def test_a_yes_raises_the_rows_behind_its_join_and_no_others():
    rows = rows_of(two_clusters())
    scores = joins.vouched_for(rows, np.array([[20], [0]], np.uint64))["score"]
    assert scores[20:].min() > 0.95
    assert scores[:20].equals(rows["score"][:20])


@pytest.mark.parametrize(("label", "coverage"), [(RIGHT, 1), (WRONG, 0.5)])
def test_rows_that_the_score_doubts_are_tried(label, coverage):
    is_sure = np.arange(2000) % 2 == 0
    log_odds = np.where(is_sure, np.linspace(8, 12, 2000), 0.2)
    labels = np.full(2000, UNLABELLED)
    while True:
        queue = TableQueue(LabelledRows(labels.copy(), 0, 2000), log_odds, log_odds, 0.05, 0.05)
        if not (rows := [row for step in queue.steps_or_a_try() for row in step.rows][:20]):
            break
        labels[rows] = np.where(is_sure[rows], RIGHT, label)
    assert queue.coverage == pytest.approx(coverage, abs=0.02)  # a step of the ladder
    assert (labels == WRONG).sum() <= 20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tells", [False, True])
def test_an_embedding_is_chosen_only_if_it_tells_the_labels_apart(tells, seed):
    random = np.random.default_rng(seed)
    is_same = random.random(60) < 0.5
    letters = random.normal(0.4 + 0.1 * is_same, 0.1)
    meaning = random.normal(0.5 + 0.3 * is_same * tells, 0.1)
    assert meaning_helps(dict.fromkeys(("letters", "fields", PLAIN), letters), meaning, is_same) == tells


def test_the_first_question_about_running_text_loads_no_model(monkeypatch):
    monkeypatch.delattr(Resources, "loaded")
    rows = example("pairs")[:100]
    assert len(gatecal.deduplicate(rows, fields="text_a", label=lambda *_: False, budget=1).labels) == 1


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(is_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with progress("Comparing"):
        pass
    assert ("Comparing" in capsys.readouterr().err) == is_terminal
