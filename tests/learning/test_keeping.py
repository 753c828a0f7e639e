"""The budget of a served gate: what its health says, and what neither a restart nor a damaged file may do to it."""

import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from gatecal import Gate, GatecalError, Project
from gatecal.labels import feedback_ledger
from gatecal.labels.populations import fallback
from gatecal.learning.terms import Terms
from gatecal.release.lineage.prune import tidy
from gatecal.serving import learning, request_log
from tests import topics
from tests.helpers import Folder
from tests.learning.serving import NO_POOL, ROUTER, SCORES, budget_of, decide, opened, run, serve, started

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")

FULL = Terms().full
SURE = (1.0,)


def never(score):
    return False


def later(monkeypatch, seconds):
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + seconds)


def empty_the_budget(gate):
    """Draws checks first, so that the gate does not learn before they are paid for."""
    for id in decide(gate, 200, scores=SURE, gives_feedback=False).query("reason == 'check'")["id"][:6]:
        gate.feedback(id, right=False)


def ledger_files(folder):
    return sorted((folder.store / "gates" / "g" / "labelling" / "feedback").iterdir())


def test_no_restart_and_no_new_record_fills_the_budget(scores):
    empty_the_budget(gate := opened(scores))
    assert "emptied its error budget" in gate.health.summary
    for step in (lambda: None, scores.look, lambda: run(scores)):
        step()
        assert set(decide(opened(scores), 30, scores=SURE, gives_feedback=False)["action"]) == {"escalate"}
    assert (scores.status()["health"], scores.status()["code"]) == ("broken", 1)
    assert (decide(gate, 1500, scores=SURE)["action"][-100:] == "accept").mean() > 0.5
    assert scores.status()["health"] == "ok"


def test_a_process_acts_on_the_feedback_of_others_at_the_next_look(folder):
    one, other = started(folder, NO_POOL), opened(folder)
    assert other.ask("topic 001").answer is None
    opened(folder).feedback(one.ask("topic 001 a").id, answer="first")
    other.feedback(one.ask("topic 002 a").id, answer="second")
    assert (other.ask("topic 002").answer, one.ask("topic 002").answer) == ("second", None)
    folder.look()
    assert [gate.ask(f"topic 00{topic}").answer for gate in (one, other) for topic in (1, 2)] == ["first", "second"] * 2


def test_only_the_first_feedback_on_a_request_counts(scores):
    gate = opened(scores)
    id = decide(gate, 100, scores=SURE, gives_feedback=False).query("reason == 'check'")["id"].iloc[0]
    before = budget_of(scores)["feedback"]
    gate.feedback(id[:-8] + "0" * 8, right=False)
    gate.feedback(id, right=True)
    for step in (lambda: None, scores.look):
        step()
        opened(scores).feedback(id, right=False)
    assert (budget_of(scores)["balance"], budget_of(scores)["feedback"]) == (FULL, before + 1)


def test_an_outage_of_feedback_stops_the_gate_and_is_no_dead_end(scores, monkeypatch):
    gate = opened(scores)
    decide(gate, 400, scores=SURE, gives_feedback=False)
    later(monkeypatch, 3700)
    scores.look()
    status = scores.status()
    assert (status["health"], status["budget"]["balance"]) == ("broken", 0)
    assert "checks without feedback" in status["summary"]
    assert not status["checks"]["budget"]["passed"]
    assert status["budget"]["all_time"]["error_bound"] == 1
    assert status["feedback_overdue"] > 5
    assert gate.health.summary == status["summary"]
    assert gate.decide(1.0).reason == "check"
    assert (decide(gate, 1500, scores=SURE)["action"][-100:] == "accept").mean() > 0.8
    assert scores.status()["health"] == "ok"


def test_late_feedback_is_refunded(scores, monkeypatch):
    gate = opened(scores)
    checks = decide(gate, 400, scores=SURE, gives_feedback=False).query("reason == 'check'")
    later(monkeypatch, 3700)
    scores.look()
    for id in checks["id"]:
        opened(scores).feedback(id, right=True)
    assert budget_of(scores)["balance"] == pytest.approx(FULL)


