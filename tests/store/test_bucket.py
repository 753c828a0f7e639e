"""A store in a bucket, from machines that share nothing else."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import s3fs

from gatecal import Gate, GatecalError, Project
from gatecal.store.artifacts import Store
from gatecal.store.journal import Journal
from gatecal.store.objects import Objects
from tests.helpers import LETTERS_MODEL, ROOT, Folder, cli, example, pool_rows, wait_for
from tests.objects import object_server

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("bucket"), pytest.mark.filterwarnings("ignore")]

ROUTER = '[pools.faq]\ndata = "faq.csv"\n[gates.g]\nkind = "pool"\npool = "faq"\n'


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    def move():
        monkeypatch.setenv("XDG_CACHE_HOME", str(home := tmp_path / uuid.uuid4().hex))
        return home

    move()
    return move


def in_bucket(project, place):
    return project.configure(f'[project]\nstore = "{place}"\n{project.file.read_text()}')


def test_an_empty_machine_embeds_only_what_is_new(folder, s3, new_machine):
    folder.write("faq.csv", example("faq")[:160]), folder.write("queries.csv", example("queries")[:300])
    local = folder.configure(f'{ROUTER}data = "queries.csv"').calibrate()
    shutil.rmtree(folder.store)
    project = Project(in_bucket(folder, s3).file)
    assert project.run().gates[0].record == local["id"] and not folder.store.exists()
    new_machine()
    assert project.status().ok and project.run().embedded == 0
    new_machine()
    folder.write("faq.csv", example("faq")[:176]), folder.write("queries.csv", example("queries")[:303])
    grown = project.run()
    assert grown.ok and grown.embedded == 19
    new_machine()
    assert project.prune(keep=1).removed and project.verify(deep=True).ok
    assert project.gate("g").ask(example("faq")["text"][170]).answer == example("faq")["answer"][170]


def test_a_service_follows_and_outlasts_its_server(pool_project, tmp_path, monkeypatch, new_machine):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1), monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    (home := tmp_path / "server").mkdir()
    with object_server(home) as server:
        in_bucket(pool_project, server.place(monkeypatch)).calibrate()
        gate = Gate.open(pool_project.file, "g", refresh=0.1)
        pool_project.write("pool.parquet", pool_rows(seed=5))
        second = pool_project.calibrate()["id"]
        wait_for(lambda: gate.decide(1.0).record == second, "the promotion")
    result = pool_project.cli("run")
    assert result.code == 2 and "cannot be reached" in result.err
    time.sleep(0.3)
    assert gate.decide(1.0).action == "accept"


def test_eight_promoters_and_eight_labellers_lose_and_double_nothing(folder, s3):
    folder.write("faq.csv", example("faq")), folder.write("log.csv", example("queries")[["text"]])
    in_bucket(folder.configure(f'{LETTERS_MODEL}{ROUTER}traffic = "log.csv"\ntarget.error = 0.1'), s3).calibrate()

    def label(person):
        sheet = Project(folder.file).label("g", count=2, by=person)
        Project(folder.file).label("g", take=sheet.assign(label=1), by=person)
        return sheet["queue_id"].tolist()

    def promote(number):
        store = Store(s3)
        with store.claim("gate-other"):
            store.gate("other").promotions.append([{"record": number}])

    with ThreadPoolExecutor(16) as threads:
        promoted, given = threads.map(promote, range(8)), threads.map(label, "abcdefgh")
        names = [name for rows in given for name in rows]
    assert list(promoted) and sorted(entry["record"] for entry in Store(s3).gate("other").history()) == list(range(8))
    with folder.workspace() as workspace:
        stored = [entry["queue_id"] for entry in workspace.project.labelling("g").labels.entries()]
    assert len(set(names)) == 16 and sorted(stored) == sorted(names)


def test_a_writer_that_has_lost_its_claim_overwrites_nothing(s3):
    storage = Store(s3).storage
    storage.append("a.jsonl", b"one\n", 0), storage.append("a.jsonl", b"two\n", 4)
    storage.append("a.jsonl", b"two\n", 4)  # sent again
    with pytest.raises(GatecalError, match="Another process"):
        storage.append("a.jsonl", b"late\n", 4)
    assert storage.read("a.jsonl") == b"one\ntwo\n"


WRITER = """
import itertools, sys, uuid
from gatecal.store import artifacts, journal, object_claims
object_claims.SECONDS_TO_LIVE = 3
store = artifacts.Store(sys.argv[1])
for _ in itertools.count():
    with store.claim("writer"):
        key = uuid.uuid4().hex
        store.put("scores", key, lambda folder: {name: (folder / name).write_text(key) for name in "abc"})
        journal.Journal(store.storage, "made.jsonl").append([{"key": key}])
        print(key, flush=True)
