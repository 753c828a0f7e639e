"""Slices, types of negative and the second stage."""

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate
from tests.helpers import score_rows


@pytest.fixture
def sliced(scores_project):
    high = score_rows(100, seed=1).assign(slice="high", score=lambda rows: rows["score"] + 3)
    rows = pd.concat([score_rows().assign(slice="low"), high, score_rows(10, seed=2).assign(slice="rare")])
    scores_project.write("scores.csv", rows)
    return scores_project, rows


def test_slices_show_their_spread_and_warn(sliced):
    project, rows = sliced
    record = project.calibrate()
    high = rows.query("slice == 'high' and label == 0")["score"]
    assert record["slices"]["high"]["global_far"] == (high >= record["operating_point"]["t_high"]).mean()
    assert record["threshold_spread"] == pytest.approx(3, abs=0.4)
    assert (record["slices"]["high"]["breaks"], record["slices"]["rare"]["breaks"]) == (["far"], [])
    assert "break the target in slice high" in project.cli("show", "g").out


def test_alike_slices_do_not_warn(scores_project):
    scores_project.write("scores.csv", score_rows(2000).assign(slice=list("abcdefghij") * 400))
    assert [entry["breaks"] for entry in scores_project.calibrate()["slices"].values()] == [[]] * 10


def test_per_slice_serves_own_cuts_and_says_when_it_cannot(sliced):
    project, rows = sliced
    project.add("per_slice = true").calibrate()
    gate = Gate.open(project.file, "g")
    decisions = {name: gate.decide(2.5, slice=name) for name in ("low", "high", "rare", "new")}
    assert [decision.action for decision in decisions.values()] == ["accept", "reject", "escalate", "escalate"]
    assert "too small" in decisions["rare"].reason
    assert "unknown" in decisions["new"].reason
    rows["action"] = gate.decide_many(rows["score"], slices=rows["slice"])
    assert rows["action"].tolist() == [gate.decide(row.score, slice=row.slice).action for row in rows.itertuples()]
    assert (
        rows.query("label == 0 and slice != 'rare'")
        .groupby("slice")["action"]
        .agg(lambda found: (found == "accept").mean())
        <= 0.05
    ).all()
    assert "slices_meet_target" not in project.cli("show", "g").out


def test_rates_by_type_of_negative(scores_project):
    hard = (
        score_rows(30, seed=1)
        .query("label == 0")
        .assign(negative_type="negation", score=lambda rows: rows["score"] + 1.5)
    )
    scores_project.write("scores.csv", pd.concat([score_rows().assign(negative_type="swap"), hard]))
    record = scores_project.calibrate()
    types = record["negative_types"]
    assert (
        types["negation"]["far"] == (hard["score"] >= record["operating_point"]["t_high"]).mean() > types["swap"]["far"]
    )
    assert (types["negation"]["n"], types["swap"]["n"]) == (30, 300)


def with_second_score(project, shift, sign=1):
    rows = score_rows(900, shift=1).assign(
        judge=score_rows(900, shift, seed=5)["score"], score=lambda rows: sign * rows["score"]
    )
    project.add(f'lower_is_better = {str(sign < 0).lower()}\nsecond_stage = {{ column = "judge" }}').write(
        "scores.csv", rows
    )
    return rows, project.calibrate()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_second_score_closes_the_band_and_is_asked_for_only_inside_it(scores_project, sign):
    rows, record = with_second_score(scores_project, shift=4, sign=sign)
    assert record["verdict"] == "certified"
    assert record["second_stage"]["ambiguity_fraction"] < 0.05 < 0.7 < record["ambiguity_fraction"]
    gate, asked = Gate.open(scores_project.file, "g"), []
    actions = [
        gate.decide(row.score, second=lambda row=row: asked.append(row.Index) or row.judge).action
        for row in rows.itertuples()
    ]
    assert asked == np.flatnonzero(gate.decide_many(rows["score"]) == "escalate").tolist()
    assert actions == list(gate.decide_many(rows["score"], second=rows["judge"]))
    assert actions == list(gate.decide_many(rows["score"], second=lambda needed: rows["judge"][needed]))
    scores_project.cli("apply", "g", scores_project.path / "scores.csv", "-o", scores_project.path / "out.csv")
    assert actions == scores_project.read("out.csv")["action"].tolist()
    assert gate.decide(rows["score"][asked[0]], second=np.nan).action == "escalate"
    assert scores_project.cli("verify", "--deep", "--json").json["problems"] == []
    point = record["operating_point"]
    today = {"far": point["far"], "frr": point["frr"], "auc": record["auc"]}
    assert scores_project.status()["checks"]["promise"]["figures"] == today


def test_a_second_stage_that_does_not_help_is_reported_and_not_used(scores_project):
    _, record = with_second_score(scores_project, shift=0)
    assert not record["second_stage"]["used"]
    assert record["operating_point"]["second_cuts"] is None
    result = scores_project.cli("run")
    assert result.code == 0
    assert "does not help" in result.out
    assert (
        Gate.open(scores_project.file, "g").decide(0.5, second=lambda: pytest.fail("it was asked")).action == "escalate"
    )
