"""A log counts requests: a text that is a fifth of the traffic is a fifth of the bound and of the audit."""

import numpy as np
import pytest

from benchmarks.zipf import Traffic, served_errors
from gatecal import Gate

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")


def label(project, traffic, count, **options):
    rows = project.label("g", count=count, **options)
    assert rows["queue_id"].is_unique
    return project.label("g", take=rows.assign(label=traffic.judge(rows)))


def with_two_common_errors(traffic):
    """Two texts that score well and get a wrong answer are a fifth of the requests."""
    wrong = traffic.texts.query("not right").nlargest(2, "score").index
    weights = np.full(len(traffic.texts), 0.8 / (len(traffic.texts) - 2))
    weights[wrong] = 0.1
    return traffic.weighted(weights)


def test_two_common_wrong_texts_are_not_certified_away(folder):
    traffic = with_two_common_errors(Traffic.of(seed=0))
    project = traffic.project(folder.path, requests=8000)
    for _ in range(4):
        label(project, traffic, 100)
    folder.calibrate()
    assert traffic.served(Gate.open(folder.file, "g")).error <= 0.05


def test_the_audit_counts_each_request_and_asks_for_each_text_once(folder):
    even = Traffic.of(seed=0).weighted(np.ones(Traffic.TEXTS))
    project = even.project(folder.path, requests=4000)
    assert [label(project, even, 100).certified for _ in range(4)][-1]
    folder.calibrate()
    gate, later = Gate.open(folder.file, "g", log=folder.path / "log"), with_two_common_errors(even)
    assert (
        even.served(plain := Gate.open(folder.file, "g", on_stale="warn")).error
        <= 0.05
        < 0.2
        < later.served(plain).error
    )
    gate.ask_many(later.requests(2000)), gate.flush()
    project.label("g", audit=True, count=100)  # a sheet that nobody fills in shows nothing
    assert folder.status()["checks"]["audit"]["figures"] == {"doubt": "not measured"}
    label(project, later, 100, audit=True)
    audit = folder.status()["checks"]["audit"]
    assert not audit["passed"]
    assert audit["figures"]["rows"] > 130
    assert audit["figures"]["error"] == pytest.approx(later.served(plain).error, abs=0.1)


@pytest.mark.slow
def test_zipf_traffic_through_the_served_gate(tmp_path):
    found = [served_errors(tmp_path / str(seed), seed) for seed in range(40)]
    print(f"Zipf traffic: median coverage {np.median([one.coverage for one in found]):.0%}")
    assert np.mean([one.error > 0.05 for one in found]) <= 0.05
    assert np.median([one.coverage for one in found]) > 0.2
