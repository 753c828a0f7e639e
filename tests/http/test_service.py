"""`gatecal http`, over a real socket."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gatecal
from gatecal import Gate
from tests.helpers import LETTERS_MODEL, Folder, cli, example, letters, require, score_rows, wait_for
from tests.http.servers import serving

pytestmark = [pytest.mark.xdist_group("http"), pytest.mark.filterwarnings("ignore")]

TOKEN = {"Authorization": "Bearer s3cret"}
PROJECT = """
[pools.faq]
data = "faq.csv"
[gates.router]
kind = "pool"
pool = "faq"
data = "queries.csv"
[gates.dedup]
kind = "pair"
data = "pairs.csv"
statistic = "learned"
[gates.scores]
kind = "scores"
data = "scores.csv"
[gates.fed]
kind = "pool"
pool = "faq"
traffic = "log/fed"
labels_from = "fallback"
target.error = 0.1
[gates.people]
kind = "table"
rows = "customers.csv"
[gates.later]
kind = "scores"
data = "scores.csv"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("http")).configure(LETTERS_MODEL + PROJECT)
    for name in ("faq", "queries", "pairs", "customers"):
        folder.write(f"{name}.csv", example(name)[:400])
    folder.write("scores.csv", score_rows())
    for gate in ("router", "dedup", "scores", "fed", "people"):
        folder.calibrate(gate)
    return folder


@pytest.fixture(scope="module")
def server(project):
    with serving(project, "http", "--log", "log", GATECAL_TOKEN="s3cret") as server:
        server.headers.update(TOKEN)
        yield server.wait_until_ready()


def ask(server, gate, **body):
    return server.post(f"/v1/gates/{gate}/ask", content=json.dumps(body), headers={"content-type": "application/json"})


def same(outcome):
    return outcome._asdict() | {"score": pytest.approx(outcome.score, abs=1e-5)}


def test_the_outcomes_are_asks_alone_together_and_beside_bad_requests(project, server):
    texts = [*example("queries")["text"][:100], "", "cut \ud83d"]
    expected = list(map(same, Gate.open(project.file, "router").ask_many(texts)))
    bodies = [body for text in texts for body in ({"text": text}, {"text_a": "a", "text_b": "b"})]
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda body: ask(server, "router", **body), bodies))
    assert [reply.json() for reply in replies[::2]] == expected
    assert {r.status_code for r in replies[1::2]} == {409}
    assert ask(server, "router", inputs=[{"text": text} for text in texts]).json() == {"outcomes": expected}
    pair = {"text_a": "The shop opens at 9.", "text_b": ["The shop opens", "at", 9]}
    assert ask(server, "dedup", **pair).json() == same(Gate.open(project.file, "dedup").ask(*pair.values()))
    row = {"first_name": "Sorkes", "city": None, "person": 756}
    assert ask(server, "people", row=row).json() == same(Gate.open(project.file, "people").ask(row))
    for score in (3, -3.5, None):
        decided = server.post("/v1/gates/scores/decide", json={"score": score}).json()
        assert decided == Gate.open(project.file, "scores").decide(score)._asdict()


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("router/ask", {}, 422, "text"),
        ("router/ask", {"text": 3}, 422, "text"),
        ("router/ask", {"text": "a", "txet": "b"}, 422, "txet"),
        ("router/ask", {"text": "x" * 32_001}, 422, "text"),
        ("router/ask", {"inputs": [{"text": "a"}, {"text": None}]}, 422, "inputs.1.text"),
        ("router/ask", {"inputs": [{"text": "a"}] * 257}, 422, "inputs"),
        ("router/ask", {"inputs": [{"text": "x" * 32_000}] * 66}, 413, "body"),
        ("dedup/ask", {"text_a": "a"}, 422, "text_b"),
        ("dedup/ask", {"text": "a"}, 409, "text"),
        ("scores/ask", {"text": "a"}, 409, "text"),
        ("scores/decide", {"score": "0.5"}, 422, "score"),
        ("scores/decide", {"score": float("nan")}, 422, "score"),
        ("scores/feedback", {"id": "x", "right": True}, 409, "id"),
        ("nowhere/ask", {"text": "a"}, 404, "gate"),
        ("router/ask", "{", 422, "body"),
    ],
)
def test_bad_input_names_its_field(server, path, body, status, field):
    content = body if isinstance(body, str) else json.dumps(body)
    reply = server.post(f"/v1/gates/{path}", content=content, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["field"]) == (status, field)
    assert len(reply.text) < 500


def test_all_but_the_health_checks_need_the_token(server):
    for token in ({}, {"Authorization": "Bearer s3cre"}):
        with httpx.Client(base_url=server.address, headers=token, trust_env=False) as stranger:
            paths = ("/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/gates")
            assert [stranger.get(path).status_code for path in paths] == [200, 200, 401, 401, 401]


def test_without_a_token_only_loopback_is_served(project, monkeypatch):
    monkeypatch.delenv("GATECAL_TOKEN", raising=False)
    for command in (["http"], ["label", "people", "--web"]):
        assert "Set GATECAL_TOKEN" in project.cli(*command, "--host", "0.0.0.0").err
    assert "No gate is published" in cli("http", project.path / "log" / "nothing").err


def test_a_gate_is_served_from_its_first_record_on(project, server):
    assert server.get("/v1/gates/later").json()["state"] == "missing"
    assert server.post("/v1/gates/later/decide", json={"score": 1}).status_code == 503
    record = project.calibrate("later")
    wait_for(lambda: server.get("/v1/gates/later").json()["record"] == record["id"], "the record")
    gates = {gate["gate"]: gate for gate in server.wait_until_ready().get("/v1/gates").json()["gates"]}
    assert gates["later"]["state"] == "fresh"
    assert "At most 5% of negatives" in gates["later"]["promise"]


