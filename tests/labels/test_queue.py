"""From a log with no labels to a served gate, and the audit that watches it."""

import json
import os
import pty
import subprocess

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.logs import LOGS
from gatecal import Gate, GatecalError, Project
from gatecal.cli import app
from tests.helpers import GATECAL, clustered, example, pool_rows, wait_for

SCORES = '[gates.g]\nkind = "scores"\ntraffic = "log"\ntarget = { error = 0.05 }\n'
VECTORS = (
    '[models.given]\nbackend = "vectors"\nname = "clusters"\n[pools.items]\ndata = "pool.parquet"\n'
    '[gates.g]\nkind = "pool"\npool = "items"\ntraffic = "log"\ntarget = { error = 0.1 }\n'
)


@pytest.fixture
def logged(folder):
    """A scores gate whose log has the right answer in `truth`, for the test to label by."""
    (folder.path / "log").mkdir()
    scores, right = LOGS["router"].draw(0, 6000)
    rows = pd.DataFrame({"id": range(6000), "note": "=1+1", "truth": right * 1, "score": scores})
    rows.to_csv(folder.path / "log" / "first.csv", index=False)
    return folder.configure(SCORES)


def answer(project, labels, truth=lambda rows: rows["truth"], **options):
    done = None
    while labels > 0 and len(rows := project.label("g", count=min(labels, 100), **options)):
        done, labels = project.label("g", take=rows.assign(label=truth(rows))), labels - len(rows)
    return done


def test_sheets_to_a_certified_gate(logged):
    assert logged.status()["state"] == "missing"
    assert not logged.store.exists()
    assert logged.cli("run").code == 0
    assert Gate.open(logged.file, "g").decide(99).action == "escalate"
    for number, suffix in enumerate([".csv", ".xlsx", ".csv", ".xlsx"]):
        sheet, read = logged.path / f"sheet{number}{suffix}", pd.read_csv if suffix == ".csv" else pd.read_excel
        written, rows = logged.cli("label", "g", "-o", sheet, "--count", 120, "--json").json, read(sheet)
        assert written["rows"] == len(rows)
        assert list(rows) == [
            "queue_id",
            "id",
            "note",
            "truth",
            "label",
            "review_reason",
        ]
        getattr(rows.assign(label=rows["truth"])[::-1], "to_csv" if suffix == ".csv" else "to_excel")(
            sheet, index=False
        )
        taken = logged.cli("label", "g", "--take", sheet, "--by", "ana", "--json").json
        assert taken["taken"] == len(rows)
    assert taken["certified"]
    assert logged.status()["reasons"] == ["labels"]
    assert logged.cli("run").code == 0
    record, gate = logged.cli("show", "g", "--json").json, Gate.open(logged.file, "g")
    assert (record["sampling"], record["verdict"], record["coverage"]) == ("queue", "certified", taken["coverage"])
    coverage, error = LOGS["router"].truth(record["operating_point"]["t_high"])
    assert error < 0.05
    assert coverage == pytest.approx(record["coverage"], abs=0.03)
    assert coverage > 0.3
    assert list(gate.decide_many([99, -99])) == ["accept", "escalate"]
    assert "no row is rejected" in logged.cli("show", "g").out
    assert "by ana" in logged.cli("lineage", "g").out
    for command in (
        ["report", "g", "-o", logged.path / "a.html"],
        ["report", "g", "-o", logged.path / "a.png"],
        ["explain", "g", "3"],
        ["diff", "g"],
        ["prune", "--keep", 1],
        ["verify", "--deep"],
        ["status"],
    ):
        assert logged.cli(*command).code == 0, command
    assert logged.cli("label", "g", "--export", logged.path / "all.csv", "--json").json["rows"] == taken["labelled"]
    assert (logged.read("all.csv").eval("label == truth and by == 'ana'")).all()


