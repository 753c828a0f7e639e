"""Real gunicorn with --preload: workers are forked from a process that has opened the gate, and may have asked it."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import quote
from urllib.request import urlopen

import psutil
import pytest

from gatecal import Gate
from tests import stores
from tests.helpers import ROOT, example, free_port, json_server, letters, require_torch, wait_for

pytestmark = pytest.mark.slow

BOTH_WAYS = pytest.mark.parametrize("asks_first", [False, True], ids=["before ask", "after ask"])

TEXTS = example("faq")["text"][:120].tolist()
SERVICE = """
import json, os
from urllib.parse import unquote
from gatecal import Gate

gate = Gate.open("gatecal.toml", "g", log="log")
if os.environ["ASKS_FIRST"]:
    gate.ask_many(["where is my order"] * 100)

def app(request, start_response):
    outcome = gate.ask_many([unquote(request["QUERY_STRING"])] * 5)[0]
    start_response("200 OK", [])
    return [json.dumps([outcome.action, outcome.nearest]).encode()]
"""


@contextmanager
def gunicorn(project, asks_first):
    (project.path / "service.py").write_text(SERVICE)
    port = free_port()
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2")  # one thread would hide a hang
    environment = {**os.environ, **threads, "PYTHONPATH": str(ROOT), "ASKS_FIRST": "yes" * asks_first}
    options = ["--preload", "--workers", "3", "--bind", f"127.0.0.1:{port}", "--timeout", "120"]
    server = psutil.Popen(
        [sys.executable, "-m", "gunicorn", *options, "service:app"], cwd=project.path, env=environment
    )

    def ask(text):
        with urlopen(f"http://127.0.0.1:{port}/?{quote(text)}", timeout=90) as reply:
            return json.load(reply)

    try:
        wait_for(lambda: server.poll() is not None or len(server.children()) >= 3, "the workers")
        yield ask
    finally:
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def assert_each_request_gets_its_own_match(project, asks_first, texts=TEXTS):
    project.calibrate(), project.look()
    expected = [[one.action, one.nearest] for one in Gate.open(project.file, "g").ask_many(texts)]
    with gunicorn(project, asks_first) as ask, ThreadPoolExecutor(6) as clients:
        assert list(clients.map(ask, texts)) == expected
    assert len({nearest for _, nearest in expected}) > len(texts) / 2


def router(folder, model, pool_keys=""):
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries")[-330:])
    gate = '[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"\n'
    return folder.configure(f'{model}[pools.faq]\ndata = "faq.csv"\n{pool_keys}\n{gate}')


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["pgvector", "chroma", "qdrant"])
def test_workers_share_no_connection_to_a_store(folder, request, kind, asks_first):
    store = {
        "pgvector": lambda: request.getfixturevalue("pgvector"),
        "chroma": lambda: stores.Chroma(request.getfixturevalue("chroma"), "cosine"),
        "qdrant": lambda: stores.Qdrant(folder.path, "Cosine"),
    }[kind]()
    project = stores.project_on(folder, store.put(stores.faq()).data, 'index = "store"')
    assert_each_request_gets_its_own_match(project, asks_first)


@BOTH_WAYS
@pytest.mark.parametrize("index", ["Flat", "HNSW8"])
def test_faiss_does_not_hang_in_a_worker(folder, index, asks_first):
    assert_each_request_gets_its_own_match(router(folder, "", f'index = "{index}"'), asks_first)


def test_workers_share_no_connection_to_an_endpoint(folder):
    def respond(_path, _headers, body):
        return 200, {"data": [{"embedding": vector} for vector in (letters(body["input"]) + 1e-3).tolist()]}

    with json_server(respond, keeps_connections=True) as url:
        model = f'[models.remote]\nbackend = "openai"\nname = "letters"\nbase_url = "{url}"\n'
        assert_each_request_gets_its_own_match(router(folder, model), True)


@pytest.mark.xdist_group("encoders")
def test_pytorch_does_not_hang_in_a_worker(folder):
    require_torch()
    model = '[models.m]\nbackend = "sentence-transformers"\nname = "sentence-transformers/all-MiniLM-L6-v2"\n'
    assert_each_request_gets_its_own_match(router(folder, model), True, TEXTS[:12])