"""


def test_a_writer_that_is_killed_leaves_nothing_half_visible_and_its_claim_runs_out(s3):
    told = []
    for pause in (0, 0.02, 0.05, 0.08):
        with subprocess.Popen([sys.executable, "-c", WRITER, s3], stdout=subprocess.PIPE, text=True) as writer:
            told.append(writer.stdout.readline().strip())
            time.sleep(pause)
            os.kill(writer.pid, signal.SIGKILL)
            told += writer.stdout.read().split()
    store = Store(s3)
    made = [entry["key"] for entry in Journal(store.storage, "made.jsonl").entries()]
    assert set(told) <= set(made) <= set(store.keys("scores")) and len(set(made)) == len(made)
    assert all((store.find("scores", key).folder / "c").read_text() == key for key in store.keys("scores"))


def test_a_living_holder_keeps_its_claim(s3, monkeypatch):
    monkeypatch.setattr("gatecal.store.object_claims.SECONDS_TO_LIVE", 3)
    with Store(s3).claim("run"):
        time.sleep(4.5)
        assert Store(s3).claimed("run")


def test_a_server_that_ignores_conditions_is_refused(scores_project, s3, monkeypatch):
    monkeypatch.setattr(Objects, "_created", lambda self, key, content: self.put(key, content) or True)
    result = in_bucket(scores_project, s3).cli("run")
    assert result.code == 2 and "ignores conditional writes" in result.err


@pytest.mark.parametrize("release", ["store_v1", "store_v2", "store_v2_labelled"])
def test_a_released_store_goes_into_a_bucket_and_back(release, s3, tmp_path, new_machine):
    project = Folder(shutil.copytree(ROOT / "tests" / release, tmp_path / "project"))
    source, back = project.path / "store", tmp_path / "back"

    def contents(folder):
        files = (path for name in ("gates", "artifacts") for path in (folder / name).rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_bytes() for path in files}

    there = cli("copy-store", source, s3, "--json")
    new_machine()
    assert there.json["ok"] and there.json["records"] and cli("copy-store", s3, back, "--json").json["ok"]
    assert contents(back) == contents(source) and "a store already" in cli("copy-store", source, s3).err


DEFINITIONS = """
import os, tempfile
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir="homes")  # each process that loads this is another machine
from gatecal.pipelines import build_definitions
definitions = build_definitions("gatecal.toml")
"""


def test_the_real_daemon_with_only_a_bucket_and_postgresql_between_its_machines(
    pool_project, s3, pgvector, new_machine
):
    in_bucket(pool_project, s3).edit("[project]", "[project]\nsensor_interval = 1")
    first = pool_project.calibrate()["id"]
    url = pgvector.address.replace("postgresql://", "postgresql+psycopg2://")
    (pool_project.path / "homes").mkdir()
    (pool_project.path / "definitions.py").write_text(DEFINITIONS)
    settings = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": url}}}
    (pool_project.path / "dagster.yaml").write_text(
        json.dumps(settings | {"run_queue": {"dequeue_interval_seconds": 1}})
    )
    new_machine()
    gate = Gate.open(pool_project.file, "g", refresh=0.2)
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(200, seed=3)]))
    command = [
        Path(sys.executable).with_name("dagster-daemon"),
        "run",
        "-f",
        "definitions.py",
        "--log-level",
        "warning",
    ]
    environment = os.environ | {"DAGSTER_HOME": str(pool_project.path)}
    with subprocess.Popen(command, cwd=pool_project.path, env=environment, start_new_session=True) as daemon:
        try:
            wait_for(lambda: gate.decide(1.0).record != first, "the service to follow", seconds=300)
            with dg.DagsterInstance.from_config(str(pool_project.path)) as instance:
                wait_for(lambda: all(run.is_finished for run in instance.get_runs()), "the run to end")
                (run,) = (run for run in instance.get_runs() if run.tags["gatecal/trigger"].startswith("sensor"))
        finally:
            os.killpg(daemon.pid, signal.SIGKILL)
    assert run.is_success and [entry["run_id"] for entry in pool_project.history()] == [None, run.run_id]
    assert gate.record["pool_size"] == 600 and len(list(pool_project.path.glob("homes/*/gatecal"))) >= 2
