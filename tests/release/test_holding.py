"""A gate goes on with its own pool and model, less the withdrawn answers, until a new record is as good."""

import json
import shutil

import pandas as pd
import pytest

from gatecal import Gate, Project, StaleGateError
from tests import topics
from tests.helpers import example, webhook
from tests.topics import asked, give_labels, items, requests

pytestmark = [
    pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"),
    pytest.mark.xdist_group("holding"),
]


def replace_items(project, count, name):
    project.write("pool.csv", pd.concat([project.read("pool.csv")[count:], items(count, name)]))


def delete_answers(project, *numbers):
    pool = project.read("pool.csv")
    project.write("pool.csv", pool[~pool["answer"].isin([f"answer {number}" for number in numbers])])


def test_a_service_holds_from_the_moment_of_a_change_and_one_on_the_live_pool_does_not(router):
    gate = Gate.open(router.path / "out" / "g", encoder=topics.embed)
    before, question = asked(gate), asked(gate)["text"].iloc[0]
    searching = Gate.open(router.file, "g", search=lambda vector, k: [{"score": 0.99, "answer": "answer 1"}])
    assert searching.ask(question).action == "accept"
    replace_items(router, 1, "edited")
    router.look()
    assert (router.status()["state"], router.status()["code"], gate.stale) == ("stale", 1, ["corpus"])
    assert asked(gate).equals(before)
    assert searching.ask(question).reason == "stale"
    assert gate.decide(0.99).action == "escalate"
    assert gate.ask_about(question, [question])[0].reason == "stale"


def test_status_says_how_many_labels_free_it_and_label_offers_just_those(router):
    gate, first = Gate.open(router.file, "g"), router.status()["record"]
    before = asked(gate)
    replace_items(router, 200, "new")
    with webhook(router) as heard:
        assert router.cli("run").code == 0
    status = router.status()
    assert (status["state"], status["code"], status["record"], status["items_waiting"]) == ("holding", 0, first, 200)
    needed = status["labels_needed"]
    assert 0 < needed < 150
    assert f"about {needed} more label" in status["checks"]["binding"]["message"]
    assert [(event["event"], event["labels_needed"]) for event in heard] == [("holding", needed)]
    assert router.cli("report", "g", "-o", router.path / "page.html").code == 0
    assert "200 new or edited items wait" in (router.path / "page.html").read_text()
    assert asked(gate).equals(before)
    assert len(Project(router.file).label("g", count=1000)) == needed
    give_labels(router, needed)
    router.calibrate(), router.look()
    assert router.status()["state"] == "fresh"
    assert gate.record["id"] != first
    assert len(asked(gate)) > 0.9 * len(before)
    assert asked(gate)["nearest"].str.contains("new").any()


def test_a_withdrawn_answer_widens_the_bound_in_ask_and_apply_alike(router):
    gate = Gate.open(router.file, "g")
    before = asked(gate)
    replace_items(router, 200, "new")
    delete_answers(router, 3)
    router.calibrate(), router.look()
    assert asked(gate).equals(before.query("answer != 'answer 3'"))
    share = len(asked(gate)) / len(before)
    assert router.status()["checks"]["binding"]["figures"]["error_bound"] == pytest.approx(0.05 / share, rel=0.03)
    questions = requests(500, "batch")
    applied, outcomes = Project(router.file).apply("g", questions.to_frame()), gate.ask_many(questions)
    assert applied[["action", "reason"]].to_numpy().tolist() == [list(one[:2]) for one in outcomes]
    assert "withdrawn" in set(applied["reason"])


@pytest.mark.parametrize("churn", [0, 1])
def test_it_does_not_hold_once_most_of_what_it_accepted_is_withdrawn(router, churn):
    gate = Gate.open(router.edit('"pool.csv"', f'"pool.csv"\nchurn = {churn}').file, "g")
    delete_answers(router, *range(13))
    router.look()
    assert asked(gate).empty
    assert router.status()["reasons"] == ["corpus"]
    with pytest.raises(StaleGateError):
        Project(router.file).apply("g", requests(5).to_frame())


def test_it_does_not_hold_where_the_rows_that_are_left_are_wrong_too_often(folder):
    """Answer 0 is wrong a third of the time, which the others make up for until they go."""
    queries = items(3000, "query").assign(label=1)
    queries.loc[(queries["answer"] == "answer 0") & (queries.index % 5 < 3), "answer"] = "answer 1"
    folder.write(
        "queries.csv", pd.concat([queries, topics.texts(300, "other", range(100, 120)).to_frame().assign(label=0)])
    )
    folder.write("pool.csv", items(400))
    folder.configure(topics.ROUTER.replace('traffic = "log"', 'data = "queries.csv"'))
    assert folder.calibrate()["verdict"] == "certified"
    gate = Gate.open(folder.file, "g")
    delete_answers(folder, 19)
    folder.look()
    assert len(asked(gate)) > 500
    delete_answers(folder, *range(11, 20))
    folder.look()
    assert asked(gate).empty


