"""A worse record is never promoted unseen: `require`, the warning without it, `check` and `diff`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import gatecal
from gatecal.record.schema import Record
from gatecal.release.lineage.figure_changes import changes
from gatecal.release.regression import losses
from gatecal.stats.separation import auc_difference
from gatecal.store.artifacts import Store
from tests.helpers import (
    SCORES_GATE,
    assert_at_most_five_percent,
    assert_no_step_is_miswired,
    cli,
    pool_rows,
    query_rows,
    score_rows,
    webhook,
)

GOOD, BAD = score_rows(shift=4.5), score_rows(shift=1.45, seed=1)


@pytest.fixture
def project(scores_project):
    scores_project.write("scores.csv", GOOD)
    scores_project.calibrate()
    return scores_project


def saved(project, name, gate="g"):
    (project.path / name).write_text(project.cli("show", gate, "--json").out)
    return project.path / name


def test_a_record_that_breaks_require_waits_until_it_is_promoted_by_hand(project):
    good = project.status()["record"]
    project.add("require = { max_escalated = 0.3 }").write("scores.csv", BAD)
    for _ in range(2):
        result = project.cli("run", "--json")
        (run,) = result.json["gates"]
        assert (result.code, run["result"], run["promoted"]) == (1, "candidate", False)
        assert "breaks max_escalated = 0.3" in run["error"]
        assert project.status()["record"] == good
    assert f"gatecal promote g {run['record']}" in project.status()["notes"][0]
    assert project.cli("promote", "g", run["record"]).code == 0
    assert (project.cli("run").code, project.status()["code"], project.status()["record"]) == (0, 0, run["record"])
    assert not project.status()["checks"]["require"]["blocking"]


@pytest.mark.parametrize("key", ["max_escalated", "min_coverage", "max_coverage_drop", "max_auc_drop"])
def test_each_limit_holds_back_only_what_is_past_it(project, key):
    old, new = project.cli("show", "g", "--json").json, gatecal.calibrate(BAD).record
    figure = {
        "max_escalated": new["ambiguity_fraction"],
        "min_coverage": new["coverage"],
        "max_coverage_drop": old["coverage"] - new["coverage"],
        "max_auc_drop": old["auc"] - new["auc"],
    }[key]
    tighter = figure + (0.001 if key.startswith("min") else -0.001)
    project.add(f"require.{key} = {tighter!r}").write("scores.csv", BAD)
    project.calibrate()
    assert project.status()["record"] == old["id"]
    project.edit(repr(tighter), repr(figure)).calibrate()
    assert project.status()["record"] == new["id"]


def test_a_limit_that_the_current_record_breaks_is_a_finding_that_promote_overrules(project):
    project.add("require.min_coverage = 0.9")
    assert project.status()["code"] == project.cli("run").code == 1
    assert project.cli("promote", "g", project.status()["record"], "--json").json["promoted"]
    assert project.status()["code"] == project.cli("run").code == 0


def test_without_require_a_large_drop_is_promoted_with_a_warning_and_one_notification(project):
    project.write("scores.csv", BAD)
    with webhook(project) as received:
        worse = project.calibrate()["id"]
        project.calibrate()
    status = project.status()
    assert (status["record"], status["code"], status["checks"]["no_regression"]["passed"]) == (worse, 0, False)
    assert [message["event"] for message in received] == ["promotion", "regression"]
    assert "The AUC fell from 1.000 to 0.842" in received[1]["text"]


def test_check_fails_a_worse_gate_and_stores_no_record(project):
    before = {path: content for path, content in project.stored_files().items() if "gates" in path.parts}
    assert project.cli("check").code == 0
    project.write("scores.csv", score_rows(shift=4.5, seed=5))
    assert project.cli("check", "--json").json["ok"]
    project.write("scores.csv", BAD)
    result = project.cli("check", "--json")
    assert (result.code, result.json["ok"], len(result.json["gates"][0]["findings"])) == (1, False, 3)
    assert "| AUC | 1.000 | 0.842" in project.cli("check", "--markdown").out
    assert "AUC fell" in project.cli("check").out
    assert before == {path: content for path, content in project.stored_files().items() if "gates" in path.parts}


@pytest.mark.parametrize(
    ("rows", "setting", "code", "finding"),
    [
        (score_rows(size=40, shift=5), "", 1, "not certified"),
        (score_rows(shift=0), "", 1, "uninformative"),
        (GOOD, "require.min_coverage = 0.9", 1, "breaks min_coverage"),
        (GOOD.assign(label="``` @all"), "", 2, "unknown label"),
    ],
)
def test_check_needs_no_baseline_to_fail(scores_project, rows, setting, code, finding):
    scores_project.add(setting).write("scores.csv", rows)
    result = scores_project.cli("check", "--markdown")
    assert result.code == code
    assert finding in result.out
    assert ("````text" in result.out) == (code == 2)


def test_a_baseline_goes_to_the_gate_that_it_names(project, tmp_path):
    baseline = saved(project, "g.json")
    project.add(SCORES_GATE.replace("gates.g", "gates.other")).write("scores.csv", BAD)
    project.calibrate()
    found = project.cli("check", "--baseline", baseline, "--json").json
    assert [(gate["gate"], gate["ok"]) for gate in found["gates"]] == [("g", False), ("other", True)]
    assert project.cli("check", "other", "--baseline", baseline).code == 1
    assert project.cli("check", "--baseline", tmp_path / "none.json").code == 2


def test_diff_takes_record_files_with_or_without_a_project(project, tmp_path, monkeypatch):
    old = saved(project, "old.json")
    project.write("scores.csv", BAD)
    project.calibrate()
    new, expected = saved(project, "new.json"), project.cli("diff", "g", "--json").json
    assert expected["figures"]["auc"]["interval"][1] < -0.1
    assert not expected["figures"]["auc"]["paired"]
    for arguments in (["g", old], ["g", old, new], [old, new], ["g", old, expected["new"][:6]]):
        assert project.cli("diff", *arguments, "--json").json == expected
    monkeypatch.chdir(tmp_path)
    assert cli("diff", old, new, "--json").json["figures"] == expected["figures"]
    assert "95% interval" in cli("diff", old, new).out
    assert cli("diff", old).code == 2


def test_the_same_rows_get_a_paired_interval_which_is_narrower(pool_project):
    pool_project.write("queries.parquet", query_rows(600))
    old = Record.of(pool_project.calibrate())
    pool_project.write("pool.parquet", pool_rows()[:300])
    new, found = Record.of(pool_project.calibrate()), pool_project.cli("diff", "g", "--json").json["figures"]
    for name, unpaired in changes(None, old, new).items():
        low, high = found[name]["interval"]
        assert found[name]["paired"]
        assert (low + high) / 2 == pytest.approx(found[name]["change"])
        assert high - low < 0.7 * (unpaired.high - unpaired.low)


@pytest.mark.parametrize("case", ["rescored", "other rows", "both sorted"])
def test_files_of_scores_are_paired_only_if_they_hold_the_same_rows(scores_project, case):
    first, second = score_rows(), score_rows(seed=1)
    if case == "rescored":
        second["score"] = first["score"] + 0.3 * (second["score"] - 2 * second["label"])
    for rows in (first, second):
        scores_project.write("scores.csv", rows.sort_values(["label", "score"]) if case == "both sorted" else rows)
        scores_project.calibrate()
    assert scores_project.cli("diff", "g", "--json").json["figures"]["auc"]["paired"] == (case == "rescored")


def test_the_paired_auc_interval_agrees_with_a_bootstrap_and_covers_the_truth():
    random, label = np.random.default_rng(0), np.arange(400) < 150

    def sample():
        before = random.normal(2 * label)
        return before, before + random.normal(0, 0.5, 400)

    before, after = (scores.round(1) for scores in sample())  # with ties
    change, variance = auc_difference(before, after, label)
    assert change == pytest.approx(roc_auc_score(label, after) - roc_auc_score(label, before))
    draws = (np.r_[random.integers(150, size=150), random.integers(150, 400, 250)] for _ in range(300))
    spread = np.std([roc_auc_score(label, after[rows]) - roc_auc_score(label, before[rows]) for rows in draws])
    assert variance**0.5 == pytest.approx(spread, rel=0.12)
    truth = stats.norm.cdf(2 / 2.5**0.5) - stats.norm.cdf(2 / 2**0.5)
    found = [auc_difference(*sample(), label) for _ in range(2000)]
    assert_at_most_five_percent([abs(change - truth) > 1.96 * variance**0.5 for change, variance in found], "DeLong")


@pytest.mark.slow
@pytest.mark.parametrize("more_negatives", [0, 900])
def test_a_fresh_sample_of_the_same_gate_is_seldom_called_worse(tmp_path, more_negatives):
    def record(seed, extra=0):
        rows = pd.concat([score_rows(seed=seed), score_rows(extra, seed=seed + 5000)[extra:]])
        return Record.of(gatecal.calibrate(rows).record)

    old, new = [record(seed) for seed in range(40)], [record(seed, more_negatives) for seed in range(40, 80)]
    alarms = [bool(losses(Store(tmp_path), old[i], new[(i + j) % 40])) for i in range(40) for j in range(10)]
    assert_no_step_is_miswired(alarms, "false regressions")


def test_in_a_notebook_a_broken_limit_warns():
    with pytest.warns(gatecal.GatecalWarning, match="breaks max_escalated = 0.3"):
        gatecal.calibrate(BAD, require={"max_escalated": 0.3})
