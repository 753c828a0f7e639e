"""A table gate, a fallback gate and two queue gates, as the third release stored them. Never make them again."""

import json
import random
import shutil

import pandas as pd
import pytest

from gatecal import Gate, Project
from gatecal.serving import learning
from tests import topics
from tests.helpers import ROOT, Folder

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")

GATES = [("table", "people"), ("fallback", "router"), ("holding", "router"), ("holding", "failed")]


def opened(kind, gate, tmp_path):
    """Returns a copy of the project, and what that release said of this gate."""
    project = Folder(shutil.copytree(ROOT / "tests" / f"store_v2_{kind}", tmp_path / "project"))
    expected = json.loads((project.path / "expected.json").read_text())
    return project, expected.get(gate, expected)


def texts_of(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def decisions(gate, questions):
    return [[outcome.action, outcome.reason, outcome.answer] for outcome in gate.ask_many(questions)]


@pytest.mark.parametrize(("kind", "gate"), GATES)
def test_it_verifies(tmp_path, kind, gate):
    project, expected = opened(kind, gate, tmp_path)
    assert project.cli("verify", gate, "--deep", "--json").json["problems"] == []
    assert Project(project.file).show(gate)["id"] == expected["record"]


@pytest.mark.parametrize(("kind", "gate"), GATES)
def test_it_keeps_every_label_and_who_gave_it(tmp_path, kind, gate):
    project, expected = opened(kind, gate, tmp_path)
    Project(project.file).label(gate, export=tmp_path / "labels.csv")
    found = {row.queue_id: [row.label, row.by] for row in texts_of(tmp_path / "labels.csv").itertuples()}
    assert found == expected["labels"]


def test_a_table_is_merged_as_it_was(tmp_path):
    project, expected = opened("table", "people", tmp_path)
    merged = Project(project.file).apply("people")
    assert {row.id: [row.action, row.survivor] for row in merged.itertuples()} == expected["merged"]


def test_a_table_whose_cells_were_misread_is_scored_anew_by_its_next_run(tmp_path):
    project, expected = opened("table", "people", tmp_path)
    assert project.status("people")["reasons"] == ["settings"]
    before = Project(project.file).show("people")["inputs"]["candidates"]
    assert project.calibrate("people")["inputs"]["candidates"] != before
    Project(project.file).label("people", export=tmp_path / "labels.csv")
    assert len(texts_of(tmp_path / "labels.csv")) == len(expected["labels"])
    assert Gate.open(project.file, "people").health != "broken"


def test_a_table_gives_new_rows_the_same_matches(tmp_path):
    project, expected = opened("table", "people", tmp_path)
    for gate in (Gate.open(project.file, "people"), Gate.open(project.path / "published/people")):
        assert decisions(gate, texts_of(project.path / "later.csv")) == expected["asked"]


def test_a_fallback_gate_decides_as_it_did_where_it_does_not_check(tmp_path, monkeypatch):
    project, expected = opened("fallback", "router", tmp_path)
    monkeypatch.setattr(learning, "draws", random.Random(0))
    found = decisions(Gate.open(project.file, "router", log=tmp_path / "log"), list(expected["asked"]))
    pairs = [(now, then) for now, then in zip(found, expected["asked"].values(), strict=True) if now[1] != "check"]
    assert len(pairs) > 40
    assert [now for now, _ in pairs] == [then for _, then in pairs]


@pytest.mark.parametrize("has_its_log", [True, False])
def test_stored_feedback_trains_the_gate_that_learns(tmp_path, has_its_log):
    project, expected = opened("fallback", "router", tmp_path)
    if not has_its_log:
        shutil.rmtree(project.path / "log")
    project.look("router")
    record = project.calibrate("router")
    project.look("router")
    assert (record["learning"]["position"] > len(expected["labels"])) == has_its_log
    assert record["learning"]["position"] >= len(expected["labels"])
    assert project.status("router")["state"] == "fresh"
    served = pd.DataFrame(Gate.open(project.file, "router").ask_many(list(expected["asked"])))
    assert served["reason"].isin(["past the cut", "check"]).mean() > 0.6
    assert (served["action"] == "accept").mean() > 0.35
    assert Project(project.file).verify(deep=True).problems == []


@pytest.mark.parametrize("gate", ["router", "failed"])
def test_a_holding_gate_and_one_whose_audit_failed_decide_as_they_did(tmp_path, gate):
    project, expected = opened("holding", gate, tmp_path)
    questions, before = list(expected["asked"]), list(expected["asked"].values())
    assert decisions(Gate.open(project.path / "published" / gate, encoder=topics.embed), questions) == before
    assert decisions(Gate.open(project.file, gate), questions) == before
    project.look(gate)
    assert decisions(Gate.open(project.file, gate), questions) == before


def test_status_still_shows_the_hold_and_the_failed_audit(tmp_path):
    project, _ = opened("holding", "router", tmp_path)
    assert project.status("router")["state"] == "holding"
    assert not project.status("failed")["checks"]["audit"]["passed"]


def test_an_audit_sheet_that_was_out_is_still_taken(tmp_path):
    project, expected = opened("holding", "router", tmp_path)
    rows = project.read("waiting.csv")
    done = Project(project.file).label("router", take=rows.assign(label=topics.is_right(rows)))
    assert (done.taken, done.labelled) == (3, len(expected["labels"]) + 3)
