"""Past one machine: a Dask cluster, Dagster on PostgreSQL, and a user's own Dagster project."""

import re
import shutil
import subprocess
import sys
import textwrap
import threading

import dagster as dg
import pytest
import yaml

from tests.helpers import ROOT, free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two worker processes, none of which can see the model's cache."""
    from distributed import Client

    port, dask = free_port(), [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    alone = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1", "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    worker = [*dask, "worker", f"tcp://127.0.0.1:{port}", "--no-nanny", "--nthreads", "1", *local]
    commands = [[*dask, "scheduler", "--port", str(port), *local], worker, worker]
    processes = [subprocess.Popen(command, cwd=tmp_path, env=alone) for command in commands]
    try:
        with Client(f"tcp://127.0.0.1:{port}", timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_record_also_when_a_worker_dies(text_project, cluster, monkeypatch):
    client, workers = cluster
    expected = text_project.calibrate("router")["id"]
    monkeypatch.setattr("gatecal.encoders.base.CHUNK_TEXTS", 8)
    monkeypatch.setattr("gatecal.search.exact._BLOCK_ITEMS", 32)
    text_project.add(f'[project]\ndask = "{client.scheduler.address}"')

    def executed():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    shutil.rmtree(text_project.store)
    assert text_project.calibrate("router")["id"] == expected
    before = executed()
    assert not [
        name
        for names in client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        for name in names
        if "gatecal" in name
    ]
    assert min(before.values()) > 5
    assert sum(before.values()) > 300 / 8 + 5
    shutil.rmtree(text_project.store)
    cached_at_the_kill = []

    def kill_midway():
        wait_for(lambda: list(text_project.store.glob("cache/vectors/*/*.npz")), "the first chunk", every=0.005)
        workers[0].kill()
        cached_at_the_kill.extend(text_project.store.glob("cache/vectors/*/*.npz"))

    killer = threading.Thread(target=kill_midway)
    killer.start()
    assert text_project.cli("run", "router", "--json").json["gates"][0]["record"] == expected
    killer.join()
    assert 0 < len(cached_at_the_kill) < 300 / 8
    assert len(executed()) == 1


def test_a_local_cluster(pool_project):
    expected = pool_project.calibrate()["id"]
    shutil.rmtree(pool_project.store)
    assert pool_project.add('[project]\ndask = "local"').calibrate()["id"] == expected


def test_dagster_on_postgresql(scores_project, postgres, tmp_path, monkeypatch):
    url = f"postgresql+psycopg2://gatecal@127.0.0.1:{postgres}/postgres"
    (tmp_path / "dagster.yaml").write_text(
        f"telemetry:\n  enabled: false\nstorage:\n  postgres:\n    postgres_url: {url}\n"
    )
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    assert scores_project.cli("run").code == 0
    with dg.DagsterInstance.get() as instance:
        assert type(instance.run_storage).__name__ == "PostgresRunStorage"
        assert instance.get_run_by_id(scores_project.history()[0]["run_id"]).is_success
    assert not (scores_project.store / "dagster").exists()


def storage_of_the_chart(values, port):
    """Return the storage that Dagster's Helm chart writes into dagster.yaml for these values."""
    database = {"username": "gatecal", "password": {"env": "DAGSTER_PG_PASSWORD"}, "db_name": "postgres", "params": {}}
    database |= {"hostname": "127.0.0.1", "port": port}
    if scheme := values.get("postgresql", {}).get("postgresqlScheme"):
        database["scheme"] = scheme
    classes = {"run_storage": "Run", "event_log_storage": "EventLog", "schedule_storage": "Schedule"}
    return {
        key: {"module": "dagster_postgres", "class": f"Postgres{name}Storage", "config": {"postgres_db": database}}
        for key, name in classes.items()
    }


def test_the_documented_helm_values_open_dagsters_database(postgres, tmp_path, monkeypatch):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.DOTALL)
    values = yaml.safe_load(textwrap.dedent(next(block for block in blocks if "dagster-user-deployments" in block)))
    (tmp_path / "dagster.yaml").write_text(yaml.safe_dump(storage_of_the_chart(values, postgres)))
    monkeypatch.setenv("DAGSTER_PG_PASSWORD", "test")
    monkeypatch.setitem(sys.modules, "psycopg", None)  # Only the `dev` extra brings psycopg 3.
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        run = dg.materialize([dg.asset(name="probe")(lambda: 1)], instance=instance)
        assert instance.get_run_by_id(run.run_id).is_success
        assert instance.get_latest_materialization_event(dg.AssetKey("probe")).run_id == run.run_id
        assert instance.all_instigator_state() == []
