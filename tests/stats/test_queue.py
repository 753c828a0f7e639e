"""The labelling queue's procedure, for a user who may stop after any batch."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from benchmarks.logs import LOGS, SETTINGS, Log, advice_given, labelling, queue_cuts
from gatecal.calibration.outlook import Outlook
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.evidence import is_enough, least_rows, log_evidence
from gatecal.stats.labelled import OUTDATED, RIGHT, UNLABELLED, UNSURE, WRONG, LabelledRows
from gatecal.stats.logistic import fit_line
from gatecal.stats.queue import Queue
from gatecal.stats.rejecting import Rejecting
from tests.helpers import SAMPLES, assert_at_most_five_percent, assert_no_step_is_miswired, is_above_five_percent


def evidence_by_its_definition(errors, rows):
    bets = {0.005: 0.45, 0.02: 0.4, 0.035: 0.15}
    return sum(stake * (q / 0.05) ** errors * ((1 - q) / 0.95) ** (rows - errors) for q, stake in bets.items())


def test_the_evidence_by_its_definition():
    wrong = np.arange(900) % 40 == 39
    expected = evidence_by_its_definition(np.cumsum(wrong), np.arange(1, 901))
    assert np.exp(log_evidence(np.cumsum(wrong), np.arange(1, 901), 0.05)) == pytest.approx(expected)
    assert is_enough(wrong, 0.05, 0.05).tolist() == (expected >= 20).tolist()
    assert 0 < (expected >= 20).mean() < 1
    assert (least_rows(0.05, 0.05), least_rows(0.01, 0.05)) == (77, 390)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "share"), list(zip(LOGS, (0.75, 0.35, 0.6, 0.7), strict=False)))
def test_500_labels_reach_their_share_and_no_stop_breaks_the_target(name, share):
    log = LOGS[name]
    runs = [queue_cuts(*log.draw(seed), 500) for seed in range(100)]
    assert_no_step_is_miswired([any(map(log.misses, cuts)) for cuts in runs], f"queue, {name}")
    assert np.mean([log.share_of_best(cuts[-1]) for cuts in runs]) >= share


def labelled_whole(log, seed, risk):
    """With every row labelled, a cut passes if it would have at any stop, and so this is the worst of all stops."""
    scores, right = log.draw(seed, 4000)
    rows = LabelledRows(np.where(right, RIGHT, WRONG), 400, 3600)
    (slope,), level = fit_line(scores[:60, None], right[:60])
    return Queue(rows, scores, slope * scores + level, 0.05, risk)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["router", "no valid cut"])
def test_no_stop_serves_a_cut_that_misses_and_a_planted_fault_is_caught(name):
    def ever_misses(risk, samples):
        return [LOGS[name].misses(labelled_whole(LOGS[name], seed, risk).cut) for seed in range(samples)]

    assert_at_most_five_percent(ever_misses(0.05, SAMPLES), f"queue, {name}")
    assert is_above_five_percent(ever_misses(0.4, 300), f"planted queue, {name}")


def test_a_first_cut_that_is_too_loose_leaves_a_stricter_start():
    """The best 15% are right and all others wrong, where the teaching promised that half are right."""
    scores = np.random.default_rng(0).random(4000)
    rows = LabelledRows(np.where(scores > 0.85, RIGHT, WRONG), 400, 3600)
    queue = Queue(rows, scores, np.where(scores > 0.5, 9, -9), 0.05, 0.05)
    assert queue.cuts[queue.runs_ahead[0].cuts[0]] < 0.8
    assert 0.84 < queue.cut < 0.86


@pytest.mark.slow
def test_a_reject_cut_keeps_its_frr_and_a_planted_fault_is_caught():
    log = LOGS["router"]

    def frr(seed, allowed):
        queue = labelled_whole(log, seed, 0.05)
        cut = Rejecting(queue, queue.scores, allowed).cut
        return 0 if cut is None else norm.cdf(cut - log.d)

    rates = np.array([frr(seed, 0.05) for seed in range(SAMPLES)])
    assert_at_most_five_percent(rates > 0.05, "reject cut")
    assert np.median(rates) > 0.02
    assert is_above_five_percent([frr(seed, 0.1) > 0.05 for seed in range(100)], "planted")


@pytest.mark.slow
def test_the_forecast_of_200_labels_holds_its_outcome():
    held = []
    for seed, log in enumerate([LOGS["router"], LOGS["cache"], LOGS["deduplication"]] * 8):
        scores, right = log.draw(seed, 15_000)
        rows = ScoredRows(pd.DataFrame({"score": scores, "queue_id": range(len(scores))}), {"statistics": [None]})
        tests = dict(labelling(rows, right, SETTINGS, 500, 100))
        for given in (100, 300):
            forecast = Outlook(tests[given]).forecasts[-1]
            held.append(forecast.low <= tests[given + 200].coverage <= forecast.high)
    assert np.mean(held) >= 0.8


def test_an_advised_target_can_be_certified_and_does_not_swing():
    certified = []
    for seed, (noise, size) in enumerate([(0.07, 600), (0.1, 1000), (0.12, 6000)] * 4):
        scores, right = Log(0.7, 2.5, noise).draw(seed, size)
        rows = ScoredRows(pd.DataFrame({"score": scores, "queue_id": range(size)}), {"statistics": [None]})
        advised = list(advice_given(test for _, test in labelling(rows, right, SETTINGS, 300, 30)))
        assert advised in (sorted(advised), sorted(advised, reverse=True))
        looser = replace(SETTINGS, target=replace(SETTINGS.target, error=advised[0]))
        *_, (_, test) = labelling(rows, right, looser, 400, 100)  # It was advised for 300 beyond the first hundred.
        certified.append(test.coverage > 0)
    assert np.mean(certified) >= 0.9


def test_labelling_only_the_right_rows_certifies_nothing_and_later_traffic_moves_no_cut():
    scores, right = LOGS["no valid cut"].draw(0)
    truth, is_scout = np.where(right, RIGHT, WRONG), np.arange(len(scores)) < 5000
    for hidden in (UNLABELLED, OUTDATED, UNSURE):
        rows = LabelledRows(np.where(right | is_scout, truth, hidden), 5000, 45_000)
        assert Queue(rows, scores, 4 * scores - 8, 0.05, 0.05).cut is None
    short, longer = (
        Queue(LabelledRows(truth[:end], 5000, 2000), scores[:end], 4 * scores[:end] - 8, 0.05, 0.05)
        for end in (7000, 50_000)
    )
    assert short.cuts.tolist() == longer.cuts.tolist()


def test_a_skipped_row_counts_against_a_reject_cut_too():
    queue = labelled_whole(LOGS["router"], 0, 0.05)
    known = np.where(queue.scores < 1.5, UNSURE, queue.rows.labels)
    skipped = Queue(LabelledRows(known, 400, 3600), queue.scores, queue.log_odds, 0.05, 0.05)
    assert Rejecting(skipped, queue.scores, 0.05).cut < Rejecting(queue, queue.scores, 0.05).cut - 1
