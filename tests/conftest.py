import gc
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import onnxruntime
import pandas as pd
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from hypothesis import HealthCheck, settings

from benchmarks import datasets
from benchmarks import postgres as postgres_server
from gatecal.api import advice
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.local.tokens import tokenizer_in
from gatecal.encoders.onnx.encoder import OnnxEncoder
from gatecal.encoders.onnx.files import external_data
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.store.artifacts import Store
from tests import stores
from tests.helpers import (
    EXAMPLE,
    PLAIN_EXAMPLE,
    SCORES_GATE,
    VECTOR_GATE,
    Folder,
    free_port,
    pool_rows,
    query_rows,
    require,
    score_rows,
    wait_for,
)
from tests.objects import blob_server, object_server
from tests.quick_dagster import keep_compiled_statements
from tests.shared_vectors import SharedVectors

# No test may fail for a busy machine.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

for name in ("DAGSTER_HOME", "GATECAL_PROJECT", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)


# With PyTorch and Dagster loaded, each full collection of garbage takes a second.
gc.set_threshold(50_000, 20, 100)
keep_compiled_statements()


# A test with one of these fixtures needs more than `make install-dev`, or starts a server.
SLOW_FIXTURES = {"public_data", "postgres", "chroma", "seaweedfs", "browser", "small_disk"}
# These take longest. At the end, one worker would run them while the others wait.
FIRST_FILES = ["test_public_data.py", "test_serve.py", "test_installation.py", "test_faults.py", "test_leaks.py"]


def pytest_collection_modifyitems(items):
    def turn(item):
        rank = FIRST_FILES.index(item.path.name) if item.path.name in FIRST_FILES else len(FIRST_FILES)
        return rank, not item.get_closest_marker("xdist_group")

    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=turn)


@pytest.fixture(scope="session", autouse=True)
def without_waiting_for_the_disk():
    """Only a power cut could tell the difference. The processes that tests start, and kill, still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def without_trying_a_learned_score():
    """A run or a queue fits one for its advice, which takes a second. It yields the limits that it replaces."""
    limits = {name: getattr(advice, name) for name in ("_MOST_ROWS_TO_FIT", "_MOST_ITEMS_TO_TRY")}
    with pytest.MonkeyPatch.context() as patch:
        for name in limits:
            patch.setattr(advice, name, 0)
        yield limits


@pytest.fixture(autouse=True)
def with_advice(request, without_trying_a_learned_score, monkeypatch):
    """Only these tests read the advice."""
    if (
        request.path.name in ("test_learned.py", "test_docs.py", "test_golden.py")
        or "weaker_queue" in request.node.name
    ):
        for name, limit in without_trying_a_learned_score.items():
            monkeypatch.setattr(advice, name, limit)


def is_from_the_hub(path):
    return path.resolve().is_relative_to(Path(HF_HUB_CACHE).resolve())


@pytest.fixture(autouse=True)
def with_a_model_of_its_own(request, sharing_the_default_model, monkeypatch):
    """These tests are about how the model is run."""
    own = ("test_ask.py", "test_an_error_inside_a_library_is_not_blamed_on_the_user")
    if request.path.parent.name == "encoders" or request.path.name in own or request.node.originalname in own:
        for name, real in sharing_the_default_model.items():
            monkeypatch.setattr(name, real)


@pytest.fixture(scope="session", autouse=True)
def sharing_the_default_model(tmp_path_factory, worker_id):
    """The real model embeds each text once for all tests and their fixtures. It yields the parts that it replaces."""
    own = tmp_path_factory.getbasetemp()
    known_vectors = SharedVectors((own if worker_id == "master" else own.parent) / "vectors.sqlite")
    known_sessions = {}
    known_readings = {}
    run = OnnxEncoder._vectors
    load = onnxruntime.InferenceSession

    def remembered(self, skipped, tokens):
        weights = [str(path) for path, session in known_sessions.items() if session is self.network.session]
        if not weights:
            return run(self, skipped, tokens)
        model = (weights, self.model.pooling, self.model.normalize, str(self.traits), skipped)
        return known_vectors.of(model, tokens, partial(run, self, skipped))

    def loaded(weights, *arguments, **options):
        if isinstance(weights, bytes) or not is_from_the_hub(path := Path(weights).resolve()):
            return load(weights, *arguments, **options)
        if path not in known_sessions:
            known_sessions[path] = load(weights, *arguments, **options)
        return known_sessions[path]

    def once(read):
        def remembered_reading(folder, *arguments):
            if not is_from_the_hub(folder):
                return read(folder, *arguments)
            if (key := (read, folder, str(arguments))) not in known_readings:
                known_readings[key] = read(folder, *arguments)
            return known_readings[key]

        return remembered_reading

    parts = {
        "gatecal.encoders.onnx.encoder.tokenizer_in": (tokenizer_in, once(tokenizer_in)),
        "gatecal.encoders.onnx.settings.external_data": (external_data, once(external_data)),
        "gatecal.encoders.onnx.encoder.OnnxEncoder._vectors": (run, remembered),
        "onnxruntime.InferenceSession": (load, loaded),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, (_, shared) in parts.items():
            patch.setattr(name, shared)
        yield {name: real for name, (real, _) in parts.items()}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "project")


@pytest.fixture
def scores_project(folder):
    folder.write("scores.csv", score_rows())
    return folder.configure(SCORES_GATE)


@pytest.fixture
def pool_project(folder):
    folder.write("pool.parquet", pool_rows())
    folder.write("queries.parquet", query_rows())
    return folder.configure(VECTOR_GATE)


@pytest.fixture
def text_project(folder):
    """Part of the example, on the real default model."""
    for name, rows in (("pairs.csv", 100), ("faq.csv", 180), ("queries.csv", 120)):
        folder.write(name, pd.read_csv(EXAMPLE / name)[:rows])
    return folder.configure(PLAIN_EXAMPLE)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    base = tmp_path_factory.mktemp("model")
    model = OnnxSettings(name=DEFAULT_MODEL).locate(Path()).today(Store(base))
    return model.settings.folder(model)


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("GATECAL_DATA"):
        pytest.skip("GATECAL_DATA does not name the folder of public data sets: see docs/benchmarks.md")
    return datasets


@pytest.fixture(scope="session")
def share_vectors(tmp_path_factory):
    """Gives projects one cache, since embedding the public data takes minutes. Put such tests in one xdist group."""
    shared = tmp_path_factory.mktemp("vectors")

    def share(project):
        (project.store / "cache").mkdir(parents=True)
        (project.store / "cache" / "vectors").symlink_to(shared)
        return project

    return share


@pytest.fixture
def clinc_project(folder, public_data, share_vectors):
    """A gate on CLINC150's pool that lacks its labels."""
    share_vectors(folder).write("pool.csv", public_data.clinc_gate()[0])
    return folder.configure('[pools.items]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "items"\n')


