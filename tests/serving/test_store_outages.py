"""A gate whose store fails: a real PostgreSQL behind a relay, and functions given as search=."""

import os
import select
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient

import gatecal
from gatecal import Gate, GatecalError
from gatecal.errors import InputError
from gatecal.http.catalogue import Catalogue
from gatecal.http.service import application
from tests.helpers import example, letters, wait_for
from tests.kinds.test_context import PASSAGES, questions
from tests.stores import faq, project_on

pytestmark = pytest.mark.filterwarnings("ignore:.*serves the provisional record")

UNAVAILABLE = ("escalate", "store unavailable")
QUERY = example("faq")["text"][0]


class Relay:
    """A connection that was open while it hung never answers again, as after a failover."""

    def __init__(self, target):
        self.target = target
        self.fault = None
        self.sockets = []
        self.silent = set()
        self.port = 0
        self.listen()

    def listen(self):
        self.listener = socket.create_server(("127.0.0.1", self.port))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[self.listener], daemon=True).start()

    def accept(self, listener):
        with suppress(OSError):
            while True:
                self.sockets.append(client := listener.accept()[0])
                if not self.fault:
                    threading.Thread(target=self.carry, args=[client], daemon=True).start()

    def carry(self, client):
        with suppress(OSError, ValueError), socket.create_connection(("127.0.0.1", self.target)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if client in self.silent or not (content := source.recv(65536)):
                    return
                (server if source is client else client).sendall(content)

    def hang(self):
        self.fault = "hanging"
        self.silent |= set(self.sockets)

    def refuse(self):
        self.fault = "refusing"
        for one in (self.listener, *self.sockets):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def come_back(self):
        if self.fault == "refusing":
            self.listen()
        self.fault = None


@pytest.fixture(autouse=True)
def trying_often(monkeypatch):
    monkeypatch.setattr("gatecal.base.breaker._SECONDS_BETWEEN_TRIES", 0.05)
    monkeypatch.setattr("gatecal.http.catalogue._SECONDS_BETWEEN_TRIES", 0.05)


@pytest.fixture
def relay(pgvector, postgres, folder, monkeypatch):
    project_on(folder, pgvector.put(faq()).data, 'index = "store"').calibrate()
    relay = Relay(postgres)
    monkeypatch.setenv("DATABASE_URL", pgvector.address.replace(f":{postgres}/", f":{relay.port}/"))
    folder.look()
    yield relay
    relay.refuse()


def recovered(gate):
    wait_for(lambda: gate.health != "broken", "the recovery", 30, 0.02)
    return gate


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_escalates_and_is_broken_until_postgres_is_back(relay, folder, monkeypatch):
    monkeypatch.setenv("GATECAL_DEADLINE", "1")
    gate = Gate.open(folder.file, "g")
    before = gate.ask(QUERY)
    assert before.score
    for fail, symptom in ((relay.hang, "has not answered within 1 s"), (relay.refuse, "cannot be read")):
        fail()
        assert [one[:2] for one in (gate.ask(QUERY), *gate.ask_many([QUERY] * 2))] == [UNAVAILABLE] * 3
        assert gate.health == "broken"
        assert "since the store of table faq" in gate.health.summary
        assert symptom in gate.health.summary
        assert "s3cret" not in gate.health.summary
        relay.come_back()
        assert recovered(gate).ask(QUERY) == before
    if not (child := os.fork()):
        try:
            os._exit(int(gate.ask(QUERY) != before))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

    relay.refuse()
    with Catalogue([str(folder.file)], None, print) as catalogue:
        client = TestClient(application(catalogue, None), "http://localhost")
        wait_for(lambda: catalogue.entry("g").batcher, "the gate", 30, 0.02)
        assert client.post("/v1/gates/g/ask", json={"text": QUERY}).json()["reason"] == "store unavailable"
        assert client.get("/readyz").status_code == 503
        metrics = client.get("/metrics").text
        assert 'gatecal_gate_health{gate="g",health="broken"} 1.0' in metrics
        assert 'gatecal_decisions_total{action="escalate",gate="g",reason="store unavailable"} 1.0' in metrics
        relay.come_back()
        wait_for(lambda: client.get("/readyz").json().get("ok"), "the store", 30, 0.02)
        assert client.post("/v1/gates/g/ask", json={"text": QUERY}).json()["score"] == before.score

    relay.hang()
    monkeypatch.setattr("gatecal.serving.store_search._SECONDS_TO_OPEN", 0)
    assert Gate.open(folder.file, "g", deadline=0.1).ask(QUERY)[:2] == UNAVAILABLE
    monkeypatch.delenv("DATABASE_URL")
    with pytest.raises(InputError, match="DATABASE_URL is not set"):
        Gate.open(folder.file, "g").ask(QUERY)


@pytest.fixture(scope="module")
def record():
    return gatecal.calibrate(example("queries")[::2], pool=example("faq"), embed=letters, statistic="top1").gate.record


@pytest.fixture
def store():
    state = SimpleNamespace(is_down=False, answering=threading.Event(), calls=0, seconds=0)

    def search(_query, _k):
        state.calls += 1
        state.answering.wait()
        time.sleep(state.seconds)
        if state.is_down:
            raise ConnectionError("my secret")
        yield {"score": 0.99, "answer": "an answer", "text": "a text", "vector": np.ones(len(_query))}

    state.search = search
    state.answering.set()
    yield state
    state.answering.set()


def scores_again(gate):
    wait_for(lambda: gate.ask(QUERY).score, "the recovery", 30, 0.02)
    assert gate.health != "broken"


def test_a_search_stays_on_the_callers_thread_through_an_outage(record, monkeypatch):
    monkeypatch.setenv("GATECAL_DEADLINE", "30")
    with closing(sqlite3.connect(":memory:")) as connection:

        def search(_query, _k):
            return [{"score": score} for (score,) in connection.execute("SELECT score FROM hits")]

        gate = Gate.load(record, encoder=letters, search=search)
        assert (gate.ask(QUERY)[:2], gate.health) == (UNAVAILABLE, "broken")
        assert "the store behind search= has failed with OperationalError" in gate.health.summary
        connection.execute("CREATE TABLE hits AS SELECT 0.99 AS score")
        scores_again(gate)


def test_a_search_that_hangs_on_one_thread_spares_the_others(record, store, monkeypatch):
    monkeypatch.setenv("GATECAL_DEADLINE", "0.3")
    monkeypatch.setattr("gatecal.base.breaker._SECONDS_BETWEEN_TRIES", 60)
    gate = Gate.load(record, encoder=letters, search=store.search)
    store.answering.clear()
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(gate.ask, QUERY)
        try:
            wait_for(lambda: gate.health == "broken", "the outage", 30, 0.02)
            assert (gate.ask(QUERY)[:2], store.calls) == (UNAVAILABLE, 1)
        finally:
            store.answering.set()
    assert first.result().score
    assert gate.outage is None


def test_a_search_with_a_deadline_is_left_when_it_hangs_and_a_batch_may_take_longer(record, store):
    gate = Gate.load(record, encoder=letters, search=store.search, deadline=0.5)
    store.seconds = 0.01
    assert all(one.score for one in gate.ask_many([QUERY] * 60))
    store.answering.clear()
    assert (gate.ask(QUERY)[:2], gate.health) == (UNAVAILABLE, "broken")
    store.answering.set()
    assert recovered(gate).ask(QUERY).score


@pytest.mark.parametrize("deadline", [None, 30])
@pytest.mark.parametrize(
    ("search", "error"),
    [(lambda _query, _k: None, InputError), (lambda _query, _k: [0.9], InputError), (lambda _query: [], TypeError)],
)
def test_a_mistake_in_a_search_stays_an_error(record, search, error, deadline):
    gate = Gate.load(record, encoder=letters, search=search, deadline=deadline)
    with pytest.raises(error, match=r"must return a dict|positional argument"):
        gate.ask(QUERY)
    assert gate.outage is None


def test_select_needs_the_store_only_without_documents(folder, store):
    folder.write("passages.csv", PASSAGES)
    folder.write("questions.csv", questions())
    folder.configure(
        '[models.m]\nbackend = "function"\nname = "tests.helpers:letters"\n[pools.p]\ndata = "passages.csv"\n'
        '[gates.g]\nkind = "context"\npool = "p"\ndata = "questions.csv"\n'
    ).calibrate()
    gate = Gate.open(folder.file, "g", search=store.search)
    store.is_down = True
    with pytest.raises(GatecalError, match="the store behind search= has failed with ConnectionError"):
        gate.select("a question")
    assert gate.health == "broken"
    assert "secret" not in gate.health.summary
    assert gate.judge_passages("a question", ["a text"])[1][0].score is not None
