"""Nothing automatic makes a gate useless, and nothing keeps a gate that is known to be wrong."""

import pandas as pd
import pytest

from benchmarks.logs import LOGS
from gatecal import Project
from gatecal.labels.dispatcher import Dispatcher
from gatecal.labels.entries import UNDONE
from tests.helpers import pool_rows, query_rows, score_rows

WEAKER = {
    "is not certified": lambda project: project.write("scores.csv", score_rows(58)),
    "under half": lambda project: project.add("target = { far = 0.001 }").write("scores.csv", score_rows(6000)),
}


@pytest.mark.parametrize("fault", WEAKER)
def test_a_much_weaker_record_waits_and_can_be_promoted_by_hand(scores_project, fault):
    first = scores_project.calibrate()["id"]
    WEAKER[fault](scores_project)
    second = scores_project.calibrate()["id"]
    status = scores_project.status()
    assert status["record"] == first != second
    assert fault in status["notes"][0]
    assert second in status["notes"][0]
    assert Project(scores_project.file).promote("g", second).promoted


def test_it_does_not_wait_for_a_record_that_cannot_be_served(pool_project):
    pool_project.calibrate()
    pool_project.write("pool.parquet", pool_rows(seed=5))
    pool_project.write("queries.parquet", query_rows(30))
    assert pool_project.calibrate()["verdict"] == "provisional"
    status = pool_project.status()
    assert status["state"] == "holding"
    assert status["labels_needed"] > 0
    record = pool_project.edit('revision = "1"', 'revision = "2"').calibrate()  # nobody can make the old vectors now
    assert record["verdict"] == "provisional"
    assert pool_project.status()["record"] == record["id"]


def test_it_does_not_wait_for_a_record_that_the_new_labels_refute(scores_project):
    scores_project.calibrate()
    scores_project.write("scores.csv", score_rows(50).assign(score=lambda rows: rows["score"] + 2))
    record = scores_project.calibrate()
    assert record["verdict"] == "provisional"
    assert scores_project.status()["record"] == record["id"]


@pytest.mark.parametrize("change", ["one missing label", "a new queue", "many corrections"])
def test_a_queue_keeps_its_gate_unless_its_labels_refute_it(folder, change):
    def label(count):
        rows = project.label("g", count=count)
        return project.label("g", take=rows.assign(label=rows["truth"]))

    scores, right = LOGS["router"].draw(0, 6000)
    folder.write("log.csv", pd.DataFrame({"id": range(6000), "truth": right * 1, "score": scores}))
    project = Project(folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget.error = 0.05').file)
    assert [label(150).certified for _ in range(3)][-1]
    first = folder.calibrate()["id"]
    if change == "one missing label":
        dispatcher = Dispatcher(folder.workspace(), "g")
        with dispatcher.writing() as labels:
            missing = max(labels.given[60:70], key=lambda entry: scores[int(entry.shown["id"])])
            labels.give(missing.queue_id, UNDONE, missing.by)
    elif change == "a new queue":
        folder.write("log.csv", pd.DataFrame({"id": range(6000, 12_000), "truth": right * 1, "score": scores}))
        project.label("g", restart=True)
    else:
        project.label("g", export=folder.path / "all.csv")
        project.label("g", take=folder.read("all.csv").assign(label=lambda rows: rows["label"] * (rows["id"] % 2)))
    second = folder.calibrate()
    assert second["verdict"] == "provisional"
    assert project.show("g")["id"] == (second["id"] if change == "many corrections" else first)
