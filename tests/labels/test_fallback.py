"""A gate that labels itself from what its fallback answers."""

import json
import multiprocessing
import random
import sqlite3

import numpy as np
import pandas as pd
import pytest

from benchmarks.logs import LOGS
from gatecal import Gate, GatecalError, Project
from gatecal.serving import checking
from tests import topics
from tests.helpers import LETTERS_MODEL, Folder, assert_no_step_is_miswired, example, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gatecal.errors.StaleGateWarning")]

FALLBACK = 'labels_from = "fallback"\n'
ROUTER = topics.ROUTER + FALLBACK
SCORES = '[gates.g]\nkind = "scores"\ntraffic = "log"\ntarget = { error = 0.05 }\n' + FALLBACK


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    monkeypatch.setattr(checking, "chance", random.Random(0))


@pytest.fixture
def router(folder):
    folder.write("pool.csv", topics.items(600))
    return folder.configure(ROUTER + 'statistic = "learned"\n')


def run(folder):
    record = folder.calibrate()
    folder.look()
    return record


def opened(folder, **options):
    return Gate.open(folder.file, "g", log=folder.path / "log", **options)


def true_answer(text):
    return f"answer {topics.topic_of(text)}" if topics.topic_of(text) < topics.TOPICS else None


def serve(gate, count, name, answer=true_answer, gives=lambda outcome, text: True):
    """Returns the outcomes, with whether each served answer is right."""
    texts = list(topics.requests(count, name))
    outcomes = gate.ask_many(texts)
    for text, outcome in zip(texts, outcomes, strict=True):
        if outcome.action != "accept" and gives(outcome, text):
            gate.feedback(outcome.id, answer=answer(text))
    gate.flush()
    return pd.DataFrame(outcomes).assign(text=texts, right=lambda rows: rows["answer"] == rows["text"].map(answer))


def test_from_an_empty_log_to_a_gate_that_answers_most(router):
    assert router.cli("run").code == 0 and "No request has been drawn" in router.status()["notes"][0]
    gate = opened(router)
    assert set(serve(gate, 100, "first")["reason"]) == {"check"} and router.status()["state"] == "fresh"
    serve(gate, 500, "second")
    assert router.status()["reasons"] == ["labels"] and router.cli("run").code == 0
    served = serve(gate, 3000, "third")
    accepted = served.query("action == 'accept'")
    assert len(accepted) > 0.6 * 3000 and accepted["right"].mean() > 0.95
    assert (served["reason"] == "check").mean() == pytest.approx(0.05, abs=0.012) and served["id"].is_unique
    record = router.cli("show", "g", "--json").json
    assert (record["sampling"], record["queue"]["rows"], record["learned"]["from_the_pool"]) == ("fallback", 600, True)
    assert "accepted rows differ from the fallback's answer" in " ".join(router.cli("show", "g").out.split())
    assert "Of the last" in router.status()["checks"]["audit"]["message"]
    # Only the drawn requests have joined those that certify.
    assert run(router)["queue"]["rows"] == 600 + (served["reason"] == "check").sum()
    for command in (
        ["report", "g", "-o", router.path / "a.html"],
        ["lineage", "g"],
        ["diff", "g"],
        ["verify", "--deep"],
    ):
        assert router.cli(*command).code == 0, command
    assert "labelled and audited by its fallback" in router.cli("label", "g", "-o", router.path / "a.csv").err
    assert router.cli("label", "g", "--export", router.path / "all.csv").code == 0


def give_feedback(file, log, given):
    gate = Gate.open(file, "g", log=log)
    for request, answer in given:
        gate.feedback(request, answer=answer)


