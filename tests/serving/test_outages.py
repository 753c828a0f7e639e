"""A gate whose endpoint fails. The real OpenAI client calls a loopback server that can fail in each way."""

import asyncio
import gc
import json
import math
import os
import shutil
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from langchain_core.documents import Document

import gatecal
from gatecal import Gate, GatecalError
from gatecal.adapters.langchain import GateCompressor
from gatecal.encoders.function.encoder import OwnEncoder
from gatecal.encoders.timed import TimedEncoder
from gatecal.errors import InputError, UnavailableError
from gatecal.http.catalogue import Catalogue
from gatecal.http.service import application
from tests.helpers import Folder, example, letters, wait_for
from tests.kinds.test_context import PASSAGES, questions

pytestmark = pytest.mark.filterwarnings("ignore:.*serves the provisional record", "ignore:Rows stay escalated")

UNAVAILABLE = ("escalate", "model unavailable")
DEADLINE = 0.5
QUERY = example("faq")["text"][0]
PAIRS = example("pairs")[:300]
LABELS = {(a.strip(), b.strip()): label for a, b, label in PAIRS.iloc[:, :3].to_numpy()}
PROJECT = """
[models.m]
backend = "openai"
name = "m"
base_url = "{model}"
[pools.faq]
data = "faq.csv"
[pools.passages]
data = "passages.csv"
[gates.pool]
kind = "pool"
pool = "faq"
data = "queries.csv"
[gates.judged]
kind = "pair"
data = "pairs.csv"
second_stage = {{ judge = "j", base_url = "{judge}" }}
[gates.context]
kind = "context"
pool = "passages"
data = "questions.csv"
[gates.fed]
kind = "pool"
pool = "faq"
traffic = "log"
labels_from = "fallback"
target.error = 0.1
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        state = self.server.state
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        state.seen.append(json.dumps(body))
        fault = state.fault
        with suppress(OSError):
            if fault == "hanging":
                self.rfile.read(1)  # until the client hangs up
            elif fault == "dripping":
                self.begin(200, 10**6)
                while True:
                    self.wfile.write(b" ")
                    time.sleep(0.05)
            elif isinstance(fault, int):
                self.reply(fault, {"error": {"message": f"Cannot do {body}"}})
            elif "forbidden" in state.seen[-1]:
                self.reply(400, {"error": {"message": "The content filter objects."}})
            elif "input" in body:
                vectors = letters(body["input"])[:, :: -1 if fault == "swapped" else 1].tolist()
                self.reply(200, {"data": [{"embedding": one} for one in vectors]})
            else:
                pair = tuple(json.loads(body["messages"][1]["content"]).values())
                self.reply(200, {"choices": [{"message": {"content": "95" if LABELS.get(pair) else "5"}}]})

    def begin(self, status, length):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(length))
        if status == 429:
            self.send_header("Retry-After", "20")
        self.end_headers()

    def reply(self, status, content):
        self.begin(status, len(content := json.dumps(content).encode()))
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Endpoint:
    def __init__(self):
        self.fault = None
        self.seen = []
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.state = self
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    @contextmanager
    def failing(self, fault):
        self.fault = fault
        if fault == "refusing":
            self.stop()
        try:
            yield
        finally:
            self.fault = None
            if fault == "refusing":
                self.start()

    def has_seen(self, text):
        return any(text in body for body in self.seen)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    model = Endpoint()
    judge = Endpoint()
    folder = Folder(tmp_path_factory.mktemp("outages")).configure(PROJECT.format(model=model.url, judge=judge.url))
    tables = {"faq": example("faq"), "queries": example("queries")[::2], "pairs": PAIRS}
    for name, rows in (tables | {"passages": PASSAGES, "questions": questions()}).items():
        folder.write(f"{name}.csv", rows)
    (folder.path / "log").mkdir()
    for gate in ("pool", "judged", "context", "fed"):
        folder.calibrate(gate)
    gc.freeze()  # A collection of all that earlier tests have loaded could outlast the deadline of a healthy call.
    yield SimpleNamespace(model=model, judge=judge, folder=folder)
    gc.unfreeze()
    model.stop()
    judge.stop()


@pytest.fixture(autouse=True)
def trying_often(monkeypatch):
    monkeypatch.setattr("gatecal.base.breaker._SECONDS_BETWEEN_TRIES", 0.05)
    monkeypatch.setattr("gatecal.http.catalogue._SECONDS_BETWEEN_TRIES", 0.05)


def opened(site, name):
    gate = Gate.open(site.folder.file, name, deadline=DEADLINE)
    gate.ask_many([])
    return recovered(gate)


def recovered(gate):
    wait_for(lambda: gate.health != "broken", "the recovery", 30, 0.02)
    return gate


def calls_under_way():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return sum(any(frame.filename.endswith("endpoint/connection.py") for frame in stack) for stack in stacks)


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ("hanging", "answer"),
        ("dripping", "has not answered within 0.5 s"),
        ("refusing", "does not answer"),
        (503, "status 503"),
        (429, "status 429"),
        (401, "status 401"),
        (400, "refuses every text"),
        ("swapped", "no longer embeds the probe texts"),
    ],
)
def test_it_escalates_and_is_broken_until_the_endpoint_is_back(site, fault, symptom):
    gate = opened(site, "pool")
    before = gate.ask(QUERY)
    with site.model.failing(fault):
        assert gate.ask("my secret")[:4] == (*UNAVAILABLE, before.record, None)
        health = gate.health
        assert health == "broken"
        assert symptom in health.summary
        assert "secret" not in health.summary
        assert "recovers by itself" in health.next_step
        later = [
            *gate.ask_many(["unsent"] * 3),
            asyncio.run(gate.ask_async("unsent")),
            *gate.ask_about("unsent", ["a"]),
        ]
        assert [one[:2] for one in later] == [UNAVAILABLE] * 5
        assert not site.model.has_seen("unsent")
        with pytest.raises(InputError, match="not a int"):
            gate.ask(7)
    assert recovered(gate).ask(QUERY) == before
    wait_for(lambda: not calls_under_way(), "the end of each call", 30, 0.02)


def test_a_text_that_the_endpoint_refuses_stays_the_callers_error(site):
    gate = opened(site, "pool")
    with pytest.raises(InputError, match="content filter"):
        gate.ask("forbidden")
    assert gate.outage is None


def test_a_gate_that_opens_during_an_outage_trusts_only_the_certified_model(site):
    with site.model.failing(503):
        gate = Gate.open(site.folder.file, "pool", deadline=DEADLINE)
        assert gate.ask(QUERY)[:2] == UNAVAILABLE
        site.model.fault = "swapped"
        wait_for(lambda: "no longer embeds" in gate.health.summary, "the other model", 30, 0.02)
    assert recovered(gate).ask(QUERY).score


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_is_forked_during_an_outage_recovers_too(site):
    gate = opened(site, "pool")
    with site.model.failing(401):
        gate.ask(QUERY)
        read, write = os.pipe()
        if not (child := os.fork()):
            try:
                during = gate.ask(QUERY)[:2]
                os.write(write, b".")
                os._exit(int(during != UNAVAILABLE or not recovered(gate).ask(QUERY).score))
            finally:
                os._exit(2)
        os.close(write)
        os.read(read, 1)
        os.close(read)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("fault", ["dripping", 500])
def test_without_its_judge_the_first_stage_still_decides(site, fault):
    pairs = [*list(LABELS)[:12], (QUERY, QUERY), (QUERY, "zzz")]
    with site.judge.failing(fault):
        gate = opened(site, "judged")
        during = gate.ask_many(pairs)
        assert gate.health == "broken"
        assert "the model 'j'" in gate.health.summary
    after = recovered(gate).ask_many(pairs)
    assert {one.reason for one in during} == {"model unavailable", "past the cut"}
    assert [one.score for one in during] == [one.score for one in after]
    assert [one for one in during if one[:2] != UNAVAILABLE] == [one for one in after if one.reason == "past the cut"]
    assert "second stage" in {one.reason for one in after}
    wait_for(lambda: not calls_under_way(), "the end of each call", 30, 0.02)


def test_select_and_a_filter_keep_every_document(site):
    gate = opened(site, "context")
    with site.model.failing(401):
        kept = gate.select("a question", [{"text": "one", "id": "x"}, "two"])
        assert [(one.id, one.text, one.index, one.action, one.reason) for one in kept] == [
            ("x", "one", 0, *UNAVAILABLE),
            (None, "two", 1, *UNAVAILABLE),
        ]
        (document,) = GateCompressor(gate=gate).compress_documents([Document("one")], "a question")
        assert document.metadata["gate_reason"] == "model unavailable"
        with pytest.raises(GatecalError, match="cannot score, since the model 'm' has failed with status 401"):
            gate.select("a question")


def test_a_gate_that_learns_takes_feedback_and_its_budget_stays(site, monkeypatch):
    monkeypatch.setattr("gatecal.release.budgets._MANY_UNSURE", 20)
    gate = opened(site, "fed")
    before = gate._learning.here.spending()
    with site.model.failing(401):
        outcomes = gate.ask_many([f"a new request {number}" for number in range(20)])
        assert {one[:2] for one in outcomes} == {UNAVAILABLE}
        for outcome in outcomes[:10]:
            gate.feedback(outcome.id, answer="a new answer")
        assert "cannot score" in gate.health.summary
    assert gate._learning.here.spending() == before
    site.folder.look("fed")
    budget = recovered(gate).serving().release.facts.budget
    assert (budget.state["balance"], budget.lacks_feedback, budget.is_sure_of_nothing) == (before[0], False, False)
    assert site.folder.calibrate("fed")["learning"]["remembered"] == 10


def test_the_service_escalates_and_stays_ready_once_it_has_been(site, monkeypatch):
    monkeypatch.setenv("GATECAL_DEADLINE", str(DEADLINE))

    def asked(client):
        found = client.post("/v1/gates/pool/ask", json={"text": QUERY}).raise_for_status().json()
        return found["action"], found["reason"]

    site.model.fault = 401
    with Catalogue([str(site.folder.file)], None, print) as catalogue:
        client = TestClient(application(catalogue, None), "http://localhost")
        wait_for(lambda: catalogue.entry("pool").batcher, "the gate", 30, 0.02)
        assert (asked(client), client.get("/readyz").status_code) == (UNAVAILABLE, 503)
        site.model.fault = None
        wait_for(lambda: client.get("/readyz").json().get("ok"), "the model", 30, 0.02)
        with site.model.failing("hanging"):
            assert asked(client) == UNAVAILABLE
            assert client.get("/readyz").raise_for_status().json() == {"ok": False}
            state = client.get("/v1/gates/pool").json()
            assert (state["health"], state["state"]) == ("broken", "fresh")
            assert 'gatecal_gate_health{gate="pool",health="broken"} 1.0' in client.get("/metrics").text
            ranked = client.post("/v1/rerank", json={"model": "pool", "query": "a", "documents": ["b", "c"]}).json()
            assert [one["index"] for one in ranked["results"]] == [0, 1]
            assert ranked["meta"]["warnings"] == ["Gate 'pool' cannot reach its model."]
            assert client.post("/v1/gates/context/select", json={"text": "a"}).status_code == 503
            assert client.post("/v1/gates/pool/ask", json={"text_a": "a", "text_b": "b"}).status_code == 409
        wait_for(lambda: client.get("/v1/gates/pool").json()["health"] != "broken", "the recovery", 30, 0.02)
        assert asked(client) != UNAVAILABLE


@pytest.mark.filterwarnings("ignore::gatecal.StaleGateWarning")
def test_a_table_gate_calls_its_own_endpoint_and_escalates_without_it(site, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", site.judge.url)  # It stands for the default host.
    rows = example("customers")[:60]
    folder.write("rows.csv", rows)
    model = PROJECT.partition("[pools")[0].format(model=site.model.url)
    folder.configure(f'{model}[gates.g]\nkind = "table"\nrows = "rows.csv"\nmodel = "m"\n')
    folder.publishing_to("published").calibrate()
    folder.look()
    row = rows.iloc[0].to_dict()
    site.judge.seen.clear()
    for where in ([folder.file, "g"], [folder.path / "published" / "g"]):
        gate = Gate.open(*where)
        assert gate.ask(row).score is not None
        with site.model.failing(401):
            assert (gate.ask(row)[:2], gate.health) == (UNAVAILABLE, "broken")
    folder.edit(f'name = "m"\nbase_url = "{site.model.url}"', 'name = "tests.helpers:letters"')
    folder.edit('"openai"', '"function"').look()
    for where in ([folder.file, "g"], [folder.path / "published" / "g"]):
        Gate.open(*where).ask(row)
    assert not site.judge.seen


def test_a_large_batch_has_the_deadline_for_each_call_and_its_calls_grow(monkeypatch):
    calls = []

    def embed(texts):
        calls.append(len(texts))
        return letters(texts)

    # The model takes a second for 100 texts.
    clock = SimpleNamespace(monotonic=lambda: sum(calls) / 100, sleep=time.sleep)
    monkeypatch.setattr("gatecal.encoders.timed.time", clock)
    texts = [f"text {number}" for number in range(5000)]
    assert (TimedEncoder(OwnEncoder(embed), "m", 5).encode(texts).vectors == letters(texts)).all()
    assert 125 <= max(calls) <= 250


def test_a_function_that_hangs_costs_few_threads_and_its_errors_are_told_apart():
    released = threading.Event()
    calls = []

    def embed(texts):
        calls.append(texts)
        released.wait()
        if texts == ["too long"]:
            raise ValueError("It is too long.")
        return letters(texts)

    encoder = TimedEncoder(OwnEncoder(embed), "m", 0.01)
    started = time.monotonic()
    for _ in range(100):
        with pytest.raises(UnavailableError):
            encoder.encode(["a text"])
        time.sleep(0.005)
    assert calls.count(["a text"]) == 1
    assert len(calls) <= 3 + math.log2((time.monotonic() - started) / 0.05)
    encoder.breaker.seconds = 30
    released.set()
    wait_for(lambda: not encoder.outage, "the recovery", 30, 0.02)
    with pytest.raises(ValueError, match="too long"):
        encoder.encode(["too long"])
    assert encoder.outage is None


def test_a_gate_that_is_dropped_stops_trying():
    def trying():
        gc.collect()
        return {thread for thread in threading.enumerate() if thread.name == "gatecal-breaker"}

    others = trying()
    encoder = TimedEncoder(OwnEncoder(lambda _: 1 / 0), "m", 30)
    with pytest.raises(UnavailableError, match="ZeroDivisionError"):
        encoder.encode(["a text"])
    (thread,) = trying() - others
    del encoder
    wait_for(lambda: thread not in trying(), "its end", 10, 0.5)


def test_a_function_that_fails_is_an_outage_too():
    is_down = threading.Event()

    def embed(texts):
        return 1 / 0 if is_down.is_set() else letters(texts)

    gate = gatecal.calibrate(PAIRS, embed=embed).gate
    pair = next(iter(LABELS))
    before = gate.ask(*pair)
    is_down.set()
    assert (gate.ask(*pair)[:2], gate.health) == (UNAVAILABLE, "broken")
    is_down.clear()
    assert recovered(gate).ask(*pair) == before


@pytest.mark.parametrize("deadline", [0, -1, "soon", math.nan])
def test_a_deadline_is_a_number_above_zero(site, deadline):
    with pytest.raises(InputError, match="deadline is a number of seconds above 0"):
        Gate.open(site.folder.file, "pool", deadline=deadline)


@pytest.mark.filterwarnings("ignore::gatecal.StaleGateWarning")
def test_a_record_keeps_its_judges_address_when_the_project_has_moved_on(site, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", site.model.url)  # It stands for the default host.
    shutil.copytree(site.folder.path, folder.path, dirs_exist_ok=True)
    folder.publishing_to("published").edit("second_stage =", "# second_stage =").look("judged")
    for where in ([folder.file, "judged"], [folder.path / "published" / "judged"]):
        site.model.seen.clear()
        site.judge.seen.clear()
        Gate.open(*where).ask_many(list(LABELS)[:12])
        assert not site.model.has_seen("messages")
        assert site.judge.has_seen("messages")
