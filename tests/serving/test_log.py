"""The decision log, and reading a log while it grows."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import suppress

import pandas as pd
import pytest

from gatecal import Gate
from tests.helpers import score_rows


def lines(folder):
    return [json.loads(line) for path in sorted(folder.iterdir()) for line in path.read_text().splitlines()]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_share_a_folder_and_files_rotate(scores_project, tmp_path, monkeypatch):
    monkeypatch.setattr("gatecal.serving.log_files._FILE_BYTES", 10)
    record = scores_project.calibrate()
    gate = Gate.open(scores_project.file, "g", log=tmp_path / "log")
    gate.decide(float("nan"), about={"text": "a\nb \ud83d"})

    def serve(worker):
        for i in range(200):
            gate.decide(i / 50, about={"id": f"{worker}-{i}"})

    workers = [multiprocessing.get_context("fork").Process(target=serve, args=(number,)) for number in range(3)]
    for step in ("start", "join"):
        [getattr(worker, step)() for worker in workers]
    gate.flush(), gate.decide(9), gate.flush()
    found = pd.DataFrame(lines(tmp_path / "log"))
    assert len(found) == 602
    assert found["id"].nunique() == 600
    assert len(list((tmp_path / "log").iterdir())) >= 5
    assert found["action"].tolist() == list(Gate(record).decide_many(found["score"]))
    assert set(found["record"]) == {record["id"]}
    assert found["text"].dropna().tolist() == ["a\nb ?"]
    assert pd.to_datetime(found["time"]).notna().all()


def test_sampling_and_a_log_that_cannot_be_written(scores_project, tmp_path, caplog):
    record = scores_project.calibrate()
    gate = Gate.load(record, log=tmp_path / "log", log_share=0.1)
    gate.decide_many([1.0] * 10_000), gate.flush()
    assert 800 < len(lines(tmp_path / "log")) < 1200
    broken = Gate.load(record, log=scores_project.file / "below a file")
    assert [broken.decide(9).action for _ in range(3)] == ["accept"] * 3
    broken.flush()
    assert caplog.text.count("missing from the log") == 1


def test_a_slow_disk_holds_up_no_request(scores_project, tmp_path, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr("gatecal.serving.log_files.InAFolder.write", lambda *_: disk.wait(20))
    monkeypatch.setattr("gatecal.serving.log._MOST_WAITING", 10)
    gate = Gate.load(scores_project.calibrate(), log=tmp_path)
    assert {gate.decide(9).action for _ in range(100)} == {"accept"}
    assert gate._log._writer.get().unwritten == 11
    disk.set()


@pytest.mark.parametrize("texts", [True, False])
def test_ask_logs_its_texts_unless_told_not_to(text_project, tmp_path, texts):
    text_project.calibrate("router")
    gate = Gate.open(text_project.file, "router", log=tmp_path / "log", log_texts=texts)
    outcome = gate.ask("Where is my order right now?")
    gate.flush()
    (line,) = lines(tmp_path / "log")
    assert (line["score"], line["answer"], line["text"]) == (
        outcome.score,
        "track_order" if texts else None,
        outcome.nearest if texts else None,
    )


@pytest.mark.parametrize(
    ("name", "line", "torn"), [("a.jsonl", '{"score": 1.5}\n', '{"sco'), ("a.csv", "1.5\n", '"1.')]
)
def test_a_file_that_never_stops_growing_is_read_to_its_last_whole_line(scores_project, name, line, torn):
    path, stop = scores_project.path / name, threading.Event()
    start = "score\n" * name.endswith(".csv")
    scores_project.add(f'traffic = "{name}"')
    for ending, rows in ((torn, 3), (line.strip(), 4)):
        path.write_text(start + 3 * line + ending)
        assert scores_project.workspace().tables.traffic("g").summary["rows"] == rows
    path.write_text(start + line)

    def append():
        with path.open("a") as stream:
            while not stop.wait(0.0005):
                for part in (line[:2], line[2:]):
                    stream.write(part), stream.flush()

    (writer := threading.Thread(target=append)).start()
    try:
        with scores_project.workspace() as workspace:
            snapshot = workspace.tables.traffic("g").snapshot().rows
    finally:
        stop.set(), writer.join()
    assert set(pd.read_parquet(snapshot.folder / "rows.parquet")["score"]) == {1.5}


def test_an_audit_file_is_as_alert_after_a_long_healthy_history_and_sorting_it_raises_no_alarm(scores_project):
    cut = scores_project.add('audit = "audit.csv"').calibrate()["operating_point"]["t_high"]
    healthy, drifted = (
        score_rows(5000, seed=1).sample(frac=1, random_state=0),
        score_rows(400, seed=2).query("label == 0"),
    )
    drifted = drifted.assign(score=drifted["score"] + cut - 1.1)
    for rows, passed in ((healthy.sort_values("score"), True), (healthy, True), (pd.concat([healthy, drifted]), False)):
        scores_project.write("audit.csv", rows)
        assert scores_project.status()["checks"]["audit"]["passed"] == passed


class Unprintable:
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize(
    "about", [{"id": [1]}, {"id": [Unprintable()] * 3}, "a text", 7, {"id": 10**5000}, {"id": "x"}]
)
def test_a_bad_about_costs_no_row(scores_project, tmp_path, about):
    gate = Gate.load(scores_project.calibrate(), log=tmp_path / "log")
    gate.decide_many([1.0] * 50, about={"id": range(50)})
    gate.decide_many([1.0] * 3, about=about)
    gate.decide(1.0, about=about)
    gate.decide_many([1.0] * 50, about={"id": range(50, 100)})
    gate.flush()
    found = lines(tmp_path / "log")
    assert len(found) == 104
    assert [row["id"] for row in found[:50] + found[54:]] == list(range(100))


def test_a_full_disk_leaves_no_empty_file_and_no_torn_line(scores_project, small_disk):
    gate = Gate.load(scores_project.calibrate(), log=small_disk / "log")
    gate.decide(1), gate.flush()
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(2**24))
    late = Gate.load(gate.record, log=small_disk / "log")
    for _ in range(3):
        for service in (gate, late):
            service.decide_many([2.0] * 1000), service.flush()
    (small_disk / "filler").unlink()
    gate.decide(3), gate.flush()
    assert len(list((small_disk / "log").iterdir())) == 1
    assert [row["score"] for row in lines(small_disk / "log")] == [1, 3]


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(None, 0o600), (0o755, 0o600), (0o2770, 0o640)])
def test_nobody_else_can_read_a_log_unless_its_folder_is_a_groups(scores_project, tmp_path, folder_mode, file_mode):
    log, before = tmp_path / "log", os.umask(0o022)
    if folder_mode:
        log.mkdir()
        log.chmod(folder_mode)
    gate = Gate.load(scores_project.calibrate(), log=log)
    gate.decide(1, about={"text": "private"}), gate.flush()
    os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in log.iterdir()] == [file_mode]
    assert log.stat().st_mode & 0o7777 == (folder_mode or 0o700)


def test_the_writer_imports_nothing_that_a_fork_could_catch_half_done(scores_project, tmp_path):
    program = """
import sys, gatecal
gate = gatecal.Gate.open("gatecal.toml", "g", log="log")
before = set(sys.modules)
gate.decide(1, about={"text": "é"}), gate.flush()
assert set(sys.modules) == before, set(sys.modules) - before
"""
    scores_project.calibrate()
    subprocess.run([sys.executable, "-c", program], cwd=scores_project.path, check=True)