def test_feedback_comes_late_from_other_processes_and_twice(router):
    run(router.add("feedback_minutes = 0"))
    asked = serve(opened(router), 600, "first", gives=lambda *_: False)
    assert router.status()["feedback_overdue"] == 600 and run(router)["verdict"] == "provisional"
    given = list(zip(asked["id"], map(true_answer, asked["text"]), strict=True))
    give_feedback(router.file, router.path / "log", given[:200])
    opened(router).flush()
    wait_for_lines(router, 800)
    assert run(router)["verdict"] == "provisional" and "400 have had none" in router.status()["notes"][-1]
    workers = [
        multiprocessing.get_context("fork").Process(target=give_feedback, args=(router.file, router.path / "log", part))
        for part in (given[200:400], given[300:])
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    record = run(router)
    assert record["verdict"] == "certified" and record["queue"]["labelled"] == 600
    give_feedback(router.file, router.path / "log", [(request, "another") for request, _ in given])
    wait_for_lines(router, 1900)
    assert router.status()["state"] == "fresh" and run(router)["id"] == record["id"]


def wait_for_lines(folder, count):
    files = (folder.path / "log" / "_checks").glob
    wait_for(lambda: sum(path.read_text().count("\n") for path in files("*")) >= count, "the log", every=0.02)


def decide(gate, log, seed, count, gives):
    scores, right = log.draw(seed, count)
    for score, is_right, luck in zip(scores, right, np.random.default_rng(seed + 100).random(count), strict=True):
        decision = gate.decide(score)
        if decision.action != "accept" and gives(is_right, luck):
            gate.feedback(decision.id, right=is_right)
    gate.flush()


@pytest.mark.parametrize(
    ("name", "gives", "least"),
    [
        ("router", lambda right, luck: luck > 0.02, 0.35),
        ("no valid cut", lambda right, luck: right or luck < 0.2, None),
    ],
    ids=["2% is lost", "users report what they like"],
)
def test_missing_feedback_never_flatters_the_gate(tmp_path, name, gives, least):
    log = LOGS[name]
    missed, coverages = [], []
    for seed in range(12):
        folder = Folder(tmp_path / str(seed)).configure(SCORES)
        run(folder)
        decide(opened(folder), log, seed, 2500, gives)
        cut = run(folder)["operating_point"]["t_high"]
        missed.append(cut < 1e30 and log.misses(cut))
        coverages.append(log.truth(min(cut, 9))[0])
    assert_no_step_is_miswired(missed, f"fallback, {name}")
    assert least is None or np.median(coverages) > least


def test_a_change_of_meaning_stops_the_gate_and_it_certifies_itself_anew(router):
    run(router)
    gate = opened(router)
    serve(gate, 700, "first"), run(router)

    def changed(text):
        return None if topics.topic_of(text) % 2 else true_answer(text)

    serve(gate, 2500, "second", changed), router.look()
    status = router.status()
    assert not status["checks"]["audit"]["passed"] and "labels" in status["reasons"]
    assert set(serve(gate, 50, "third", changed)["reason"]) == {"stale"}
    router.write("pool.csv", router.read("pool.csv")[lambda rows: rows["text"].map(changed).notna()])
    assert run(router)["queue"]["epoch"] == 2 and router.status()["code"] == 0
    serve(gate, 1000, "fourth", changed)
    assert run(router)["verdict"] == "certified"
    assert serve(gate, 1000, "fifth", changed).query("action == 'accept'")["right"].mean() > 0.95


def test_other_feedback_teaches_a_new_epoch_which_waits_until_it_is_as_good(router):
    run(router.add("check_share = 0.3"))
    gate = opened(router)
    serve(gate, 1100, "first")
    first = run(router)
    for outcome, text in zip(gate.ask_many(texts := topics.requests(1600, "second")), texts, strict=True):
        gate.feedback(outcome.id, answer=true_answer(text))
    gate.flush()
    waiting = run(router)
    assert waiting["queue"]["epoch"] == 2 and waiting["learned"]["rows"] > 2500 and gate.record["id"] == first["id"]
    serve(gate, 4000, "third")
    assert run(router)["id"] == gate.record["id"] != first["id"] and Project(router.file).verify(deep=True).ok


@pytest.mark.parametrize("statistic", ["support", "learned"])
def test_an_empty_cache_fills_and_certifies_itself(folder, statistic):
    database = sqlite3.connect(folder.path / "cache.db", isolation_level=None)
    database.execute("CREATE TABLE cache (text, answer)")
    data = '{ source = "sql", url = "sqlite:///cache.db", table = "cache" }'
    folder.configure(ROUTER.replace('"pool.csv"', data) + f'statistic = "{statistic}"\nin_pool = "mask"\n')
    assert folder.cli("run").code == 0 and folder.status()["code"] == 0
    gate = opened(folder)
    for day in range(5):
        served = serve(gate, 400, f"day {day}", lambda text: f"answer {topics.topic_of(text)}")
        missed = served.query("action != 'accept'")["text"]
        database.executemany("INSERT INTO cache VALUES (?, ?)", [(t, f"answer {topics.topic_of(t)}") for t in missed])
        run(folder)
    accepted = served.query("action == 'accept'")
    assert len(accepted) > 0.6 * 400 and accepted["right"].mean() > 0.94 and Project(folder.file).verify(deep=True).ok


def test_a_cache_with_turnover_and_free_text_answers_starts_again_when_it_has_grown(folder):
    folder.write("pool.csv", topics.items(400)[["text"]])
    run(folder.configure(topics.CACHE + FALLBACK))
    gate = opened(folder)

    def live(name):
        for outcome, text in zip(gate.ask_many(texts := topics.requests(900, name)), texts, strict=True):
            if outcome.action != "accept":
                gate.feedback(outcome.id, right=topics.topic_of(text) == topics.topic_of(outcome.nearest))
        gate.flush()
        return run(folder)

    assert live("first")["verdict"] == "certified"
    folder.write("pool.csv", topics.items(400, "other")[["text"]])
    assert live("second")["verdict"] == "certified"
    folder.write("pool.csv", topics.items(900, "more")[["text"]])
    assert run(folder)["verdict"] == "provisional"
    assert live("third")["verdict"] == "certified" and topics.asked(gate)["right"].mean() > 0.95
    with pytest.raises(GatecalError, match="serves no answers"):
        gate.feedback(gate.ask("topic 001").id, answer="a reply")


def test_a_gate_with_a_labelled_file_goes_on_while_its_fallback_takes_over(folder):
    folder.write("pool.csv", topics.items(600))
    texts = topics.requests(1500)
    folder.write(
        "queries.csv", pd.DataFrame({"text": texts, "answer": texts.map(true_answer)}).eval("label = answer == answer")
    )
    first = run(folder.configure(topics.ROUTER + 'data = "queries.csv"\n'))
    run(folder.edit('data = "queries.csv"\n', FALLBACK + "check_share = 0.5\n"))
    gate = opened(folder)
    assert (serve(gate, 1600, "first")["action"] == "accept").mean() > 0.2 and gate.record["id"] == first["id"]
    assert run(folder)["id"] == gate.record["id"] != first["id"]


def test_the_langchain_cache_labels_a_pair_gate(folder):
    from langchain_core.embeddings import Embeddings
    from langchain_core.outputs import Generation
    from langchain_core.vectorstores import InMemoryVectorStore

    from gatecal.adapters.langchain import GateCache, GateCompressor

    class Topics(Embeddings):
        def embed_documents(self, texts):
            return topics.embed(texts).tolist()

        def embed_query(self, text):
            return topics.embed([text])[0].tolist()

    run(folder.configure(topics.MODEL + SCORES.replace("scores", "pair")))
    gate = opened(folder)
    with pytest.raises(GatecalError, match="same_answer"):
        GateCache(gate, InMemoryVectorStore(Topics()))
    with pytest.raises(GatecalError, match="needs feedback"):
        GateCompressor(gate=gate).compress_documents([], "topic 001")
    cache = GateCache(gate, InMemoryVectorStore(Topics()), same_answer=str.__eq__)

    def hits(name, count):
        found = []
        for prompt in (f"topic {topics.topic_of(text):03} {hash_of(text)}" for text in topics.requests(count, name)):
            answer = [Generation(text=f"about {topics.topic_of(prompt)}")]
            if cached := cache.lookup(prompt, "llm"):
                found.append(cached == answer)
            else:
                cache.update(prompt, "llm", answer)
        gate.flush()
        return found

    assert not hits("first", 450) and run(folder)["verdict"] == "certified"
    assert len(found := hits("second", 200)) > 100 and np.mean(found) > 0.93


def hash_of(text):
    return text[10:].replace(" ", "")


def test_a_learned_pair_gate_starts_with_nothing(folder):
    pairs = example("pairs").sample(frac=1, random_state=0)
    gate = SCORES.replace("scores", "pair").replace("0.05", "0.15") + 'statistic = "learned"\n'
    run(folder.configure(LETTERS_MODEL + gate))
    gate = opened(folder)
    for outcome, label in zip(gate.ask_many(pairs), pairs["label"], strict=True):
        gate.feedback(outcome.id, right=label)
    gate.flush()
    record = run(folder)
    assert (record["verdict"], record["statistic"]) == ("certified", "learned")
    accepted = np.array([outcome.action == "accept" for outcome in Gate.open(folder.file, "g").ask_many(pairs)])
    assert accepted.mean() == pytest.approx(record["coverage"])


def test_a_torn_line_and_another_gates_lines_are_passed_over(folder):
    run(folder.configure(SCORES))
    decide(opened(folder), LOGS["router"], 0, 600, lambda *_: True)
    (path,) = (folder.path / "log" / "_checks").iterdir()
    line = json.loads(path.read_text().splitlines()[0]) | {"gate": "other", "request": "c" + "0" * 16}
    path.write_text(path.read_text() + json.dumps(line) + '\n[]\n{"request": "c12')
    assert run(folder)["queue"]["rows"] == 600 and path.parent.stat().st_mode & 0o007 == 0


def test_wrong_calls_are_refused_with_their_cause(router):
    run(router)
    gate = opened(router)
    request = gate.ask("topic 001").id
    for call, cause in (
        (lambda: gate.feedback(None, right=True), "`id` of an outcome"),
        (lambda: gate.feedback(request), "either answer="),
        (lambda: gate.feedback(request, right="no"), "True or False"),
        (lambda: Gate.open(router.file, "g").feedback(request, right=True), "log="),
        (lambda: opened(router, log_texts=False).ask("topic 001"), "log_texts=True"),
        (lambda: gate.decide(0.9), "Use ask"),
        (lambda: gate.decide_many([0.9]), "Use decide"),
        (lambda: gate.ask_about("topic 001", ["topic 002"]), "its own pool"),
    ):
        with pytest.raises(GatecalError, match=cause):
            call()


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        (SCORES + 'data = "a.csv"', "not both"),
        (SCORES.replace('"log"', '"log.csv"'), "the place that the service logs to"),
        (SCORES + "require_certified = true", "first record is not certified"),
        (SCORES.replace(FALLBACK, "check_share = 0.1"), "is for labels_from"),
        (topics.CACHE + FALLBACK + 'statistic = "learned"', "plain statistic"),
    ],
)
def test_settings_that_cannot_work_are_refused(folder, configuration, cause):
    result = folder.configure(configuration).cli("run")
    assert result.code == 2 and cause in " ".join(result.err.split())
