"""The labelling queue's procedure, for a user who may stop after any batch."""

import numpy as np
import pytest

from benchmarks.logs import LOGS, queue_cuts
from gatecal.stats.queue import OUTDATED, RIGHT, UNLABELLED, WRONG, Queue, least_labels, log_evidence
from tests.helpers import SAMPLES, assert_at_most_five_percent, assert_no_step_is_miswired, is_above_five_percent


def test_the_evidence_by_its_definition():
    wrong = np.arange(300) % 70 == 69
    expected = np.mean([(q / 0.05) ** 4 * ((1 - q) / 0.95) ** 296 for q in (0.015, 0.03)])
    assert np.exp(log_evidence(wrong, 0.05)[-1]) == pytest.approx(expected)
    assert (least_labels(0.05, 0.95), least_labels(0.01, 0.95)) == (97, 495)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "share"), [*zip(LOGS, (0.75, 0.35, 0.6, 0.7, None), strict=True)])
def test_500_labels_reach_their_share_and_no_stop_breaks_the_target(name, share):
    log = LOGS[name]
    runs = [queue_cuts(*log.draw(seed), 500 if share else 3000, 50 if share else 150) for seed in range(100)]
    assert_no_step_is_miswired([any(map(log.misses, cuts)) for cuts in runs], f"queue, {name}")
    assert share is None or np.mean([log.share_of_best(cuts[-1]) for cuts in runs]) >= share


def ever_misses(log, confidence, samples):
    """With every row labelled, a cut passes if it would have at any stop, and so this is the worst of all stops."""
    for seed in range(samples):
        scores, right = log.draw(seed, 6000)
        yield log.misses(Queue(scores, np.where(right, RIGHT, WRONG), 600, 5400, 0.05, confidence).progress.cut)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["router", "no valid cut"])
def test_no_stop_serves_a_cut_that_misses_and_a_planted_fault_is_caught(name):
    assert_at_most_five_percent(list(ever_misses(LOGS[name], 0.95, SAMPLES)), f"queue, {name}")
    assert is_above_five_percent(list(ever_misses(LOGS[name], 0.6, 300)), f"planted queue, {name}")


def test_labelling_only_the_right_rows_certifies_nothing_and_later_traffic_moves_no_cut():
    scores, right = LOGS["no valid cut"].draw(0)
    truth, is_scout = np.where(right, RIGHT, WRONG), np.arange(len(scores)) < 5000
    for hidden in (UNLABELLED, OUTDATED):
        assert Queue(scores, np.where(right | is_scout, truth, hidden), 5000, 45_000, 0.05, 0.95).progress.cut is None
    short, longer = (Queue(scores[:end], truth[:end], 5000, 2000, 0.05, 0.95) for end in (7000, 50_000))
    assert short.cuts.tolist() == longer.cuts.tolist()
