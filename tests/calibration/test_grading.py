"""A threshold is graded at the share of positives at which the gate bounds its own error."""

import numpy as np
import pandas as pd
import pytest

import gatecal
from tests.helpers import score_rows

ROWS = score_rows(2000, shift=4.0)


def in_traffic(threshold, prevalence):
    """The coverage and the error rate, worked out from the rows."""
    accepted = (ROWS["score"] >= threshold).groupby(ROWS["label"]).mean()
    wrong = (1 - prevalence) * accepted[0]
    coverage = wrong + prevalence * accepted[1]
    return coverage, wrong / coverage


def graded(project, threshold):
    project.calibrate()
    return " ".join(project.cli("report", "g", "--current", threshold, "-o", project.path / "g.html").out.split())


@pytest.fixture
def project(scores_project):
    scores_project.write("scores.csv", ROWS)
    return scores_project.add("target = { error = 0.05 }")


@pytest.mark.parametrize("prevalence", [0.02, 0.5, 0.9])
def test_grade_gives_coverage_and_error_at_the_stated_share(prevalence):
    grade = gatecal.calibrate(ROWS, error=0.05, prevalence=prevalence).grade(1.9)
    assert (grade.coverage, grade.error_rate) == pytest.approx(in_traffic(1.9, prevalence))
    assert grade.error_bound > grade.error_rate


def test_a_threshold_that_suits_the_sample_misses_the_target_where_positives_are_rare(project):
    assert "within the targets" in graded(project, 1.9)
    sentence = graded(project.add("prevalence = 0.02"), 1.9)
    assert f"{in_traffic(1.9, 0.02)[1]:.1%} are wrong, where 2% of all rows are positives. It misses" in sentence
    assert "within the targets" not in (project.path / "g.html").read_text()


def test_the_share_that_the_traffic_shows_counts_too(project):
    random = np.random.default_rng(1)
    project.write("traffic.csv", pd.DataFrame({"score": random.normal(size=5000) + 4 * (random.random(5000) < 0.05)}))
    assert "It misses" in graded(project.add('traffic = "traffic.csv"'), 1.9)


def test_no_false_accept_among_too_few_negatives_is_not_called_within_the_target(project):
    above_every_negative = ROWS["score"][ROWS["label"] == 0].max() + 0.01
    project.edit("error = 0.05", "error = 0.05, frr = 0.5").add("prevalence = 0.002")
    assert "too few to show" in graded(project, above_every_negative)


def test_compare_gives_the_error_at_the_stated_share(project):
    point = project.add("prevalence = 0.1").calibrate()["operating_point"]
    (row,) = gatecal.Project(project.file).compare("g").to_json()["rows"]
    assert (row["coverage"], row["error_rate"]) == pytest.approx(in_traffic(point["t_high"], 0.1))