def test_status_says_when_a_new_gate_gets_no_feedback(folder, monkeypatch):
    decide(started(folder, SCORES), 30, gives_feedback=False)
    later(monkeypatch, 3700)
    assert folder.status()["summary"].startswith("Feedback is missing")


def test_status_names_a_target_for_a_fallback_that_disagrees_with_itself(folder):
    luck = random.Random(1)
    scores = [luck.gauss(0, 2) for _ in range(2000)]
    decide(started(folder, SCORES), 2000, lambda score: score > 0 and luck.random() > 0.15, scores)
    workable = run(folder)["learning"]["noise"]["workable_error"]
    status = folder.status()
    assert status["budget"]["disagreement"]["rate"] == pytest.approx(0.15, abs=0.04)
    assert f"error = {workable:g}" in status["next_step"]
    run(folder.edit("0.05", str(workable)))
    assert (decide(opened(folder), 200, scores=scores)["action"] == "accept").mean() > 0.2


def test_a_copy_of_a_project_writes_nothing_to_the_originals_log(scores, tmp_path_factory):
    def logged(folder):
        return {path: path.stat().st_size for path in (folder.path / "log").rglob("*.jsonl")}

    copy = Folder(shutil.copytree(scores.path, tmp_path_factory.mktemp("copy") / "project"))
    original_before = logged(scores)
    copy_before = logged(copy)
    decide(gate := opened(copy), 50)
    gate.flush()
    assert logged(scores) == original_before
    assert logged(copy) != copy_before


def test_a_gate_that_can_log_nowhere_accepts_nothing(scores, monkeypatch):
    monkeypatch.setattr(learning, "_SECONDS_BETWEEN_TRIES", 0)
    (scores.path / "file").touch()
    unwritable = opened(scores, log=scores.path / "file" / "log")
    shutil.rmtree(scores.path / "log")
    for gate in (unwritable, opened(scores)):
        assert set(decide(gate, 20, scores=SURE, gives_feedback=False)["reason"]) <= {"no log", "check"}
        assert gate.health == "broken"
        assert "cannot be logged" in gate.health.summary
    with pytest.raises(GatecalError, match="log="):
        gate.feedback("r" + "0" * 30, right=True)
    (scores.path / "file").unlink()
    scores.look()
    for one in (unwritable, gate):
        assert "accept" in set(decide(one, 10, scores=SURE)["action"])


def test_a_log_that_cannot_be_read_is_not_taken_for_an_empty_one(scores):
    shutil.rmtree(scores.path / "log")
    (scores.path / "log").touch()
    assert "cannot be read" in scores.status()["error"]


