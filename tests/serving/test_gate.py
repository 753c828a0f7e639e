"""`gatecal.Gate` in a service."""

import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gatecal import Gate, GatecalError, StaleGateError, StaleGateWarning
from tests.helpers import query_rows, score_rows, wait_for


def saved(project, gate="g"):
    path = project.path / "record.json"
    path.write_text(json.dumps(project.calibrate(gate)))
    return path


def test_it_loads_nothing_heavy(scores_project):
    scores_project.calibrate()
    program = (
        "import sys; from gatecal import Gate; gate = Gate.open('gatecal.toml', 'g');"
        "print(gate.decide(9).action, *gate.decide_many([-9]), *{name.split('.')[0] for name in sys.modules})"
    )
    words = subprocess.check_output([sys.executable, "-c", program], cwd=scores_project.path, text=True).split()
    assert words[:2] == ["accept", "reject"]
    assert not {"dagster", "pandas", "faiss", "scipy", "onnxruntime", "pydantic", "pyarrow"} & set(words)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_score_and_many_agree_with_the_record(scores_project, sign):
    rows = score_rows().assign(score=lambda rows: sign * rows["score"])
    scores_project.add(f"lower_is_better = {str(sign < 0).lower()}").write("scores.csv", rows)
    gate = Gate.load(saved(scores_project))
    point, actions = gate.record["operating_point"], gate.decide_many(rows["score"])
    assert list(actions) == [gate.decide(score).action for score in rows["score"]]
    assert np.mean(actions[rows["label"] == 0] == "accept") == point["far"]
    assert np.mean(actions[rows["label"] == 1] == "reject") == point["frr"]
    assert list(gate.decide_many([point["t_low"], point["t_high"]]))[::sign] == ["escalate", "accept"]
    missing = [np.nan, np.inf, -np.inf, None, np.finfo("f").max, np.finfo("f").min]
    assert {gate.decide(score).action for score in missing} == set(gate.decide_many(missing)) == {"escalate"}
    assert gate.decide(9 * sign).record == gate.record["id"]
    assert gate.decide(9 * sign, truncated=True).action == "escalate"


def test_zero_vectors_and_missing_neighbours_have_no_score(pool_project):
    gate = Gate.load(saved(pool_project))
    assert gate.score_pair([1, 0], [2, 0]) == 1
    scores = [
        gate.score_pair([0, 0], [1, 0]),
        gate.score_neighbours([]),
        gate.score_neighbours([-3.4028235e38]),
        gate.score_neighbours([0.0, 0.0]),
    ]
    assert np.isnan(scores).all()


@pytest.mark.parametrize(
    ("live", "reason"),
    [
        ({"space_version": "other"}, "model"),
        ({"corpus_snapshot": "other"}, "corpus"),
        ({"pool_size": 500}, "growth"),
        ({"metric": "dot"}, "settings"),
        ({"query_type": "long"}, "settings"),
    ],
)
def test_a_mismatch_warns_once_and_escalates(pool_project, live, reason):
    path = saved(pool_project.add('query_type = "short"'))
    record = json.loads(path.read_text())
    matching = {
        "space_version": record["space_version"],
        "corpus_snapshot": record["corpus_snapshot"]["id"],
        "pool_size": 499,
        "metric": "cosine",
        "query_type": "short",
    }
    with pytest.warns(StaleGateWarning) as caught:
        gate = Gate.load(path, **matching | live)
        assert [gate.decide(0.99).action, *gate.decide_many([0.99, 0.0])] == ["escalate"] * 3
    assert len(caught) == 1
    assert gate.stale == [reason]
    gate.update(**matching)
    assert gate.decide(0.99).action == "accept"
    with pytest.warns(StaleGateWarning):
        assert Gate.load(path, on_stale="warn", **live).decide(0.99).action == "accept"
    with pytest.raises(StaleGateError):
        Gate.load(path, on_stale="raise", **live)


def test_probing_tells_the_services_model_from_another(text_project):
    path = saved(text_project, "dedup")
    with text_project.workspace() as workspace:
        encoder = workspace.engine.loaded(workspace.models.of_gate("dedup"))
    assert Gate.load(path, embed=lambda texts: encoder.encode(texts).vectors.astype(np.float16) * 3).stale == []
    with pytest.warns(StaleGateWarning):
        assert Gate.load(
            path, embed=lambda texts: encoder.encode([f"query: {text}" for text in texts]).vectors
        ).stale == ["model"]


def test_open_follows_promotions_until_the_score_changes(pool_project):
    pool_project.calibrate()
    gate = Gate.open(pool_project.file, "g")
    pool_project.write("queries.parquet", query_rows(seed=3))
    followed = pool_project.add("beta = 5").calibrate()["id"]  # top1 does not depend on beta
    assert gate.decide(0.5).record == followed
    pool_project.add('statistic = "support"').calibrate()
    with pytest.warns(StaleGateWarning, match="another statistic"):
        assert gate.decide(0.5).record == followed
    gate = Gate.open(pool_project.file, "g")
    pool_project.edit("beta = 5", "beta = 6").calibrate()
    with pytest.warns(StaleGateWarning, match="another beta"):
        assert gate.record["attention"]["beta"] == 5


def test_threads_see_whole_records_while_promotions_happen(scores_project):
    low = scores_project.calibrate()["id"]
    scores_project.write("scores.csv", score_rows().assign(score=lambda rows: rows["score"] + 20))
    high = scores_project.calibrate()["id"]
    gate, seen, promoting = Gate.open(scores_project.file, "g"), set(), True

    def decide():
        while promoting:
            decision = gate.decide(10)
            seen.add((decision.record, decision.action))

    with ThreadPoolExecutor(3) as threads, warnings.catch_warnings(action="error", category=StaleGateWarning):
        warnings.filterwarnings("ignore", ".*the labelled rows changed")  # which is true of the first record
        deciding = [threads.submit(decide) for _ in range(3)]
        try:
            for record in (low, high, low):
                scores_project.cli("promote", "g", record)
                wait_for(lambda record=record: record in dict(set(seen)), "a thread to get its turn")
        finally:
            promoting = False
        for thread in deciding:
            thread.result()
    assert seen == {(low, "accept"), (high, "reject")}


def test_an_altered_or_newer_record_is_refused(scores_project):
    path = saved(scores_project)
    record = json.loads(path.read_text())
    for change, message in (({"auc": 0.99}, "damaged"), ({"schema_version": 2}, "newer")):
        path.write_text(json.dumps(record | change))
        with pytest.raises(GatecalError, match=message):
            Gate.load(path)


def test_a_provisional_record_is_served_with_a_word(scores_project):
    scores_project.write("scores.csv", score_rows(20))
    scores_project.calibrate()
    with pytest.warns(StaleGateWarning, match="provisional") as warned:
        gate = Gate.open(scores_project.file, "g")
        assert [gate.decide(9).action for _ in range(3)] == ["accept"] * 3
    assert len(warned) == 1
