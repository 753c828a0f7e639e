"""One suite over every kind of gate: calibration, `apply` and the runtime share one scorer and one policy."""

import numpy as np
import pytest

from gatecal.kinds.registry import KINDS
from gatecal.project.kind_settings import GATES
from gatecal.record.policy import Policy
from gatecal.scoring.scorer import Scorer
from tests.helpers import SCORES_GATE, VECTOR_GATE, VECTOR_PAIR_GATE, pool_rows, query_rows, score_rows, vector_pairs


@pytest.fixture(params=[name for name, kind in KINDS.items() if not kind.trains_its_own_score])
def project(request, folder):
    pairs = vector_pairs(score_rows()["score"] / 8, np.random.default_rng(0)).join(score_rows()["label"])
    text, name, rows = {
        "scores": (SCORES_GATE, "scores.csv", score_rows()),
        "pair": (VECTOR_PAIR_GATE, "pairs.parquet", pairs),
        "pool": (VECTOR_GATE, "queries.parquet", query_rows()),
    }[request.param]
    folder.write("pool.parquet", pool_rows())
    folder.labelled = folder.configure(text).write(name, rows)
    return folder


def applied(project):
    project.cli("apply", "g", project.labelled, "-o", project.path / "out.parquet")
    return project.read("out.parquet")


def test_every_kind_has_its_table_in_the_project_file():
    assert {table.model_fields["kind"].default for table in GATES} == set(KINDS)


def test_one_function_scores(project, monkeypatch):
    score = Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *arguments: score(*arguments) - 100)
    gate, rows = project.gate(), applied(project)
    assert gate.record["positive_set"]["mean"] == pytest.approx(rows["score"][rows["label"].astype(int) == 1].mean())
    assert rows["score"].max() < -90
    if gate.record["metric"]:
        assert gate.score_pair([1, 0], [1, 0]) == -99
    if gate.record["attention"]:
        assert gate.score_neighbours([0.5]) == -99.5


def test_one_function_decides(project, monkeypatch):
    decide = Policy.decide
    monkeypatch.setattr(Policy, "decide", lambda *given, **named: decide(*given, **named)[::-1])  # swaps the two
    gate, rows = project.gate(), applied(project)
    assert (
        gate.record["operating_point"]["far"]
        == (rows["action"][rows["label"].astype(int) == 0] == "accept").mean()
        > 0.2
    )
    assert (
        list(gate.decide_many(rows["score"]))
        == [gate.decide(score).action for score in rows["score"]]
        == list(rows["action"])
    )