@pytest.fixture(scope="session")
def postgres():
    """The port of a real server on loopback, with pgvector installed."""
    require(postgres_server.has_pgvector(), postgres_server.NEEDED)
    with postgres_server.server() as port:
        yield port


@pytest.fixture
def pgvector(postgres, monkeypatch):
    """An empty database, which DATABASE_URL names."""
    database = stores.Postgres(postgres)
    monkeypatch.setenv("DATABASE_URL", database.address)
    return database


@pytest.fixture(scope="session")
def chroma(tmp_path_factory):
    """The port of a real server on loopback."""
    home, port = tmp_path_factory.mktemp("chroma"), free_port()
    command = [
        Path(sys.executable).with_name("chroma"),
        "run",
        "--path",
        home,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]

    def is_ready():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready, "Chroma")
            yield port
        finally:
            server.kill()


@pytest.fixture(
    params=[
        "sqlite",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("pgvector", "qdrant", "chroma", "chroma folder")),
    ]
)
def store(request, folder):
    """Each kind of live store, empty."""
    return {
        "pgvector": lambda: request.getfixturevalue("pgvector"),
        "sqlite": lambda: stores.Sqlite(folder.path),
        "qdrant": lambda: stores.Qdrant(folder.path),
        "chroma": lambda: stores.Chroma(request.getfixturevalue("chroma")),
        "chroma folder": lambda: stores.Chroma(folder.path),
    }[request.param]()


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with object_server(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def s3(seaweedfs, monkeypatch):
    """An empty place in a bucket of a real S3 server, on loopback."""
    return seaweedfs.place(monkeypatch)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with blob_server(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def azure(azurite, monkeypatch):
    """An empty place in a container of Microsoft's emulator of Azure, on loopback."""
    return azurite.place(monkeypatch)


@pytest.fixture(params=["s3", "azure"])
def bucket(request):
    """An empty place on each kind of object server."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], capture_output=True)
    require(mounted.returncode == 0, "needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    require(shutil.which("chromium"), "needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