def test_coheres_client_gets_the_accepted_documents_best_first(project, server):
    import cohere

    query = example("faq")["text"][0]
    documents = ["zzz qqq", query + " please", query]
    outcomes = Gate.open(project.file, "router").ask_about(query, documents)
    assert [one.action == "accept" for one in outcomes] == [False, True, True]
    for kind in (cohere.Client, cohere.ClientV2):
        client = kind("s3cret", base_url=server.address)
        found = client.rerank(model="router", query=query, documents=documents).results
        assert [(one.index, one.relevance_score) for one in found] == [(i, outcomes[i].score) for i in (2, 1)]
        assert len(client.rerank(model="router", query=query, documents=documents, top_n=1).results) == 1


@pytest.mark.slow
def test_the_openapi_document_is_exact(project, server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.address}/openapi.json", "--seed", "0"]
    options = ["--header", "Authorization: Bearer s3cret", "--max-examples", "15"]
    project.calibrate("later")
    wait_for(lambda: server.post("/v1/gates/later/ask", json={"text": ""}).status_code != 503, "the last gate")
    refusals = (
        "[checks.negative_data_rejection]\nexpected-statuses = [400, 401, 404, 405, 409, 413, 422]"  # it lacks 413
    )
    (tmp_path / "schemathesis.toml").write_text(refusals)
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, "\n".join(line[:300] for line in done.stdout.splitlines())


@pytest.mark.slow
def test_metrics_count_decisions_and_hold_no_text(project, server):
    def samples():
        families = text_string_to_metric_families(server.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def total(name, **labels):
        return sum(one.value for one in samples() if one.name == name and one.labels.items() >= labels.items())

    before = total("gatecal_decisions_total", gate="scores", action="accept")
    server.post("/v1/gates/scores/decide", json={"score": 9, "slice": "Jane Secret"})
    ask(server, "router", text="Jane Secret"), ask(server, "Jane Secret", text="a")
    assert total("gatecal_decisions_total", gate="scores", action="accept") == before + 1
    project.write("scores.csv", score_rows(seed=1)), project.look("scores")
    assert total("gatecal_gate_state", gate="scores", state="due") == 1
    text = server.get("/metrics").text
    assert "Secret" not in text + server.output.read_text()
    require(shutil.which("promtool"), "needs promtool on PATH")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_feedback_goes_into_the_log(project, server):
    outcome = ask(server, "fed", text="where is my parcel").json()
    assert server.post("/v1/gates/fed/feedback", json={"id": outcome["id"], "answer": None}).status_code == 204
    assert server.post("/v1/gates/fed/feedback", json={"id": outcome["id"]}).status_code == 409

    def lines():
        return [
            line
            for path in project.path.glob("log/fed/_requests/fed/*.jsonl")
            for line in path.read_text().splitlines()
        ]

    wait_for(lambda: sum(outcome["id"] in line for line in lines()) == 2, "the request and its feedback")


def test_what_is_remembered_under_a_scope_is_found_only_there(server):
    def asked(scope):
        return ask(server, "fed", text="zebra xylophone quartz", scope=scope).json()

    server.post("/v1/gates/fed/feedback", json={"id": asked("acme")["id"], "answer": "acme's own"})
    assert [asked(scope)["answer"] == "acme's own" for scope in ("acme", "other", None)] == [True, False, False]
    assert server.post("/v1/gates/fed/forget", json={"scope": "acme"}).status_code == 204
    assert asked("acme")["answer"] != "acme's own"


def when_let_through(texts):
    """A model that waits while the file `shut` is there."""
    while Path("shut").exists():
        time.sleep(0.01)
    return letters(texts)


def test_a_full_server_refuses_at_once_and_sigterm_loses_nothing(folder):
    folder.write("faq.csv", example("faq")), folder.write("queries.csv", example("queries")[:300])
    model = LETTERS_MODEL.replace("helpers:letters", "http.test_service:when_let_through")
    folder.configure(model + PROJECT.partition("[gates.dedup]")[0]).calibrate("router")
    (shut := folder.path / "shut").touch()
    with serving(folder, "http", "--log", "log") as server, ThreadPoolExecutor(9) as threads:
        try:
            assert server.get("/readyz").status_code == ask(server, "router", text="a").status_code == 503
            assert server.get("/v1/gates", headers={"Host": "elsewhere.example"}).status_code == 403
            shut.unlink(), server.wait_until_ready(), shut.touch()
            asked = [threads.submit(ask, server, "router", inputs=[{"text": "my order"}] * 256) for _ in range(9)]
            (refused,) = wait_for(lambda: [one.result() for one in asked if one.done()], "a refusal")
            assert refused.status_code == 503
            assert refused.headers["retry-after"]
            assert server.get("/metrics").is_success
            server.process.terminate()
        finally:
            shut.unlink(missing_ok=True)
        assert sorted(one.result().status_code for one in asked) == [200] * 8 + [503]
        assert server.process.wait() == 0
    assert sum(len(pd.read_json(path, lines=True)) for path in folder.path.glob("log/*.jsonl")) == 8 * 256


def test_a_saved_gate_keeps_its_promise_in_words(folder):
    result = gatecal.calibrate(score_rows())
    result.save(folder.path / "gates" / "mine")
    with serving(folder, "http", "gates") as server:
        assert server.get("/v1/gates/mine").json()["promise"] == result.promise