def test_taking_twice_corrections_and_bad_sheets(logged):
    project, first, second = Project(logged.file), logged.path / "a.csv", logged.path / "b.csv"
    rows = project.label("g", count=5)
    assert project.label("g", count=5).equals(rows)
    rows.assign(label=["1", "no", "skip", "", "YES"]).to_csv(first)
    assert [project.label("g", take=first).taken for _ in range(2)] == [4, 0]
    rows[:1].assign(label=0).to_csv(second)
    assert [project.label("g", take=sheet).taken for sheet in (second, first)] == [1, 0]
    (journal,) = logged.store.glob("gates/g/labelling/labels.jsonl")
    assert {"label": "wrong", "corrects": "right"}.items() <= json.loads(journal.read_text().splitlines()[-1]).items()
    before = journal.read_bytes()
    for bad, message in (
        (rows.assign(label=[1, 1, 1, 1, "maybe"]), "row 5: 'maybe'"),
        (rows.assign(label=1, queue_id="q1"), "handed out no row"),
        (pd.concat([rows.assign(label=1), rows.assign(label=0)]), "two different labels"),
    ):
        with pytest.raises(GatecalError, match=message):
            project.label("g", take=bad)
    assert journal.read_bytes() == before
    journal.write_bytes(before + b'{"cut short by a ki')
    assert project.label("g", take=rows[3:4].assign(label=1)).labelled == 5
    logged.calibrate()
    whole = journal.read_bytes()
    assert whole.startswith(before)
    assert project.verify().ok
    for damaged in (before, whole.replace(b"wrong", b"right", 1)):
        journal.write_bytes(damaged)
        assert [problem["path"] for problem in project.verify().problems] == [str(journal)]


def test_label_studio(logged):
    project, path = Project(logged.file), logged.path / "tasks.json"
    project.label("g", path, count=3)
    tasks = json.loads(path.read_text())
    for task, (choice, cancelled) in zip(tasks, [("right", False), ("wrong", False), ("right", True)], strict=True):
        result = [{"from_name": "label", "type": "choices", "value": {"choices": [choice]}}]
        task["annotations"] = [{"completed_by": 7, "was_cancelled": cancelled, "result": result}]
    path.write_text(json.dumps(tasks))
    assert "holds labels" in logged.cli("label", "g", "-o", path).err
    assert project.label("g", take=path).taken == 3
    project.label("g", export=logged.path / "all.csv")
    assert logged.read("all.csv")[["label", "by"]].to_numpy().tolist() == [["1", 7], ["0", 7], ["skipped", 7]]


def test_one_key_a_row_with_undo_and_a_kill(logged):
    arguments, journal = ["label", "g", "-p", str(logged.file)], logged.store / "gates/g/labelling/labels.jsonl"
    result = CliRunner().invoke(app, arguments, input="yxnusq", catch_exceptions=False)
    assert "Stored 2 labels" in result.stdout
    assert "more labels" in result.stderr
    assert "score" not in result.stderr
    labels = [json.loads(line).get("label") for line in journal.read_text().splitlines()]
    assert list(filter(None, labels)) == ["right", "wrong", "undone", "skipped"]
    keyboard, terminal = pty.openpty()
    with subprocess.Popen([*GATECAL, *arguments], stdin=terminal, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: os.write(keyboard, b"y") and journal.read_text().count('"label"') > 5, "keys with no Enter")
        process.kill()
    assert Project(logged.file).verify().ok


def test_a_queue_that_a_run_started_on_a_young_log_is_widened_before_the_first_label(logged):
    rows = pd.read_csv(logged.path / "log" / "first.csv")
    rows[:150].to_csv(logged.path / "log" / "first.csv", index=False)
    assert logged.calibrate()["queue"]["rows"] == 150
    rows.to_csv(logged.path / "log" / "first.csv", index=False)
    assert answer(Project(logged.file), 400).certified
    assert logged.calibrate()["queue"]["rows"] == 6000


