"""A store in a bucket, from machines that share nothing else."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import s3fs

from benchmarks.bucket import counting
from gatecal import Gate, GatecalError, Project
from gatecal.store.artifacts import Store
from gatecal.store.clients import file_system
from gatecal.store.journal import Journal
from gatecal.store.objects import Objects
from tests.helpers import LETTERS_MODEL, ROOT, Folder, cli, example, pool_rows, score_rows, wait_for
from tests.objects import unreliable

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
    assert project.run().gates[0].record == local["id"]
    assert not folder.store.exists()
    new_machine()
    assert project.status().ok
    assert project.run().embedded == 0
    new_machine()
    folder.write("faq.csv", example("faq")[:176]), folder.write("queries.csv", example("queries")[:303])
    grown = project.run()
    assert grown.ok
    assert grown.embedded == 19
    new_machine()
    assert project.prune(keep=1).removed
    assert project.verify(deep=True).ok
    assert project.gate("g").ask(example("faq")["text"][170]).answer == example("faq")["answer"][170]


def test_an_unchanged_run_on_an_empty_machine_asks_little_and_fetches_no_vectors(folder, s3, new_machine, monkeypatch):
    folder.write("faq.csv", example("faq")), folder.write("queries.csv", example("queries")[-330:])
    project = Project(in_bucket(folder.configure(f'{ROUTER}data = "queries.csv"'), s3).file)
    assert project.run().ok
    new_machine()
    folder.write("faq.csv", example("faq")), folder.write("queries.csv", example("queries")[-330:])
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counting(counts := Counter()))
    assert project.run().gates[0].result == "unchanged"
    assert 10 < counts["requests"] <= 100
    assert not counts["vector bytes fetched"]


@pytest.fixture
def relay(s3, seaweedfs, monkeypatch):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1), monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("gatecal.store.object_claims.SECONDS_TO_LIVE", 3)
    with unreliable(seaweedfs.endpoint) as relay:
        seaweedfs._replace(endpoint=relay.endpoint).place(monkeypatch)
        yield relay


def test_a_server_that_drops_midway_loses_nothing_and_a_service_outlasts_it(pool_project, s3, relay):
    records = [in_bucket(pool_project, s3).calibrate()["id"]]
    gate = Gate.open(pool_project.file, "g", refresh=0.1)
    for seed, writes in enumerate((4, 13, 22, 31), 5):
        pool_project.write("pool.parquet", pool_rows(seed=seed))
        relay.requests_left = writes
        with pytest.raises(GatecalError, match="cannot be reached"):
            pool_project.calibrate()
        assert gate.decide(1.0).action == "accept"
        relay.requests_left = math.inf
        assert Project(pool_project.file).verify().ok
        records.append(pool_project.calibrate()["id"])
    assert [entry["record"] for entry in pool_project.history()] == records
    wait_for(lambda: gate.decide(1.0).record == records[-1], "the promotion")


def logged(place):
    """Return the rows as any program would read them, object by object."""
    objects = Objects(place)
    return [json.loads(line) for key in objects.under("") for line in objects.get(key).splitlines()]


def test_a_log_in_a_bucket_outlasts_an_outage_with_no_row_lost_or_doubled(scores_project, s3, relay, monkeypatch):
    monkeypatch.setattr("gatecal.serving.log_files._OBJECT_BYTES", 300)
    gate = Gate(scores_project.calibrate(), log=s3)
    for score in range(12):
        relay.requests_left = {4: 1, 5: 0, 6: 0}.get(score, math.inf)
        gate.decide(score), gate.flush()
    assert [line["score"] for line in logged(s3)] == list(range(12))
    assert len(Objects(s3).under("")) > 1


LOGGING = """
import multiprocessing, sys, gatecal
gate = gatecal.Gate.open("gatecal.toml", "g", log=sys.argv[1])
gate.decide(1), gate.flush(), gate.decide(2)
(worker := multiprocessing.get_context("fork").Process(target=gate.decide, args=[3])).start()
worker.join()
"""


def test_a_process_and_its_fork_write_their_last_rows_as_they_end(scores_project, bucket, monkeypatch):
    scores_project.calibrate()
    address = "AWS_ENDPOINT_URL" if bucket.startswith("s3") else "AZURE_STORAGE_CONNECTION_STRING"
    monkeypatch.setenv(address, os.environ[address].replace("127.0.0.1", "localhost"))  # resolved on a thread pool
    command = [sys.executable, "-c", LOGGING, bucket]
    subprocess.run(command, cwd=scores_project.path, check=True, timeout=120)
    assert sorted(line["score"] for line in logged(bucket)) == [1, 2, 3]
    assert len(Objects(bucket).under("")) == 2


def test_a_fallback_labels_a_gate_through_the_bucket_alone(folder, bucket, new_machine):
    keys = f'traffic = "{bucket}/log"\nlabels_from = "fallback"\ntarget.error = 0.05'
    project = Project(in_bucket(folder.configure(f'[gates.g]\nkind = "scores"\n{keys}'), f"{bucket}/store").file)
    assert project.run().ok
    new_machine()
    gate = Gate.open(folder.file, "g", log=f"{bucket}/log")
    for row in score_rows(100, shift=4).sample(frac=1, random_state=0).itertuples():
        gate.feedback(gate.decide(row.score).id, right=bool(row.label))
    gate.flush()
    new_machine()
    assert project.run().gates[0].health == "ok"
    assert project.status().gates[0].budget["feedback"] == 200
    assert project.verify().problems == []
    assert "accept" in {Gate.open(folder.file, "g").decide(9).action for _ in range(5)}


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
    assert list(promoted)
    assert sorted(entry["record"] for entry in Store(s3).gate("other").history()) == list(range(8))
    with folder.workspace() as workspace:
        stored = [entry.queue_id for entry in workspace.project.labelling("g").ledger.read().given]
    assert len(set(names)) == 16
    assert sorted(stored) == sorted(names)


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
    assert set(told) <= set(made) <= set(store.keys("scores"))
    assert len(set(made)) == len(made)
    assert all((store.find("scores", key).folder / "c").read_text() == key for key in store.keys("scores"))


def test_prune_removes_what_a_killed_upload_has_left(scores_project, bucket):
    in_bucket(scores_project, bucket).calibrate()
    for name in ("!unfinished", "rows.parquet"):
        Objects(bucket).put(f"artifacts/scores/half/{name}", b"")
    assert Project(scores_project.file).prune().removed
    assert not Objects(bucket).under("artifacts/scores/half")


def test_a_living_holder_keeps_its_claim(s3, monkeypatch):
    monkeypatch.setattr("gatecal.store.object_claims.SECONDS_TO_LIVE", 3)
    with Store(s3).claim("run"):
        time.sleep(4.5)
        assert Store(s3).claimed("run")


def test_azure_holds_a_store_its_data_and_what_it_publishes(folder, azure, new_machine):
    Objects(azure).put("data/faq.csv", example("faq").to_csv(index=False).encode())
    folder.write("queries.csv", example("queries")[:300])
    gate = ROUTER.replace("faq.csv", f"{azure}/data/*.csv")
    places = f'[project]\nstore = "{azure}/store"\npublish = "{azure}/gates"\n'
    folder.configure(f'{places}{LETTERS_MODEL}{gate}data = "queries.csv"')
    record = Project(folder.file).run().gates[0].record
    new_machine()
    assert Project(folder.file).verify(deep=True).ok
    assert Gate.open(f"{azure}/gates/g").decide(1.0).record == record
    system, root = file_system(azure)
    assert system.info(f"{root}/gates/g/current.json")["content_settings"]["cache_control"] == "no-cache"


def test_a_container_that_is_misspelt_is_named_as_missing(azure):
    with pytest.raises(GatecalError, match="has no bucket"):
        Store(azure.replace("bucket", "bukcet")).create()


def test_a_claim_runs_out_by_the_servers_clock(bucket, monkeypatch):
    Objects(bucket).put("locks/claims/run/0", b"")
    assert Store(bucket).claimed("run")
    monkeypatch.setattr("gatecal.store.object_claims.SECONDS_TO_LIVE", 0.1)
    with Store(bucket).claim("run"):
        assert Objects(bucket).info("locks/claims/run/0") is None


def test_a_listing_of_one_thread_answers_no_question_of_another(s3):
    Objects(s3).put("a/old", b"")
    system, root = file_system(s3)
    system.find(root)  # It ends after this thread has cleared the client's cache.
    s3fs.S3FileSystem(skip_instance_cache=True).pipe_file(f"{root}/a/new", b"")
    assert system.info(f"{root}/a/new")["type"] == "file"


def test_a_server_that_ignores_conditions_is_refused(scores_project, s3, monkeypatch):
    monkeypatch.setattr(Objects, "_created", lambda self, key, content: self.put(key, content) or True)
    result = in_bucket(scores_project, s3).cli("run")
    assert result.code == 2
    assert "ignores conditional writes" in result.err


@pytest.mark.parametrize("release", ["store_v1", "store_v2", "store_v2_labelled"])
def test_a_released_store_goes_into_a_bucket_and_back(release, s3, tmp_path, new_machine):
    project = Folder(shutil.copytree(ROOT / "tests" / release, tmp_path / "project"))
    source, back = project.path / "store", tmp_path / "back"

    def contents(folder):
        files = (path for name in ("gates", "artifacts") for path in (folder / name).rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_bytes() for path in files}

    there = cli("copy-store", source, s3, "--json")
    new_machine()
    assert there.code == 0, there.out
    assert there.json["records"], there.out
    assert (returned := cli("copy-store", s3, back)).code == 0, returned.err
    assert contents(back) == contents(source)
    assert "a store already" in cli("copy-store", source, s3).err


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
def test_a_released_bucket_opens_whole(s3, tmp_path):
    """The fixture holds the bucket's objects as they were written: a table's store, and a fallback's log."""
    project = Folder(shutil.copytree(ROOT / "tests/store_v2_bucket", tmp_path / "project"))
    expected = json.loads((project.path / "expected.json").read_text())
    objects, bucket = project.path / "objects", Objects("s3://bucket/released")
    for path in filter(Path.is_file, objects.rglob("*")):
        bucket.put(path.relative_to(objects).as_posix(), path.read_bytes())
    assert project.cli("verify", "--deep", "--json").json["problems"] == []
    for gate, records in expected["history"].items():
        assert [entry["record"] for entry in project.history(gate)] == records
        status = project.status(gate)
        # The table is due to be scored anew, and the fallback's gate to begin learning. Both serve until then.
        assert status["health"] == "attention"
        assert status["reasons"] == {"people": ["settings"], "scores": ["labels", "settings"]}[gate]
    assert Project(project.file).apply("people")["survivor"].tolist() == expected["survivors"]
    decisions = map(Gate.open(project.file, "scores", log=tmp_path / "log").decide, expected["scores"])
    # A check is a request that would have been accepted.
    assert ["accept" if one.reason == "check" else one.action for one in decisions] == expected["actions"]
    project.cli("label", "people", "--export", project.path / "labels.csv")
    assert dict(project.read("labels.csv")[["queue_id", "label"]].astype(str).to_numpy()) == expected["labels"]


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
    assert run.is_success
    assert [entry["run_id"] for entry in pool_project.history()] == [None, run.run_id]
    assert gate.record["pool_size"] == 600
    assert len(list(pool_project.path.glob("homes/*/gatecal"))) >= 2
