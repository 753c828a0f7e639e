"""`gatecal serve` with the real daemon, from start to a kill and back."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import dagster as dg
import pandas as pd
import psutil
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster_graphql import DagsterGraphQLClient
from dagster_graphql.schema import create_schema
from gatecal.pipelines.serve import _follow
from graphql import get_introspection_query, graphql_sync

from tests.helpers import (
    GATECAL,
    SCORES_GATE,
    VECTOR_GATE,
    Folder,
    assert_dagster_agrees,
    free_port,
    json_server,
    pool_rows,
    query_rows,
    score_rows,
    wait_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


class Service:
    def __init__(self, project, home=None):
        self.project, self.port, self.log = project, free_port(), project.path / "serve.log"
        self.instance = dg.DagsterInstance.from_config(str(home or project.store / "dagster"))
        self.environment = {**os.environ, **({"DAGSTER_HOME": str(home)} if home else {})}

    def start(self):
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                [*GATECAL, "serve", "--port", str(self.port)], cwd=self.project.path, stderr=log, env=self.environment
            )

    def kill(self):
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def change_pool(self, change):
        self.project.write("pool.parquet", change(self.project.read("pool.parquet")))

    def runs(self):
        """Without those that only look or show a verdict, and the hourly drift check, which comes by the clock."""
        runs = [run for run in self.instance.get_runs(ascending=True) if run.job_name != "look_at_gates"]
        runs = [run for run in runs if run.tags.get("gatecal/reasons") != "verdict"]
        return [run for run in runs if run.tags.get("dagster/schedule_name") != "check_drift"]

    def let_sensors_look(self, finding="g: fresh"):
        """Wait until every sensor has seen the files settled and made this finding, after this call."""

        def ticks():
            states = self.instance.all_instigator_state()
            return {
                state.instigator_name: self.instance.get_ticks(state.instigator_origin_id, state.selector_id, limit=1)
                for state in states
            }

        def fresh_since(sensor):
            latest = ticks().get(sensor)
            return latest and latest[0].timestamp > now and finding in (latest[0].skip_reason or "")

        now = pd.Timestamp.now("UTC").timestamp()
        for sensor in ("model_version", "corpus_snapshot", "pool_growth"):
            wait_for(lambda sensor=sensor: fresh_since(sensor), f"a tick of {sensor}", every=1)

    def expect(self, change, *reasons):
        """The change leads to exactly these successful runs."""
        before = len(self.runs())
        change()

        def have_succeeded():
            return sum(run.is_success for run in self.runs()[before:]) >= len(reasons)

        wait_for(have_succeeded, f"runs for {reasons}", every=1)
        self.let_sensors_look()
        assert [run.tags["gatecal/reasons"] for run in self.runs()[before:]] == list(reasons)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """One daemon for all the steps below. Each leaves the gate fresh."""
    project = Folder(tmp_path_factory.mktemp("served")).configure("[project]\nsensor_interval = 2\n" + VECTOR_GATE)
    project.write("pool.parquet", pool_rows())
    project.write("queries.parquet", query_rows())
    assert project.cli("run").code == 0
    service = Service(project)
    service.start()
    yield service
    if service.process.poll() is None:
        service.kill()
    print(service.log.read_text())


def test_a_fresh_gate_starts_no_run_and_only_loopback_is_listened_on(service):
    service.expect(lambda: None)
    listening = {
        connection.laddr.ip
        for process in service.process.children(recursive=True)
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    assert "Stack Trace" not in service.log.read_text()


def test_touching_and_reordering_start_no_run(service):
    service.expect(
        lambda: (os.utime(service.project.path / "queries.parquet"), service.change_pool(lambda rows: rows[::-1]))
    )


def test_growth_starts_one_run_at_the_growth_factor(service):
    service.expect(lambda: service.change_pool(lambda rows: pd.concat([rows, pool_rows(80, seed=7)])))
    service.expect(lambda: service.change_pool(lambda rows: pd.concat([rows, pool_rows(40, seed=8)])), "growth")
    assert "from 400 to 520" in service.runs()[-1].tags["gatecal/details"]
    assert "from 400 to 520" in service.project.cli("history", "g").out


def test_materialize_on_the_record_alone_gives_true_lineage_and_a_rollback_shows(service):
    project, first = service.project, service.project.status()["record"]
    service.change_pool(lambda rows: pd.concat([rows, pool_rows(5, seed=9)]))  # too few for a sensor
    client = DagsterGraphQLClient("127.0.0.1", service.port)
    run = client.submit_job_execution("__ASSET_JOB", asset_selection=[["gates", "g", "record"]])
    wait_for(lambda: service.instance.get_run_by_id(run).is_finished, "the run")
    assert project.history()[-1]["run_id"] == run
    assert_dagster_agrees(project, service.instance)
    for record in (first, project.status()["record"]):
        project.cli("promote", "g", record)
        made = service.instance.get_latest_materialization_event(dg.AssetKey(["gates", "g", "record"]))
        assert made.asset_materialization.metadata["record"].value == record


def test_an_edited_item_starts_one_run(service):
    service.expect(lambda: service.change_pool(lambda rows: rows.assign(answer=["new", *rows["answer"][1:]])), "corpus")


def test_a_model_that_changes_and_changes_back_gives_the_first_record_again(service):
    first = service.project.status()["record"]
    service.expect(lambda: service.project.edit('revision = "1"', 'revision = "2"'), "model")
    service.expect(lambda: service.project.edit('revision = "2"', 'revision = "1"'), "model")
    assert service.project.status()["record"] == first


def test_a_broken_file_is_reported_and_a_new_gate_then_runs_alone(service):
    project, working = service.project, service.project.file.read_text()
    project.add("[oops")
    wait_for(lambda: "project file is broken" in service.log.read_text(), "the report of a broken file")
    project.write("scores.csv", score_rows())
    service.expect(lambda: project.configure(working + SCORES_GATE.replace("gates.g", "gates.new")), "missing")
    assert project.status("new")["state"] == "fresh"


def test_a_failed_run_is_told_in_a_line_and_restoring_the_file_turns_all_green(service):
    service.project.write("queries.parquet", query_rows().assign(label=1))
    wait_for(lambda: service.runs()[-1].is_failure, "a failed run")
    assert "no negative rows" in service.project.status()["notes"][-1]
    service.project.write("queries.parquet", query_rows())
    wait_for(lambda: service.runs()[-1].is_success, "recovery from a failed run")
    assert service.project.status()["notes"] == []
    assert_dagster_agrees(service.project, service.instance)
    log = service.log.read_text()
    assert "g: run failed. queries.parquet has no negative rows" in log
    assert not [word for word in ("DEBUG", "Stack Trace", "Traceback") if word in log]


def test_a_restart_recovers_from_a_kill_in_the_middle_of_a_run(service):
    service.project.write("queries.parquet", query_rows(seed=4))
    killed = wait_for(lambda: [run for run in service.runs() if run.status.value == "STARTED"], "a run to kill")[0]
    service.kill()
    assert service.project.status()["state"] == "stale"
    service.start()
    wait_for(lambda: service.runs()[-1].is_success, "recovery from a kill")
    assert service.instance.get_run_by_id(killed.run_id).is_failure
    assert service.project.status()["state"] == "fresh"


def test_a_second_service_on_the_store_is_refused(service):
    service.let_sensors_look()
    command = [*GATECAL, "serve", "--port", str(free_port())]
    second = subprocess.run(command, cwd=service.project.path, capture_output=True, text=True)
    assert second.returncode == 2
    assert "Another `gatecal serve`" in second.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_everything(service, number):
    if service.process.poll() is not None:
        service.start()
    service.let_sensors_look()
    children = service.process.children(recursive=True)
    service.process.send_signal(number)
    assert service.process.wait(60) == 0
    assert len(children) >= 3
    assert not any(map(is_alive, children))


def test_in_a_users_instance_the_schedule_fires_and_their_runs_are_left_alone(scores_project, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text(
        "telemetry:\n  enabled: false\nrun_monitoring:\n  enabled: true\n  start_timeout_seconds: 1\n"
    )
    scores_project.add('[project]\nschedule = "* * * * *"\nsensor_interval = 2').calibrate()
    service = Service(scores_project, home)
    elsewhere = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("theirs"), "repository"), "job")
    theirs = {
        service.instance.add_run(dg.DagsterRun("job", status=status, remote_job_origin=elsewhere)).run_id: status
        for status in (dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED)
    }
    service.start()
    try:
        wait_for(lambda: service.process.poll() or any(run.is_success for run in service.runs()), "a run", 240, 1)
        assert service.runs()[3].tags["dagster/schedule_name"] == "recalibrate_all"
        assert_dagster_agrees(scores_project, service.instance)
        children = service.process.children(recursive=True)
        service.process.kill()
        wait_for(lambda: not any(map(is_alive, children)), "the children of a killed service to stop")
    finally:
        if service.process.poll() is None:
            service.kill()
        print(service.log.read_text())
    assert {run: service.instance.get_run_by_id(run).status for run in theirs} == theirs


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != "zombie"


def test_a_reload_that_dagster_refuses_is_not_called_one(scores_project):
    refusal = {"__typename": "PythonError", "message": "ImportError: no module\nStack Trace: ..."}
    reply = {"reloadRepositoryLocation": {"__typename": "WorkspaceLocationEntry", "locationOrLoadError": refusal}}
    schema, said = graphql_sync(create_schema().graphql_schema, get_introspection_query()).data, []
    with json_server(lambda _, __, body: (200, {"data": schema if "__schema" in body["query"] else reply})) as url:
        _follow(scores_project.file, b"", int(url.rpartition(":")[2]), said.append)
    assert said == ["Dagster could not load gatecal.toml: ImportError: no module"]


def test_serve_leaves_the_other_children_and_the_signal_handlers_of_its_host(scores_project):
    program = f"""
import os, signal, subprocess, psutil, gatecal
signal.signal(signal.SIGTERM, own := lambda *_: None)
with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
    gatecal.Project().serve({free_port()}, say=lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert [child.pid for child in psutil.Process().children(recursive=True)] == [other.pid]
    assert other.poll() is None
    assert signal.getsignal(signal.SIGTERM) is own
"""
    subprocess.run([sys.executable, "-c", program], cwd=scores_project.path, check=True)
