"""`gatecal serve` with the real daemon, from start to a kill and back."""

import os
import signal
import subprocess
from contextlib import suppress

import dagster as dg
import pandas as pd
import psutil
import pytest

from tests.helpers import GATECAL, SCORES_GATE, free_port, pool_rows, query_rows, score_rows, wait_for


class Service:
    def __init__(self, project):
        self.project, self.port, self.log = project, free_port(), project.path / "serve.log"
        self.instance = dg.DagsterInstance.from_config(str(project.store / "dagster"))

    def start(self):
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                [*GATECAL, "serve", "--port", str(self.port)], cwd=self.project.path, stderr=log
            )

    def kill(self):
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def runs(self):
        return self.instance.get_runs(ascending=True)

    def let_sensors_look(self):
        """Wait until every sensor has seen the files settled and found all gates fresh, after this call."""

        def ticks():
            states = self.instance.all_instigator_state()
            return {
                state.instigator_name: self.instance.get_ticks(state.instigator_origin_id, state.selector_id, limit=1)
                for state in states
            }

        def fresh_since(sensor):
            latest = ticks().get(sensor)
            return latest and latest[0].timestamp > now and "g: fresh" in (latest[0].skip_reason or "")

        now = pd.Timestamp.now("UTC").timestamp()
        for sensor in ("model_version", "corpus_snapshot", "pool_growth"):
            wait_for(lambda sensor=sensor: fresh_since(sensor), f"a tick of {sensor}")

    def expect(self, change, *reasons):
        """The change leads to exactly these successful runs."""
        before = len(self.runs())
        change()
        wait_for(lambda: sum(run.is_success for run in self.runs()[before:]) >= len(reasons), f"runs for {reasons}")
        self.let_sensors_look()
        assert [run.tags["gatecal/reasons"] for run in self.runs()[before:]] == list(reasons)


@pytest.fixture
def service(pool_project):
    pool_project.configure("[project]\nsensor_interval = 2\n" + pool_project.file.read_text())
    assert pool_project.cli("run").code == 0
    service = Service(pool_project)
    service.start()
    yield service
    if service.process.poll() is None:
        service.kill()
    print(service.log.read_text())


@pytest.mark.xdist_group("serve")
def test_the_daemon_keeps_a_gate_valid(service, pool_project):
    def write_pool(extra, edit=lambda rows: rows):
        return lambda: pool_project.write(
            "pool.parquet", edit(pd.concat([pool_rows(), pool_rows(200, seed=7)[:extra]]))
        )

    service.expect(lambda: None)
    assert [run.tags["gatecal/trigger"] for run in service.runs()] == ["cli"]
    listening = {
        connection.laddr.ip
        for process in service.process.children(recursive=True)
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    service.expect(lambda: (os.utime(pool_project.path / "queries.parquet"), write_pool(0, lambda rows: rows[::-1])()))
    service.expect(write_pool(80))
    service.expect(write_pool(120), "growth")
    service.expect(write_pool(120, lambda rows: rows.assign(answer=["edited", *rows["answer"][1:]])), "corpus")
    first = pool_project.status()["record"]
    service.expect(lambda: pool_project.edit('revision = "1"', 'revision = "2"'), "model")
    service.expect(lambda: pool_project.edit('revision = "2"', 'revision = "1"'), "model")
    assert pool_project.status()["record"] == first

    # A broken file is reported; mended with one more gate, that gate runs and no other.
    working = pool_project.file.read_text()
    pool_project.add("[oops")
    wait_for(lambda: "project file is broken" in service.log.read_text(), "the report of a broken file")
    pool_project.write("scores.csv", score_rows())
    service.expect(lambda: pool_project.configure(working + SCORES_GATE.replace("gates.g", "gates.new")), "missing")
    assert pool_project.status("new")["state"] == "fresh"

    # A run fails, and the next one after the mend succeeds.
    pool_project.write("queries.parquet", query_rows().assign(label=1))
    wait_for(lambda: service.runs()[-1].is_failure, "a failed run")
    assert "no negative rows" in pool_project.status()["notes"][-1]
    pool_project.write("queries.parquet", query_rows(seed=3))
    wait_for(lambda: service.runs()[-1].is_success, "recovery from a failed run")

    # Everything is killed in the middle of a run.
    pool_project.write("queries.parquet", query_rows(seed=4))
    killed = wait_for(lambda: [run for run in service.runs() if run.status.value == "STARTED"], "a run to kill")[0]
    service.kill()
    assert pool_project.status()["state"] == "stale"
    service.start()
    wait_for(lambda: service.runs()[-1].is_success, "recovery from a kill")
    assert service.instance.get_run_by_id(killed.run_id).is_failure and pool_project.status()["state"] == "fresh"

    second = subprocess.run(
        [*GATECAL, "serve", "--port", str(free_port())], cwd=pool_project.path, capture_output=True, text=True
    )
    assert second.returncode == 2 and "Another `gatecal serve`" in second.stderr
    assert_stops_cleanly(service, signal.SIGTERM)


def test_sigint_stops_everything(service):
    service.let_sensors_look()
    assert "Stack Trace" not in service.log.read_text()
    assert_stops_cleanly(service, signal.SIGINT)


def assert_stops_cleanly(service, number):
    children = service.process.children(recursive=True)
    service.process.send_signal(number)
    assert service.process.wait(60) == 0
    assert len(children) >= 3 and not [child for child in children if child.is_running() and child.status() != "zombie"]
