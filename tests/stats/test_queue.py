"""The labelling queue's procedure, for a user who may stop after any batch."""

import numpy as np
import pytest

from benchmarks.logs import LOGS, queue_cuts
from gatecal.stats.queue import OUTDATED, RIGHT, UNLABELLED, WRONG, Queue, least_labels, log_evidence
from tests.helpers import assert_at_most_five_percent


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
    assert_at_most_five_percent([any(map(log.misses, cuts)) for cuts in runs], f"queue, {name}")
    assert share is None or np.mean([log.share_of_best(cuts[-1]) for cuts in runs]) >= share


def test_labelling_only_the_right_rows_certifies_nothing_and_later_traffic_moves_no_cut():
    scores, right = LOGS["no valid cut"].draw(0)
    truth, is_scout = np.where(right, RIGHT, WRONG), np.arange(len(scores)) < 5000
    for hidden in (UNLABELLED, OUTDATED):
        assert Queue(scores, np.where(right | is_scout, truth, hidden), 5000, 45_000, 0.05, 0.95).progress.cut is None
    short, longer = (Queue(scores[:end], truth[:end], 5000, 2000, 0.05, 0.95) for end in (7000, 50_000))
    assert short.cuts.tolist() == longer.cuts.tolist()