@pytest.mark.filterwarnings("ignore:The queue began")
def test_later_traffic_joins_the_end(logged):
    log, project = logged.path / "log", Project(logged.file)
    rows = pd.read_csv(log / "first.csv")
    rows[:50].to_csv(log / "first.csv", index=False)
    with pytest.raises(GatecalError, match="Collect more"):
        project.label("g")
    rows[:150].to_csv(log / "first.csv", index=False)
    assert "first cut is loose" in logged.cli("label", "g", "-o", logged.path / "a.csv").err
    assert not answer(project, 500).certified
    rows[150:].to_csv(log / "later.csv", index=False)
    order = project.label("g", count=10)
    assert (order["id"].astype(int) >= 150).all()
    assert len(list(logged.store.glob("gates/g/labelling/queue-*/*"))) == 2


def test_labels_are_used_again_after_the_pool_has_grown(folder):
    (folder.path / "log").mkdir()
    queries = pd.concat([clustered(2500, range(25), 3, 0.8), clustered(500, range(25, 200), 4)]).assign(id=range(3000))
    queries.to_parquet(folder.path / "log" / "first.parquet")
    folder.write("pool.parquet", pool_rows())
    project = Project(folder.configure(VECTORS).file)

    def truth(rows):
        return rows["answer"] == rows["served_answer"]

    assert answer(project, 260, truth).certified
    assert project.run().ok
    assert folder.status()["labels_needed"] == 0
    folder.write("pool.parquet", pd.concat([pool_rows(), clustered(150, range(25), 5)]))
    status = folder.status()
    (usable,) = (int(note.split()[0]) for note in status["notes"] if "hold today" in note)
    assert status["reasons"] == ["growth"]
    assert 200 < usable < 260
    assert status["labels_needed"] > 0
    assert answer(project, status["labels_needed"] + 80, truth).certified
    certified = folder.calibrate()
    lures = queries[:200:2].assign(vector=lambda rows: rows["vector"] + 0.01, answer="other").drop(columns="id")
    folder.write("pool.parquet", pd.concat([folder.read("pool.parquet"), lures]))
    assert folder.calibrate()["coverage"] < certified["coverage"] / 2
    assert project.show("g")["id"] == certified["id"]
    from gatecal.assets.graph import AssetGraph

    graph = {"/".join(key.path): node for key, node in AssetGraph(folder.workspace().project).nodes.items()}
    assert "gates/g/queue" in {"/".join(key.path) for key in graph["gates/g/scores"].deps}


def test_a_bare_table_is_labelled_by_its_near_pairs(folder):
    texts = example("faq")["text"]
    table = pd.DataFrame({"name": [*texts, *(texts + " pls"), *("hi, " + texts)], "id": [*texts.index] * 3})
    folder.write("table.csv", table)
    gate = '[gates.g]\nkind = "pair"\ntraffic = "table.csv"\ncolumns = { text = "name" }\ntarget = { error = 0.1 }'
    project = Project(
        folder.configure(f'[models.own]\nbackend = "function"\nname = "tests.helpers:letters"\n{gate}').file
    )
    assert answer(project, 350, lambda rows: rows["id_a"] == rows["id_b"]).certified
    assert project.run().ok
    assert project.status().ok
    clusters = project.apply("g", table, within=True, columns={"text": "name"}).groupby("cluster")["id"]
    assert (clusters.nunique() == 1).mean() > 0.9
    assert clusters.ngroups < 400


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "data is missing"),
        ('traffic = "x"', "error = 0.05"),
        ('traffic = "x"\ntarget.error = 0.1\nempirical = true', "empirical"),
    ],
)
def test_what_a_queue_cannot_certify_is_refused(folder, keys, message):
    result = folder.configure(f'[gates.g]\nkind = "scores"\n{keys}').cli("run")
    assert result.code == 2
    assert message in result.err


