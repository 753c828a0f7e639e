"""The audit and the traffic check speak up, at a cost that follows what the log has gained."""

import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.changing import labels_until_the_audit_fails
from gatecal import Gate, Project
from gatecal.stats.rise import rate_has_risen, start_of_rise
from tests import topics
from tests.helpers import Folder
from tests.topics import asked, give_labels, items, requests, texts

pytestmark = [
    pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"),
    pytest.mark.xdist_group("watching"),
]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    project = topics.with_a_log(Folder(tmp_path_factory.mktemp("watched")), topics.ROUTER)
    project.write("pool.csv", items(400))
    give_labels(project, 300)
    project.calibrate()
    assert project.status()["code"] == 0
    return project


@pytest.fixture
def router(certified, tmp_path):
    return Folder(shutil.copytree(certified.path, tmp_path / "project"))


def append(project, rows):
    rows.to_csv(project.path / "log" / "first.csv", mode="a", header=False, index=False)


def test_the_detectors_by_their_definition():
    errors = np.random.default_rng(0).random(3000) < np.r_[[0.05] * 2000, [0.2] * 1000]
    higher, evidence, means = np.array([0.1, 0.2, 0.5]), np.zeros(3), []
    for is_error in errors:
        evidence = (evidence + 1e-4) * (higher / 0.05 if is_error else (1 - higher) / 0.95)
        means.append(evidence.mean())
    end = np.argmax(np.array(means) >= 20)
    assert rate_has_risen(errors[: end + 1], 0.05, 0.95)
    assert not rate_has_risen(errors[:end], 0.05, 0.95)
    assert abs(start_of_rise(errors[: end + 1], 0.05) - 2000) < 40


@pytest.mark.parametrize(("rate", "most"), [(0.1, 400), (0.2, 80), (0.5, 16)])
def test_a_higher_rate_takes_few_labels(rate, most):
    assert np.median(list(labels_until_the_audit_fails(rate, runs=300))) <= most


def test_a_good_audit_is_not_measured_again_after_a_month(router, monkeypatch):
    give_labels(router, 20, judge=lambda rows: 1, audit=True)
    assert "Not measured" not in router.status()["checks"]["audit"]["message"]
    monkeypatch.setattr("gatecal.release.evidence.RECENT_DAYS", 0)
    shutil.rmtree(router.store / "cache" / "memos")
    assert "Not measured" in router.status()["checks"]["audit"]["message"]


def test_the_audit_is_not_measured_then_warns_however_old_it_gets(router, monkeypatch):
    assert "Not measured" in router.cli("status").out
    give_labels(router, 100, judge=lambda rows: np.arange(len(rows)) % 8 != 0, audit=True)
    status = router.status()
    audit = status["checks"]["audit"]
    assert (status["health"], status["code"], audit["passed"], audit["blocking"]) == ("broken", 1, False, False)
    assert audit["figures"]["recent_interval"][0] > 0.05
    assert "95% interval" in audit["message"]
    monkeypatch.setattr("gatecal.release.evidence.RECENT_DAYS", 0)
    shutil.rmtree(router.store / "cache" / "memos")
    assert router.status()["checks"]["audit"] == audit


def test_after_a_failed_audit_a_queue_on_the_traffic_since_certifies_again(router):
    gate = Gate.open(router.file, "g")
    append(router, requests(4000, "healthy"))
    give_labels(router, 60, audit=True)
    append(router, pd.concat([requests(1500, "changed"), texts(1500, "changed too", range(100, 120))]))
    give_labels(router, 30, judge=lambda rows: np.arange(len(rows)) % 3 == 0, audit=True)
    assert asked(gate).empty
    assert "label g --restart" in router.status()["checks"]["audit"]["message"]
    assert Project(router.file).label("g", restart=True)["text"].str.contains("changed").all()
    give_labels(router, 300)
    assert router.calibrate()["queue"]["rows"] == 3000
    assert len(asked(gate)) > 300


def test_a_long_healthy_log_does_not_hide_a_shift(router):
    append(router, requests(20_000, "healthy"))
    assert router.status()["checks"]["traffic"]["passed"]
    append(router, texts(600, "shifted", range(100, 120)))
    assert router.status()["checks"]["traffic"]["message"].startswith("Recent traffic differs")


@pytest.mark.parametrize("has_labelled_file", [False, True])
def test_ten_more_requests_cost_ten_texts_and_kilobytes(router, has_labelled_file):
    from gatecal.release.status import gate_status

    def size():
        return sum(path.stat().st_size for path in router.store.rglob("*") if path.is_file())

    append(router, requests(12_000, "earlier"))
    if has_labelled_file:
        queries = requests(1000, "labelled").to_frame()
        router.write("queries.csv", queries.assign(label=(queries["text"].map(topics.topic_of) < 100) * 1))
        router.add('data = "queries.csv"').calibrate()
    assert router.status()["code"] == 0
    before = size()
    append(router, requests(10, "later"))
    with router.workspace() as workspace:
        assert gate_status(workspace, "g")[1] == 0
        assert workspace.models.embedded == 10
    assert size() - before < 30_000