def test_a_new_model_waits_for_its_labels_and_the_old_one_serves_a_new_service_too(router):
    before = asked(Gate.open(router.file, "g"))
    router.edit("topics:embed", "topics:embed_anew").add("require_certified = true")
    replace_items(router, 200, "new")
    assert router.cli("run").code == 0
    assert router.status()["state"] == "holding"
    strict = Gate.open(router.file, "g", on_stale="raise")
    assert asked(strict).equals(before)
    with pytest.raises(StaleGateError):
        strict.decide(0.9)
    assert (Project(router.file).apply("g", before[["text"]])["action"] == "accept").all()
    assert len(Project(router.file).label("g", audit=True, count=5)) == 5


def test_a_function_that_was_changed_in_place_is_gone(router):
    source = "from tests.topics import {} as embed\n"
    (router.path / "own.py").write_text(source.format("embed"))
    router.edit("tests.topics:embed", "own:embed").calibrate()
    router.look()
    (router.path / "own.py").write_text(source.format("embed_anew"))
    router.look()
    assert json.loads((router.path / "out" / "g" / "current.json").read_text())["holds"] == []
    with pytest.raises(StaleGateError):
        Project(router.file).apply("g", requests(5).to_frame())


def test_a_replaced_model_folder_lives_on_in_the_published_place(folder, model_folder):
    shutil.copytree(model_folder, folder.path / "model")
    for name in ("faq", "queries", "pairs"):
        folder.write(f"{name}.csv", example(name)[-330:])
    gate = '[pools.faq]\ndata = "faq.csv"\n[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"\n'
    folder.configure(f'[models.m]\nname = "model"\n{gate}').publishing_to("out").calibrate()
    folder.look()
    (folder.path / "model" / "notes.json").write_text("{}")
    assert [check.passed for check in folder.look()] == [True]
    served = Gate.open(folder.path / "out" / "g")
    assert served.ask("Where is my order right now?").action == "accept"
    assert served.stale == ["model"]


@pytest.mark.slow
def test_a_month_of_changes_never_costs_a_tenth_and_old_versions_do_not_pile_up(router):
    from gatecal.release.lineage.prune import tidy

    gate, counts = Gate.open(router.edit("[project]", "[project]\nkeep_records = 2").file, "g"), []
    first = len(asked(gate))
    for day in range(24):
        replace_items(router, 6, f"day {day}")
        router.calibrate(), router.look()
        with router.workspace() as workspace:
            tidy(workspace)
        served = asked(gate)
        assert len(served) > 0.9 * first
        assert served["right"].mean() > 0.95
        counts.append(len(list((router.store / "artifacts" / "scores").iterdir())))
    assert max(counts) <= 12
    assert router.cli("verify").code == 0


@pytest.mark.parametrize(
    "keys",
    [
        'statistic = "learned"',
        "per_answer = true",
        'statistic = "first_contact"\nbeta = "per-query"',
        'second_stage = { column = "opinion" }',
        'metric = "euclidean"',
    ],
)
def test_a_labelled_gate_of_any_score_holds_until_its_run(folder, keys):
    queries = requests(900).to_frame()
    topic = queries["text"].map(topics.topic_of)
    folder.write(
        "queries.csv",
        queries.assign(label=(topic < 100) * 1, answer="answer " + topic.astype(str), opinion=topic < 100).astype(
            {"opinion": float}
        ),
    )
    folder.write("pool.csv", items(400))
    folder.configure(topics.ROUTER.replace('traffic = "log"', 'data = "queries.csv"')).add(keys)
    assert folder.calibrate()["verdict"] == "certified"
    gate = Gate.open(folder.file, "g")
    before = asked(gate, requests(300, "fresh"))
    replace_items(folder, 40, "new")
    common = before["answer"].mode()[0]
    delete_answers(folder, common.removeprefix("answer "))
    folder.look()
    after = asked(gate, requests(300, "fresh"))
    assert after.equals(before[before["answer"] != common])
    assert len(after) < len(before)
    assert set(Project(folder.file).apply("g", before[["text"]].assign(opinion=1.0))["reason"]) >= {"withdrawn"}
    folder.calibrate()
    assert folder.status()["state"] == "fresh"
    assert asked(gate)["nearest"].str.contains("new").any()


def test_a_pair_gate_holds_on_its_old_model(folder):
    left, right = topics.texts(600, "left"), topics.texts(600, "right")
    right[::2] = left[::2].str.replace("left", "same")
    is_same = left.map(topics.topic_of) == right.map(topics.topic_of)
    folder.write("pairs.csv", pd.DataFrame({"text_a": left, "text_b": right, "label": is_same * 1}))
    folder.configure(topics.MODEL + '[gates.g]\nkind = "pair"\ndata = "pairs.csv"').calibrate()
    gate, pairs = Gate.open(folder.file, "g"), list(zip(left, right, strict=True))
    before = gate.ask_many(pairs)
    folder.edit("topics:embed", "topics:embed_anew").look()
    assert gate.ask_many(pairs) == before
    assert gate.stale == ["model"]
    assert gate.decide(0.99).action == "escalate"