def test_mine_needs_no_label_and_shows_what_to_judge_by(text_project):
    text_project.write("log.csv", example("queries")[["text"]][:50].assign(id=range(50)))
    (text_project.path / "queries.csv").unlink()
    assert text_project.add('traffic = "log.csv"').cli("mine", "router", "-o", text_project.path / "m.csv").code == 0
    mined, pool = text_project.read("m.csv"), example("faq").set_index("id")
    assert sorted(mined["id"]) == list(range(50))
    assert mined["nearest"].tolist() == pool["text"][mined["nearest_id"]].tolist()


def test_the_audit_of_a_scores_gate_reads_its_decision_log_and_a_restart_alone_does_not_clear_it(logged):
    project = Project(logged.file)
    answer(project, 400), logged.calibrate()
    gate = Gate.open(logged.file, "g", log=logged.path / "log")
    scores, right = LOGS["router"].draw(1, 3000)
    gate.decide_many(scores - 2 * right + 2, about={"truth": right * 1}), gate.flush()
    answer(project, 200, audit=True)
    status = logged.status()
    assert (status["health"], status["code"]) == ("broken", 1)
    assert "--restart" in status["checks"]["audit"]["message"]
    assert "time" in project.label("g", restart=True)
    assert logged.status()["reasons"] == ["labels", "audit"]
    assert logged.calibrate()["verdict"] == "provisional"
    assert logged.status()["reasons"] == ["audit"]


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
@pytest.mark.parametrize("hard", ["skip", ""], ids=["skipped", "left blank"])
def test_an_audit_fails_although_its_wrong_rows_are_passed_over(logged, hard):
    project = Project(logged.file)
    answer(project, 300), logged.calibrate()
    gate = Gate.open(logged.file, "g", log=logged.path / "log")
    gate.decide_many(np.linspace(8, 9, 60), about={"truth": [0, 1] * 30}), gate.flush()
    rows = project.label("g", audit=True, count=40)
    project.label("g", take=rows.assign(label=np.where(rows["truth"] == "1", "1", hard)))
    assert not logged.status()["checks"]["audit"]["passed"]
    assert gate.decide(9).action == "escalate"
    project.label("g", take=rows.assign(label=1))
    assert logged.status()["checks"]["audit"]["passed"]


@pytest.mark.xdist_group("public data")
def test_clinc150_from_a_log_to_a_caught_drift(clinc_project, public_data):
    folder, queries = clinc_project, public_data.clinc("test", "oos_test")
    (folder.path / "log").mkdir()
    queries[["text"]].to_csv(folder.path / "log" / "first.csv", index=False)
    project = Project(folder.add('traffic = "log"\ntarget = { error = 0.05 }').file)
    later, intents = (
        public_data.clinc("val").sample(frac=1, random_state=0),
        dict(queries[["text", "answer"]].to_numpy()),
    )
    intents |= dict(later[["text", "answer"]].to_numpy())

    def truth(rows):
        return rows["text"].map(intents) == rows["served_answer"]

    done = answer(project, 500, truth)
    assert done.certified
    assert done.labelled <= 500
    assert project.run().ok
    gate = Gate.open(folder.file, "g", log=folder.path / "log")
    served = pd.DataFrame(gate.ask_many(later["text"][:1200])).assign(right=later["answer"][:1200].to_numpy())
    accepted = served[served["action"] == "accept"]
    print(f"From a log: coverage {done.coverage:.1%}, error {(accepted['answer'] != accepted['right']).mean():.1%}")
    assert len(accepted) > 300
    assert (accepted["answer"] != accepted["right"]).mean() < 0.05
    gate.flush(), answer(project, 200, truth, audit=True)
    assert folder.status()["checks"]["audit"]["passed"]
    # A fifth of the intents come to mean something else, in the same words.
    drifted, changed = later[1200:], np.unique(later["answer"])[::5]
    intents |= dict.fromkeys(drifted["text"][drifted["answer"].isin(changed)], "something new")
    gate.ask_many(drifted["text"]), gate.flush(), answer(project, 200, truth, audit=True)
    status = folder.status()
    assert status["code"] == 1
    assert not status["checks"]["audit"]["passed"]
