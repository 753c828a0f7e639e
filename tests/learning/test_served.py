"""Each kind of gate that learns, as a service and its owner use it."""

import json

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, GatecalError, Project
from gatecal.release.lineage.prune import tidy
from tests import topics
from tests.learning.serving import (
    NO_POOL,
    PAIRS,
    ROUTER,
    SCORES,
    budget_of,
    intent,
    opened,
    run,
    serve,
    started,
    wrong_share,
)

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")


def stored_bytes(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def test_with_no_pool_and_no_label_it_comes_to_answer_most(folder):
    gate = started(folder, NO_POOL)
    assert (gate.health, folder.status()["code"]) == ("attention", 0)
    assert "It is learning" in gate.health.summary
    assert set(serve(gate, 100, "first")["reason"]) == {"learning"}
    serve(gate, 200, "second")
    rows = serve(gate, 1000, "third")
    assert rows["served"].mean() > 0.8
    assert wrong_share(rows) < 0.05
    assert rows["nearest"].isna().all()
    assert rows["id"].is_unique
    status = folder.status()
    assert (status["state"], status["health"]) == ("fresh", "ok")
    assert status["budget"]["last_day"]["served"] >= rows["served"].sum()
    assert status["budget"]["all_time"]["error_bound"] > wrong_share(rows)
    run(folder)
    assert folder.history()[-1]["reasons"] == ["memory"]
    assert set(budget_of(folder)["learned_answers"]) == {f"answer {topic}" for topic in range(20)}
    assert serve(opened(folder), 100, "restarted")["served"].mean() > 0.8


def test_its_commands_work_or_refuse_with_the_cause(router):
    serve(started(router, ROUTER), 400, "first", among=range(22), answer=lambda text: f"<b>{intent(text)}")
    run(router)
    assert "fallback's answer are at most 5%" in " ".join(router.cli("show", "g").out.split())
    for command in (["lineage", "g"], ["diff", "g"], ["verify", "--deep"], ["check"], ["prune"], ["status"]):
        assert router.cli(*command).code == 0, command
    assert router.cli("report", "-o", router.path / "all.html").code == 0
    page = (router.path / "all-g.html").read_text()
    assert [part in page for part in ("Its budget", "Day by day", "&lt;b&gt;answer 21", "<b>")] == [True] * 3 + [False]
    for command, cause in (
        (["export", "g", "--to", "json"], "its cut moves"),
        (["apply", "g", router.path / "pool.csv", "-o", router.path / "a.csv"], "its cut moves"),
        (["explain", "g", "topic 001"], "its cut moves"),
        (["mine", "g", "-o", router.path / "a.csv"], "its cut moves"),
        (["report", "g", "-o", router.path / "a.png"], "no fixed cut"),
        (["label", "g", "-o", router.path / "a.csv"], "by its fallback"),
        (["compare", "g"], "cannot compare"),
    ):
        assert cause in " ".join(router.cli(*command).err.split()), command


def test_it_learns_new_intents_and_shows_only_the_pools_items(router):
    gate = started(router, ROUTER)
    serve(gate, 600, "first", among=range(25))
    rows = serve(gate, 300, "second", among=range(25)).query("served and right")
    is_new = rows["text"].map(topics.topic_of) >= 20
    assert is_new.mean() > 0.1
    assert rows["nearest"][is_new].isna().all()
    assert rows["nearest"][~is_new].str.contains("item").all()


def test_without_remembering_it_serves_its_pool_alone(router):
    gate = started(router, ROUTER + "remember = false")
    rows = serve(gate, 700, "first", among=range(25))
    assert rows["served"].mean() > 0.3
    assert set(rows["answer"]) == {f"answer {topic}" for topic in range(20)}
    assert run(router)["learning"]["remembered"] == 0


def test_its_memory_is_bounded(folder):
    serve(started(folder, NO_POOL + "max_memory = 60"), 400, "first")
    assert 50 < run(folder)["learning"]["remembered"] <= 60


def test_a_withdrawn_answer_is_not_served_from_memory_either(router):
    gate = started(router, ROUTER)
    serve(gate, 400, "first")
    assert serve(gate, 30, "before", among=[3])["served"].any()
    router.write("pool.csv", router.read("pool.csv").query("answer != 'answer 3'"))
    router.look()
    assert not serve(gate, 30, "at the look", among=[3])["served"].any()
    assert serve(gate, 30, "others", among=[4])["served"].any()
    for name in ("at the next record", "at the one after"):
        run(router)
        assert not serve(gate, 60, name, among=[3]).query("answer == 'answer 3'")["served"].any()


def test_a_new_model_takes_over_at_once_and_leaves_the_budget_as_it_was(router):
    gate = started(router, ROUTER)
    serve(gate, 400, "first")
    for id in serve(gate, 200, "checked", gives_feedback=False).query("reason == 'check'")["id"][:2]:
        gate.feedback(id, answer=None)
    first = run(router)
    before = budget_of(router)["balance"]
    assert router.edit("topics:embed", "topics:embed_anew").status()["reasons"] == ["model"]
    assert run(router)["id"] == gate.record["id"] != first["id"]
    assert budget_of(router)["balance"] == before < 110
    assert serve(gate, 100, "second")["served"].mean() > 0.7


def test_a_scope_keeps_what_it_remembers_until_it_is_forgotten(folder):
    gate = started(folder, f'[project]\npublish = "out"\n{NO_POOL}')
    other = Gate.open(folder.path / "out" / "g", encoder=topics.embed)

    def answers(scope):
        return [one.ask("topic 001 again", scope=scope).answer for one in (gate, other, opened(folder))]

    serve(gate, 20, "hidden", lambda text: "acme's own", among=[1], scope="acme")
    serve(gate, 20, "kept", lambda text: "another", among=[1], scope="other")
    late = gate.ask("topic 001 hidden too", scope="acme").id
    before = run(folder)
    assert [answers(scope) for scope in ("acme", "third", None)] == [["acme's own"] * 3, [None] * 3, [None] * 3]
    published = stored_bytes(folder.path / "out")
    assert [secret in published for secret in (b"hidden", b"kept", b'"acme"')] == [False] * 3
    gate.forget(scope="acme")
    assert gate.ask("topic 001", scope="acme").answer is None
    gate.feedback(late, answer="acme's own")
    folder.look()
    assert answers("acme") == [None] * 3
    run(folder)
    assert (answers("acme"), answers("other")) == ([None] * 3, ["another"] * 3)
    assert b"hidden" not in stored_bytes(folder.store)
    assert Project(folder.file).verify().problems == []
    with pytest.raises(GatecalError, match="has been forgotten"):
        Project(folder.file).promote("g", before["id"])
    with folder.workspace() as workspace:
        tidy(workspace)
    assert b"acme's own" not in stored_bytes(folder.store)
    serve(gate, 5, "anew", lambda text: "fresh", among=[1], scope="acme")
    run(folder)
    assert answers("acme") == ["fresh"] * 3


def test_a_cache_whose_items_come_and_go_stays_on(folder):
    folder.write("pool.csv", topics.items(200)[["text"]])
    gate = started(folder, ROUTER.replace('"pool.csv"', '"pool.csv"\nturnover = true'))
    for day in range(3):
        outcomes = []
        for text in topics.texts(300, f"day {day}"):
            outcomes.append(outcome := gate.ask(text))
            if outcome.action != "accept":
                gate.feedback(outcome.id, right=topics.topic_of(text) == topics.topic_of(outcome.nearest))
        served = pd.DataFrame(outcomes).query("action == 'accept'")
        assert set(served["nearest"]) <= set(folder.read("pool.csv")["text"])
        folder.write("pool.csv", pd.concat([folder.read("pool.csv")[70:], topics.items(50, f"new {day}")[["text"]]]))
        run(folder)
    assert len(served) > 250
    with pytest.raises(GatecalError, match="serves no answers"):
        gate.feedback(outcome.id, answer="a reply")


@pytest.mark.parametrize("statistic", ["", 'statistic = "learned"'])
def test_a_pair_gate_learns(folder, statistic):
    gate = started(folder, PAIRS + statistic)
    pairs = list(zip(topics.texts(500, "a", range(3)), topics.texts(500, "b", range(3)), strict=True))
    is_same = np.array([topics.topic_of(a) == topics.topic_of(b) for a, b in pairs])
    for pair, right in zip(pairs[:300], is_same, strict=False):
        gate.feedback(gate.ask(*pair).id, right=right)
    run(folder)
    accepted = np.array([outcome.action == "accept" for outcome in opened(folder).ask_many(pairs[300:])])
    assert accepted.mean() > 0.15
    assert is_same[300:][accepted].mean() > 0.9
    assert Project(folder.file).verify().problems == []


def test_a_scores_gate_learns_from_signals_of_which_some_are_missing(folder):
    gate = started(folder, SCORES + 'signals = ["a", "b"]')
    for number in range(300):
        signals = {"a": None if number % 3 == 0 else number % 7, "b": number % 2}
        gate.feedback(gate.decide(signals).id, right=bool(number % 2))
    run(folder)
    actions = [{opened(folder).decide({"a": None, "b": b}).action for _ in range(3)} for b in (0, 1)]
    assert ["accept" in found for found in actions] == [False, True]


def test_scores_of_another_space_teach_nothing(scores):
    assert run(scores.add('space_version = "another engine"'))["learning"]["tested"] == 0


def test_the_langchain_cache_trains_a_pair_gate(folder):
    from langchain_core.embeddings import Embeddings
    from langchain_core.outputs import Generation
    from langchain_core.vectorstores import InMemoryVectorStore

    from gatecal.adapters.langchain import GateCache, GateCompressor

    class Topics(Embeddings):
        def embed_documents(self, texts):
            return topics.embed(texts).tolist()

        def embed_query(self, text):
            return topics.embed([text])[0].tolist()

    gate = started(folder, PAIRS)
    with pytest.raises(GatecalError, match="same_answer"):
        GateCache(gate, InMemoryVectorStore(Topics()))
    with pytest.raises(GatecalError, match="needs feedback"):
        GateCompressor(gate=gate).compress_documents([], "topic 001")
    cache, hits = GateCache(gate, InMemoryVectorStore(Topics()), same_answer=str.__eq__), []
    for prompt in (text[:10] + text[10:].replace(" ", "") for text in topics.texts(400, "first", range(8))):
        answer = [Generation(text=f"about {topics.topic_of(prompt)}")]
        if cached := cache.lookup(prompt, "llm"):
            hits.append(cached == answer)
        else:
            cache.update(prompt, "llm", answer)
    assert len(hits) > 100
    assert np.mean(hits) > 0.93


def test_a_gate_with_a_labelled_file_can_begin_to_learn_and_go_back(folder):
    folder.write("pool.csv", topics.items(200))
    texts = topics.requests(400)
    folder.write("queries.csv", pd.DataFrame({"text": texts, "answer": texts.map(intent), "label": texts < "topic 1"}))
    labelled = topics.ROUTER + 'data = "queries.csv"\n'
    gate = started(folder, labelled)
    folder.configure(ROUTER).look()
    assert set(serve(gate, 200, "first")["reason"]) >= {"check", "past the cut"}
    assert run(folder)["id"] == gate.record["id"]
    assert gate.record["learning"]["position"] > 0
    assert folder.configure(labelled).status()["reasons"] == ["settings"]
    assert run(folder)["id"] == gate.record["id"]
    assert not gate.takes_feedback


def test_wrong_calls_are_refused_with_their_cause(router):
    gate = started(router, ROUTER)
    request = gate.ask("topic 001").id
    for call, cause in (
        (lambda: gate.feedback(None, right=True), "`id` of an outcome"),
        (lambda: gate.feedback(request), "either answer="),
        (lambda: gate.feedback(request, right="no"), "True or False"),
        (lambda: opened(router, log_texts=False).ask("topic 001"), "log_texts=True"),
        (lambda: gate.decide(0.9), "Use ask"),
        (lambda: gate.decide_many([0.9]), "Use decide"),
        (lambda: gate.ask_about("topic 001", ["topic 002"]), "its own pool"),
        (lambda: gate.ask("topic 001", scope={"tenant": 1}), "scope is a text"),
        (lambda: gate.ask_many(["topic 001"], scope=["a", "b"]), "2 scopes for 1 texts"),
        (lambda: Gate.load(json.loads(json.dumps(gate.record)), encoder=topics.embed).ask("a"), "holds no memory"),
    ):
        with pytest.raises(GatecalError, match=cause):
            call()
    assert gate.ask("").reason == "no score"


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        (SCORES + 'data = "a.csv"', "not both"),
        (SCORES.replace('"log"', '"log.csv"'), "the place that the service logs to"),
        (SCORES + "require_certified = true", "cannot use 'require_certified'"),
        (SCORES.replace("0.05", "0.05, frr = 0.1"), "rejects nothing"),
        (SCORES.replace('labels_from = "fallback"', "check_share = 0.1"), "is for labels_from"),
        (NO_POOL + "remember = false", "needs 'pool'"),
    ],
)
def test_settings_that_cannot_work_are_refused(folder, configuration, cause):
    assert cause in " ".join(folder.configure(configuration).cli("run").err.split())
