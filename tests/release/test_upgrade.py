"""Stores that earlier releases wrote. They are released formats: never make them again."""

import itertools
import json
import shutil
from contextlib import suppress

import jsonschema
import pytest

from gatecal import Gate, Project
from gatecal.base.digests import render, seal
from gatecal.project.file import ProjectFile
from gatecal.record.schema import json_schema, record_id
from gatecal.store import files
from tests.helpers import ROOT, Folder, letters


def opened(name, tmp_path):
    return Folder(shutil.copytree(ROOT / "tests" / name, tmp_path / "project"))


def test_a_version_1_store_opens_whole(tmp_path):
    project = opened("store_v1", tmp_path)
    expected = json.loads((project.path / "expected.json").read_text())
    assert project.cli("verify", "--json").json["problems"] == []
    for gate, known in expected.items():
        assert [entry["record"] for entry in project.history(gate)] == known["history"]
        assert project.status(gate)["reasons"] == ["settings"]
        served = Gate.open(project.file, gate)
        jsonschema.validate(served.record, json_schema())
        # The first release accepted a cosine of 5, which was wrong.
        impossible = [served.record["metric"] == "cosine" and score > 1 for score in known["scores"]]
        actions = ["escalate" if wrong else action for wrong, action in zip(impossible, known["actions"], strict=True)]
        assert served.decide_many(known["scores"]).tolist() == actions
        assert project.cli("report", gate, "-o", tmp_path / "report.html").code == project.cli("show", gate).code == 0
    assert project.cli("verify", "--deep").code == 0
    assert project.cli("run").code == 0
    for gate in expected:
        assert set(project.cli("diff", gate, "--json").json["changed"]) == {"code", "rules"}


CORRECTED = ("mirrored", "unreadable", "sheet", "groups", "slices", "rare", "common", "drawn")


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
def test_a_record_of_earlier_rules_is_stale_and_is_served_until_the_next_run(tmp_path):
    project = opened("store_v1_corrected", tmp_path)
    assert project.cli("verify", "--deep", "--json").json["problems"] == []
    for gate in CORRECTED:
        status = project.status(gate)
        assert "settings" in status["reasons"], gate
        assert "since been corrected" in status["checks"]["binding"]["message"], gate
        assert project.cli("show", gate).code == 0
        project.look(gate)
        served = Gate.open(project.file, gate)
        assert served.decide(served.record["operating_point"]["t_high"]).action == "accept"
    results = {gate["gate"]: gate for gate in project.cli("run", "--json").json["gates"]}
    assert results["held"]["result"] == "held"  # a rollback outlasts the upgrade
    assert (results["mirrored"]["verdict"], results["rare"]["verdict"]) == ("provisional", "certified")
    for gate in CORRECTED:
        assert project.status(gate)["state"] == "fresh"
        assert "settings" in project.history(gate)[-1]["reasons"]
    assert project.cli("verify", "--deep").code == 0


@pytest.mark.parametrize("setting", ["prevalence = 0.1", 'certify_on = ["escalated"]'])
def test_a_setting_that_is_newer_than_the_record_makes_it_stale(tmp_path, setting):
    project = opened("store_v1_corrected", tmp_path).edit('"common.csv",', f'"common.csv", {setting},')
    assert f"settings: {setting.split()[0]} changed" in project.status("common")["checks"]["binding"]["message"]


def test_a_moved_cut_is_found_in_a_record_of_earlier_rules_too(tmp_path):
    project = opened("store_v1_corrected", tmp_path)
    record = project.cli("show", "slices", "--json").json
    record["slices"]["large"]["t_high"] -= 0.5
    record["id"] = record_id(record)
    (project.path / "store/gates/slices/records" / f"{record['id']}.json").write_bytes(render(seal(record)))
    (problem,) = project.cli("verify", "slices", "--json").json["problems"]
    assert "slices.large.far" in problem["problem"]


@pytest.mark.parametrize("name", ["store_v1", "store_v2"])
def test_a_pool_of_an_earlier_format_grows_and_a_kill_at_any_write_loses_nothing(tmp_path, monkeypatch, name):
    project = opened(name, tmp_path)
    file = ProjectFile.load(project.file)
    gate = next(gate for gate in file.gates if file.gates[gate].kind == "pool")
    assert project.status(gate)["reasons"] == (["settings"] if name == "store_v1" else [])
    path, before = file.pool_table(file.gates[gate].pool).files()[0].name, project.history(gate)
    project.write(path, project.read(path)[1:])
    sync = files.sync

    def failing_after(count):
        def dying(path):
            if not next(left, False):
                raise KeyboardInterrupt
            sync(path)

        left = iter([True] * count)
        return dying

    for count in itertools.count(0, 2):
        monkeypatch.setattr(files, "sync", failing_after(count))
        with suppress(KeyboardInterrupt):
            project.calibrate(gate)
            break
        monkeypatch.undo()
        assert project.cli("verify", gate).code == 0
        assert project.history(gate)[: len(before)] == before
    monkeypatch.undo()
    assert count > 4
    assert json.loads((file.store_place / "format.json").read_text()) == {"format": 3}
    assert project.cli("verify", "--deep").code == 0
    assert project.status(gate)["state"] == "fresh"
    assert project.cli("diff", gate, "--json").json["changed"]["pool"]["rows_removed"] == 1


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
@pytest.mark.parametrize("has_its_log", [True, False])
def test_released_labels_logs_and_published_places_open_whole(tmp_path, has_its_log):
    project = opened("store_v2_labelled", tmp_path)
    expected = json.loads((project.path / "expected.json").read_text())
    truth = project.read("truth.csv").set_index("text")["answer"]
    assert project.cli("verify", "--deep", "--json").json["problems"] == []
    for gate in (Gate.open(project.path / "published/router", encoder=letters), Gate.open(project.file, "router")):
        assert [[one.action, one.answer] for one in gate.ask_many(list(expected["asked"]))] == list(
            expected["asked"].values()
        )
    project.cli("label", "router", "--export", project.path / "labels.csv")
    assert dict(project.read("labels.csv")[["queue_id", "label"]].astype(str).to_numpy()) == expected["labels"]
    assert project.status("scores")["state"] == "fresh"
    if not has_its_log:
        project.write("later.csv", project.read("log/first.csv").assign(time="later")).replace(
            project.path / "log/first.csv"
        )
    status = project.status("router")
    assert "settings" in status["reasons"]
    assert status["checks"]["audit"]["figures"]["rows"] == 10

    # Its queue had one row for each text. It gets its repeats back, and a sheet that was out is still taken.
    rows, labels = project.read("waiting.csv"), 0
    while True:
        done = Project(project.file).label(
            "router", take=rows.assign(label=rows["text"].map(truth) == rows["served_answer"])
        )
        labels += done.taken
        if done.certified:
            break
        rows = Project(project.file).label("router", count=5)
    assert labels <= (15 if has_its_log else 60)
    assert project.cli("run").code == 0
    record = project.cli("show", "router", "--json").json
    assert record["queue"]["rows"] >= 440
    assert record["settings"]["repeats"] == "keep"
    assert not has_its_log or project.status("router")["checks"]["audit"]["figures"]["rows"] == 10
    assert project.cli("verify", "--deep").code == 0
    assert Gate.open(project.path / "published/router").record["id"] == record["id"]