def test_a_published_scores_gate_learns_with_numpy_alone(scores):
    run(scores.publishing_to("out"))
    program = """
import sys
sys.modules.update(dict.fromkeys(["pydantic", "pandas", "scipy", "fsspec", "filelock", "pyarrow"]))
import gatecal
gate = gatecal.Gate.open("out/g")
gate.feedback(gate.decide(-1.0).id, right=False)
print("accept" in {gate.decide(1.0).action for _ in range(9)})
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=scores.path, text=True) == "True\n"


@pytest.mark.parametrize("damage", ["deleted", "altered", "restored"])
def test_a_damaged_budget_closes_the_gate_and_a_run_does_not_fill_it(scores, damage):
    head = ledger_files(scores)[-1]
    old = head.read_bytes()
    empty_the_budget(opened(scores))
    scores.look()
    before = budget_of(scores)
    head.unlink() if damage == "deleted" else head.write_bytes(old if damage == "restored" else old[:-9])
    scores.look()
    assert opened(scores).stale == ["damaged"]
    assert not Project(scores.file).verify().ok
    run(scores)
    assert [budget_of(scores)[name] for name in ("balance", "feedback")] == [before["balance"], before["feedback"]]
    assert Project(scores.file).verify().problems == []


def test_verify_finds_a_ledger_that_gives_another_budget_or_memory(scores):
    segment, _ = ledger_files(scores)
    kept = segment.read_bytes()
    looks = [json.loads(line) for line in kept.splitlines()]
    served = next(event for event in looks[-1]["events"] if event[0] == "Served")
    for forged, name, value, problem in (
        (served, 2, served[2] ^ 1, "another budget"),
        (looks[-1]["feedback"][0], "chance", 0.5, "another memory"),
    ):
        forged[name] = value
        segment.write_bytes(b"".join(map(feedback_ledger._line, looks)))
        assert problem in str(Project(scores.file).verify().problems)
    segment.write_bytes(kept[:-5])
    assert "missing or altered" in str(Project(scores.file).verify().problems)


def test_a_torn_line_and_a_killed_look_lose_nothing(scores):
    before = budget_of(scores)["feedback"]
    for path in (ledger_files(scores)[0], *scores.path.glob("log/_requests/g/*")):
        path.write_bytes(path.read_bytes() + b'[]\n{"id": "r12')
    decide(opened(scores), 10, scores=(-1.0,))
    assert run(scores)["learning"]["position"] == before + 10
    assert Project(scores.file).verify().problems == []


def test_a_look_reads_only_what_is_new_and_old_files_go(scores, monkeypatch):
    for module, name, limit in (
        (request_log._InAFolder, "file_bytes", 20_000),
        (fallback, "LOG_FILES", 4),
        (fallback, "_LEAST_KEPT", 0),
        (fallback, "WINDOW", 300),
        (feedback_ledger, "_SEGMENT_BYTES", 20_000),
    ):
        monkeypatch.setattr(module, name, limit)
    read, reading, gate, counts = [], request_log._InAFolder.read, opened(scores), []
    monkeypatch.setattr(request_log._InAFolder, "read", lambda *a, **k: read.append(reading(*a, **k)) or read[-1])
    for _ in range(10):
        decide(gate, 300)
        read.clear()
        scores.look()
        counts.append(
            [sum(map(len, read)), len(list(scores.path.glob("log/_requests/g/*"))), len(ledger_files(scores))]
        )
    assert (np.max(counts[7:], axis=0) <= 1.3 * np.max(counts[3:6], axis=0)).all()
    assert budget_of(scores)["feedback"] > 1500
    assert Project(scores.file).verify().problems == []


def test_only_new_feedback_is_embedded_and_old_memories_are_released(router):
    gate = started(router, ROUTER)
    for day in range(6):
        escalated = (~serve(gate, 40, f"day {day}")["served"]).sum()
        with router.workspace() as workspace:
            workspace.inputs("g").artifact("features")
            assert workspace.models.embedded == escalated
        router.write("pool.csv", topics.items(200 + day))
        run(router)
        with router.workspace() as workspace:
            tidy(workspace)
    assert len(list(router.store.glob("artifacts/memories/*"))) == 3
    assert Project(router.file).verify().problems == []


def worker(gate, number, start, turns, served):
    """Every answer is wrong. The last worker dies before it gives any feedback."""
    clock = time.time
    time.time = lambda: clock() + 60 * (number - 2)
    learning.draws = random.Random(number)
    gate.decide(-1.0)
    start.wait(60)
    for _ in range(4):
        decisions = decide(gate, 150, never, SURE, gives_feedback=number < 3)
        served[number] += int((decisions["action"] == "accept").sum())
        if number == 3:
            os._exit(1)
        turns.wait(60)
        turns.wait(60)


@pytest.mark.slow
def test_four_forked_processes_with_other_clocks_share_one_budget_although_one_dies(scores, monkeypatch):
    gate, forking = Gate.open(scores.file, "g"), multiprocessing.get_context("fork")
    decide(gate, 2)
    before = budget_of(scores)["all_time"]["served"]
    start, turns, served = forking.Barrier(4), forking.Barrier(4), forking.Array("i", 4)
    workers = [forking.Process(target=worker, args=(gate, number, start, turns, served)) for number in range(4)]
    for process in workers:
        process.start()
    workers[3].join()
    for _ in range(4):
        turns.wait(60)
        scores.look()
        turns.wait(60)
    for process in workers:
        process.join()
    later(monkeypatch, 3800)
    scores.look()
    status = scores.status()
    assert [process.exitcode for process in workers] == [0, 0, 0, 1]
    assert 150 < sum(served) <= Terms().allowance(4)
    assert status["budget"]["all_time"]["served"] == before + sum(served)
    assert status["budget"]["all_time"]["error_bound"] >= sum(served) / (before + sum(served))
    assert status["feedback_overdue"] > 0
    assert Project(scores.file).verify().problems == []
