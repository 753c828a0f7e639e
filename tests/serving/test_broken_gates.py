"""A gate that is known to be broken does not accept, wherever it is served from."""

import threading
import warnings

import numpy as np
import pandas as pd
import pytest

from benchmarks.logs import LOGS
from gatecal import Gate, Project, StaleGateError
from tests.helpers import LETTERS_MODEL, example, letters, score_rows

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")

PLACES = pytest.mark.parametrize("place", [("gatecal.toml", "g"), ("out/g",)])
QUESTION = "Where is my order right now?"
OTHER_QUESTION = example("faq")["text"].iloc[-1]
ROUTER = '[pools.faq]\ndata = "faq.csv"\nchurn = 0.1\n[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"\n'


@pytest.fixture
def router(folder):
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries")[-330:])
    return folder.configure(LETTERS_MODEL + ROUTER).publishing_to("out")


def served(project, place, **options):
    project.calibrate()
    project.look()
    gate = Gate.open(project.path / place[0], *place[1:], encoder=letters, **options)
    assert gate.ask(QUESTION).action == gate.ask(OTHER_QUESTION).action == "accept"
    return gate


def delete_the_answer(project):
    project.write("faq.csv", example("faq").query("answer != 'track_order'"))


@PLACES
def test_a_deleted_answer_is_not_served_whatever_churn_says(router, place):
    gate, raising = served(router, place), served(router, place, on_stale="raise")
    router.write("faq.csv", example("faq")[1:])  # one of its rows
    router.look()
    assert router.status()["state"] == "fresh"
    assert gate.ask(QUESTION).reason != "withdrawn"
    delete_the_answer(router)
    router.look()
    assert router.status()["reasons"] == gate.stale == ["withdrawn"]
    assert gate.ask(QUESTION)[:2] == ("escalate", "withdrawn")
    assert gate.ask(OTHER_QUESTION).action == "accept"
    assert gate.decide(0.99).action == "escalate"  # its score is from another pool than the certified one
    with pytest.raises(StaleGateError, match="no longer in the pool"):
        raising.ask(QUESTION)
    router.calibrate(), router.look()
    assert gate.ask(QUESTION).answer != "track_order"
    assert gate.stale == []


def test_in_a_pool_without_answers_the_item_is_withdrawn(router):
    router.write("faq.csv", example("faq")[["text"]])
    gate = served(router, ("out/g",))
    router.write("faq.csv", example("faq")[["text"]].replace(QUESTION, "Where is the parcel?"))
    router.look()
    assert gate.ask(QUESTION)[:2] == ("escalate", "withdrawn")
    assert gate.ask(OTHER_QUESTION).action == "accept"
    assert router.status()["state"] == "fresh"


def test_a_rollback_brings_no_deleted_answer_back(router):
    gate = served(router, ("out/g",))
    first = gate.record["id"]
    delete_the_answer(router)
    router.calibrate()
    Project(router.file).promote("g", first)
    assert gate.ask(QUESTION)[:3] == ("escalate", "withdrawn", first)


@PLACES
@pytest.mark.parametrize("is_told_first", [True, False])
def test_a_service_that_cannot_follow_a_promotion_serves_no_deleted_answer(router, place, is_told_first):
    gate = served(router, place)
    first = gate.record["id"]
    router.edit("tests.helpers:letters", "tests.stores:other_letters").calibrate(), router.look()
    assert gate.ask(QUESTION)[::2][:2] == ("accept", first)
    delete_the_answer(router)
    if is_told_first:
        router.look()
        assert gate.ask(QUESTION).action == "escalate"
    router.calibrate(), router.look()
    assert gate.ask(QUESTION)[::2][:2] == ("escalate", first)
    assert gate.decide(0.99).action == "escalate"


@PLACES
def test_a_stale_gate_stays_so_when_a_record_of_another_model_is_promoted(router, place):
    gate = served(router.edit("churn = 0.1", ""), place)
    delete_the_answer(router)
    router.look()
    assert gate.ask(QUESTION).action == "escalate"
    router.edit("tests.helpers:letters", "tests.stores:other_letters").calibrate(), router.look()
    assert gate.ask(QUESTION).action == "escalate"
    assert "corpus" in gate.stale


def test_a_damaged_release_brings_no_deleted_answer_back(router):
    gate = served(router, ("out/g",))
    delete_the_answer(router)
    router.calibrate(), router.look()
    for path in (router.path / "out/g/files").iterdir():
        path.write_bytes(b"damaged")
    assert gate.ask(QUESTION).action == "escalate"


@PLACES
def test_a_failed_audit_stops_every_service_until_a_new_queue_certifies(folder, place):
    def label(count, truth=lambda rows: rows["truth"], **options):
        rows = project.label("g", count=count, **options)
        return project.label("g", take=rows.assign(label=truth(rows)))

    def log(name, seed):
        scores, right = LOGS["router"].draw(seed, 6000)
        folder.write(f"log-{name}.csv", pd.DataFrame({"truth": right * 1, "score": scores}))

    log("first", 0)
    folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log-*.csv"\ntarget = { error = 0.05 }\n')
    project = Project(folder.publishing_to("out").file)
    assert [label(150).certified for _ in range(3)][-1]
    folder.calibrate(), folder.look()
    gate = Gate.open(folder.path / place[0], *place[1:])
    assert gate.decide(9).action == "accept"
    label(40, lambda rows: 0, audit=True)
    assert gate.decide(9).action == "escalate"
    assert gate.stale == ["audit"]
    with pytest.raises(StaleGateError, match="broken"):
        project.apply("g", pd.DataFrame({"score": [9]}))
    # Neither a look, nor a run, nor starting again mends it.
    log("second", 1)
    for step in (folder.calibrate, lambda: project.label("g", restart=True), folder.calibrate):
        step(), folder.look()
        assert gate.decide(9).action == "escalate"
    assert [label(150).certified for _ in range(3)][-1]
    folder.calibrate(), folder.look()
    assert gate.decide(9).action == "accept"
    assert gate.stale == []


def test_an_audit_file_that_fails_stops_services_too(scores_project):
    scores_project.write("audit.csv", score_rows(seed=1))
    scores_project.add('audit = "audit.csv"').publishing_to("out").calibrate(), scores_project.look()
    gate = Gate.open(scores_project.path / "out/g")
    for shift, action in ((3, "escalate"), (0, "accept")):
        scores_project.write("audit.csv", score_rows(seed=1).assign(score=lambda rows, by=shift: rows["score"] + by))
        scores_project.status(), scores_project.look()
        assert gate.decide(9).action == action


def test_an_update_is_not_lost_in_a_race_with_a_promotion(router, monkeypatch):
    from gatecal.record.policy import Policy

    gate = served(router, ("gatecal.toml", "g"))
    router.add("target = { far = 0.1 }").calibrate()
    updater = threading.Thread(target=lambda: gate.update(metric="dot"))
    policy_of = Policy.of

    def slowly(record):
        """The update arrives while the asking thread works out what the promotion means."""
        if updater.ident is None:
            updater.start()
            updater.join(0.5)
        return policy_of(record)

    monkeypatch.setattr(Policy, "of", slowly)
    with warnings.catch_warnings(action="ignore"):
        gate.ask(QUESTION)
        updater.join()
        assert gate.ask(QUESTION).action == "escalate"
        assert gate.stale == ["settings"]
        assert np.all(gate.decide_many([0.99]) == "escalate")
