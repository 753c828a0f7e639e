"""An error rate is bounded at the traffic's share of positives, where the labels have clearly more."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tests.helpers import SAMPLES, assert_at_most_five_percent, is_above_five_percent, score_rows

SHIFT = 4.5


def traffic(positives, seed=0, rows=10_000):
    random = np.random.default_rng([seed, 1])
    return pd.DataFrame({"score": random.normal(size=rows) + SHIFT * (random.random(rows) < positives)})


def true_error(cut, positives):
    wrong = (1 - positives) * norm.sf(cut)
    return wrong / (wrong + positives * norm.sf(cut - SHIFT))


@pytest.fixture
def project(scores_project):
    scores_project.write("scores.csv", score_rows(5000, SHIFT))
    return scores_project.add('traffic = "traffic.csv"\ntarget = { error = 0.05 }')


@pytest.mark.slow
def test_the_served_gate_keeps_its_target_in_traffic_with_few_positives(project):
    missed = []
    for seed in range(20):
        project.write("scores.csv", score_rows(5000, SHIFT, seed))
        project.write("traffic.csv", traffic(0.05, seed))
        record = project.calibrate()
        point = record["operating_point"]
        assert record["verdict"] == "certified"
        assert 0.02 < point["prevalence"] < 0.06
        assert norm.sf(point["t_high"] - SHIFT) > 0.25  # of the positives are accepted
        missed.append(true_error(point["t_high"], 0.05) > 0.05)
    assert not any(missed)
    assert "traffic has clearly fewer positives" in project.cli("show", "g").out
    assert project.cli("verify").code == 0
    assert project.status()["code"] == 0


@pytest.mark.parametrize(("positives", "keys"), [(0.5, ""), (0.9, ""), (0.05, "prevalence = 0.4")])
def test_like_traffic_more_positives_or_a_stated_share_change_nothing(project, positives, keys):
    without = project.add(keys).calibrate()["id"]
    project.write("traffic.csv", traffic(positives))
    assert project.calibrate()["id"] == without


def test_traffic_that_changes_later_breaks_the_promise_and_the_next_record_mends_it(project):
    project.write("traffic.csv", traffic(0.5))
    first = project.calibrate()
    project.write("traffic.csv", traffic(0.01))
    check = project.status()["checks"]["promise"]
    assert not check["passed"]
    assert "the traffic has at most" in check["message"]
    second = project.calibrate()
    assert true_error(first["operating_point"]["t_high"], 0.01) > 0.25
    assert project.status()["record"] == second["id"]
    assert project.status()["checks"]["promise"]["passed"]


def intervals(positives, labels, confidence, samples):
    from gatecal.stats.mix import share_of_positives

    random = np.random.default_rng(0)

    def interval():
        classes = random.normal(2, 1, labels), random.normal(size=labels)
        return share_of_positives(
            *classes, random.normal(size=2000) + 2 * (random.random(2000) < positives), confidence
        )

    return np.array([interval() for _ in range(samples)])


def test_a_planted_narrow_interval_is_caught():
    low, high = intervals(0.5, 2000, 0.2, 300).T
    assert is_above_five_percent((low > 0.5) | (high < 0.5), "planted share of positives")


@pytest.mark.slow
@pytest.mark.parametrize(("positives", "labels"), [(0.05, 300), (0.3, 100), (0.5, 2000)])
def test_each_end_of_the_interval_holds(positives, labels):
    found = intervals(positives, labels, 0.95, SAMPLES)
    assert_at_most_five_percent(found[:, 0] > positives, "the least share of positives")
    assert_at_most_five_percent(found[:, 1] < positives, "the largest share of positives")
    assert np.median(found[:, 1] - found[:, 0]) < 0.4


@pytest.mark.parametrize("is_there_from_the_start", [True, False])
def test_traffic_that_refutes_a_stated_share_breaks_the_promise(project, is_there_from_the_start):
    project.add("prevalence = 0.5").write("traffic.csv", traffic(0.01 if is_there_from_the_start else 0.5))
    record = project.calibrate()
    project.write("traffic.csv", traffic(0.01))
    status = project.status()
    assert true_error(record["operating_point"]["t_high"], 0.01) > 0.25
    assert status["code"] == 1
    assert "Correct `prevalence`" in status["checks"]["promise"]["message"]


@pytest.mark.parametrize("corrected", ["", "prevalence = 0.03"])
def test_a_refuted_share_is_mended_as_the_check_says(project, corrected):
    project.add("prevalence = 0.5").write("traffic.csv", traffic(0.03))
    project.calibrate()
    assert not project.status()["checks"]["promise"]["passed"]
    record = project.edit("prevalence = 0.5", corrected).calibrate()
    assert true_error(record["operating_point"]["t_high"], 0.03) < 0.05
    assert project.status()["code"] == 0


def test_a_stated_share_below_the_traffics_is_no_finding(project):
    project.add("prevalence = 0.1").write("traffic.csv", traffic(0.5))
    project.calibrate()
    assert project.status()["checks"]["promise"]["passed"]
