"""The drift checks, as `status` reports them."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import clustered, pool_rows, query_rows, score_rows


def test_a_broken_promise_is_a_finding_below_the_growth_factor(pool_project):
    record = pool_project.calibrate()
    assert pool_project.status()["checks"]["promise"]["figures"]["far"] == record["operating_point"]["far"]
    lures = query_rows().query("label == 0")[:40].assign(vector=lambda rows: rows["vector"] + 0.01, answer="new")
    pool_project.write("pool.parquet", pd.concat([pool_rows(), lures.drop(columns="label")]))
    status = pool_project.status()
    assert (status["state"], status["code"]) == ("fresh", 1)
    assert status["checks"]["promise"]["figures"]["far"] >= 40 / 300
    assert "broken" in status["checks"]["promise"]["message"]


def test_movement_tells_what_the_old_cuts_would_have_cost(scores_project):
    old = scores_project.calibrate()["operating_point"]
    rows = score_rows().assign(score=lambda rows: rows["score"] + 1)
    scores_project.write("scores.csv", rows)
    scores_project.calibrate()
    status = scores_project.status()
    movement = status["checks"]["movement"]
    assert status["code"] == 0
    assert not movement["passed"]
    assert movement["figures"]["t_high_moved"] == pytest.approx(1)
    assert movement["figures"]["far"] == (rows.query("label == 0")["score"] >= old["t_high"]).mean()


def test_traffic_needs_significance_and_size_and_only_warns(scores_project):
    def passes(size, mean):
        scores_project.write("traffic.csv", pd.DataFrame({"score": np.random.default_rng(size).normal(mean, 1, size)}))
        status = scores_project.status()
        assert status["code"] == 0
        return status["checks"]["traffic"]["passed"]

    scores_project.write("traffic.csv", pd.DataFrame({"score": np.random.default_rng(0).normal(0, 1, 10_000)}))
    scores_project.add('traffic = "traffic.csv"').calibrate()
    assert [passes(9_000, 0.09), passes(8, 0.5), passes(500, 0.5)] == [True, True, False]


def test_a_missing_traffic_file_warns_and_does_not_stop_calibration(scores_project):
    result = scores_project.add('traffic = "later.csv"').cli("run")
    assert result.code == 0
    assert "later.csv" in result.out


def test_an_audit_fails_only_on_evidence(pool_project):
    pool_project.add('audit = "audit.parquet"').calibrate()
    close_negatives = clustered(60, range(20), seed=5).assign(label=0, answer="")
    for rows, code in ((query_rows(seed=8), 0), (close_negatives[:1], 0), (close_negatives, 1)):
        pool_project.write("audit.parquet", rows)
        status = pool_project.status()
        assert (status["code"], status["checks"]["audit"]["passed"]) == (code, not code)


def test_old_negatives_become_positives_or_are_offered_for_review(text_project):
    pool, queries = text_project.read("faq.csv"), text_project.read("queries.csv")
    late = pool["answer"].isin(pool["answer"].unique()[:10])
    uncovered = queries["answer"].isin(pool["answer"][late])
    text_project.write("faq.csv", pool[~late])
    text_project.write("queries.csv", queries.assign(label=queries["label"].where(~uncovered, 0)))
    text_project.calibrate("router")
    assert text_project.status("router")["checks"]["label_age"]["passed"]
    text_project.write("faq.csv", pool)
    assert text_project.calibrate("router")["tallies"]["relabelled"] == uncovered.sum()
    assert "fresh labelled sample is due" in text_project.status("router")["checks"]["label_age"]["message"]

    text_project.write("queries.csv", text_project.read("queries.csv").drop(columns="answer"))
    for rows in (pool[~late], pool):
        text_project.write("faq.csv", rows)
        text_project.calibrate("router")
    status = text_project.status("router")
    sheet = pd.read_csv(status["checks"]["label_age"]["figures"]["review_sheet"])
    assert status["code"] == 0
    assert sheet["label"].isna().all()
    assert sheet["text"][:10].isin(queries["text"][uncovered]).sum() >= 8


def test_the_load_curve_and_headroom(pool_project):
    plain = pool_project.calibrate()
    curve = plain["load_curve"]
    assert [point["pool_size"] / 400 for point in curve] == pytest.approx([0.05, 0.1, 0.25, 0.5, 1], abs=0.06)
    assert [point["far"] for point in curve] == sorted(point["far"] for point in curve)
    assert (curve[-1]["far"], curve[-1]["auc"]) == (plain["operating_point"]["far"], plain["auc"])
    roomy = pool_project.add("headroom = true").calibrate()["operating_point"]
    assert roomy["far_bound"] <= 0.04 < plain["operating_point"]["far_bound"]
    assert roomy["target"]["far"] == 0.05
