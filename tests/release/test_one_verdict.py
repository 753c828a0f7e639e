"""Every way to look at a gate shows one verdict, and nothing but newer labels clears the evidence against it."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from gatecal import Gate, GatecalError, Project, StaleGateError
from gatecal.http.catalogue import Catalogue
from gatecal.http.service import application
from gatecal.stats.rise import weigh_audit
from tests import topics
from tests.helpers import query_rows, score_rows, webhook
from tests.topics import asked, give_labels, items, requests

pytestmark = [pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"), pytest.mark.xdist_group("verdict")]

QUESTIONS = requests(100, "fresh")


def run(project):
    record = project.calibrate()
    project.look()
    return record


def services(project):
    return [Gate.open(project.file, "g"), Gate.open(project.path / "out/g", encoder=topics.embed)]


def accepts(gate):
    return not asked(gate, QUESTIONS).empty


def fail_the_audit(project):
    give_labels(project, 20, judge=lambda rows: 0, audit=True)


def replace_half_of_the_pool(project):
    project.write("pool.csv", pd.concat([project.read("pool.csv")[200:], items(200, "new")]))


def start_again(project):
    requests(1500, "later").to_csv(project.path / "log" / "later.csv", index=False)
    Project(project.file).label("g", restart=True)


CHANGES = {
    "a stricter target": lambda project: project.edit("0.05", "0.049"),
    "a looser target": lambda project: project.edit("0.05", "0.3"),
    "a score": lambda project: project.add('statistic = "support"'),
    "a model": lambda project: project.edit("topics:embed", "topics:embed_anew"),
    "a queue that is started again": start_again,
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_clears_a_failed_audit(router, change):
    running = services(router)
    fail_the_audit(router)
    CHANGES[change](router)
    run(router)
    status = router.status()
    assert (status["health"], status["reasons"], status["code"]) == ("broken", ["audit"], 1)
    assert not any(map(accepts, [*running, Gate.open(router.file, "g")]))
    with pytest.raises(StaleGateError, match="broken"):
        Project(router.file).apply("g", QUESTIONS.to_frame())


def test_newer_audits_outweigh_a_failed_one_and_a_few_do_not(router):
    gate = Gate.open(router.file, "g")
    fail_the_audit(router)
    give_labels(router, 30, judge=lambda rows: 1, audit=True)
    assert not accepts(gate)
    give_labels(router, 150, judge=lambda rows: 1, audit=True)
    assert accepts(gate)
    assert router.status()["health"] == "ok"


def test_a_failed_audit_is_outweighed_in_at_most_five_percent_of_runs_that_still_miss_the_target():
    def is_outweighed(errors):
        return not weigh_audit([True] * 7 + errors.tolist(), [0.05] * (7 + len(errors)), 0.95)[1]

    random = np.random.default_rng(0)
    assert np.mean([is_outweighed(random.random(400) < 0.051) for _ in range(2000)]) <= 0.05
    assert np.mean([is_outweighed(random.random(400) < 0.01) for _ in range(200)]) > 0.9


def test_a_rollback_to_a_refuted_record_brings_its_audit_back(router):
    first = router.status()["record"]
    fail_the_audit(router)
    start_again(router)
    give_labels(router, 300)
    run(router)
    assert accepts(gate := Gate.open(router.file, "g"))
    Project(router.file).promote("g", first)
    assert not accepts(gate)


AUDIT_FILE_CHANGES = {
    "a looser target": lambda project: project.add("target = { far = 0.9, frr = 0.9 }"),
    "one label less": lambda project: project.write("scores.csv", score_rows()[1:]),
    "no audit file": lambda project: project.edit('audit = "audit.csv"', ""),
    "its wrong rows deleted": lambda project: project.write("audit.csv", project.read("audit.csv").query("label == 1")),
}


@pytest.mark.parametrize("change", AUDIT_FILE_CHANGES)
def test_no_change_clears_a_failed_audit_file_and_fresh_labels_do(scores_project, change):
    scores_project.write("audit.csv", score_rows(seed=1).assign(score=lambda rows: rows["score"] + 3))
    scores_project.add('audit = "audit.csv"').calibrate()
    gate = Gate.open(scores_project.file, "g")
    assert scores_project.status()["health"] == gate.health == "broken"
    AUDIT_FILE_CHANGES[change](scores_project)
    run(scores_project)
    assert scores_project.status()["reasons"] == ["audit"]
    assert gate.decide(9).action == "escalate"
    scores_project.write("scores.csv", score_rows(seed=2).assign(score=lambda rows: rows["score"] + 3))
    run(scores_project)
    assert "audit" not in scores_project.status()["reasons"]
    assert gate.decide(9).action == "accept"


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


HARMS = {
    "the facts are emptied": lambda folder: (folder / "facts.json").write_bytes(b""),
    "the facts are deleted": lambda folder: (folder / "facts.json").unlink(),
    "the facts are those before a promotion": lambda folder: (folder / "earlier").replace(folder / "facts.json"),
    "the promotions lose five bytes": lambda folder: cut(folder / "promotions.jsonl", 5),
    "the promotions are deleted": lambda folder: (folder / "promotions.jsonl").unlink(),
    "the promotions' first line is altered": lambda folder: (folder / "promotions.jsonl").write_bytes(
        (folder / "promotions.jsonl").read_bytes().replace(b"test", b"text", 1)
    ),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_gate_whose_state_is_damaged_accepts_nothing_until_a_run_mends_it(router, harm):
    folder = router.store / "gates" / "g"
    shutil.copy(folder / "facts.json", folder / "earlier")
    second = router.edit("0.05", "0.06").calibrate()["id"]
    running = Gate.open(router.file, "g")
    assert accepts(running)
    HARMS[harm](folder)
    for gate in (running, Gate.open(router.file, "g")):
        assert (accepts(gate), gate.health) == (False, "broken")
        assert "cannot be read" in gate.health.summary
    assert running.record["id"] == second
    router.look()
    assert not accepts(Gate.open(router.path / "out/g", encoder=topics.embed))
    status = router.status()
    assert (status["health"], status["code"]) == ("broken", 1)
    with pytest.raises(GatecalError, match="gatecal run g"):
        Project(router.file).apply("g", QUESTIONS.to_frame())
    run(router)
    assert (router.status()["health"], router.history()[-1]["record"]) == ("ok", second)
    assert all(map(accepts, [running, *services(router)]))
    assert router.cli("verify").code == 0


def test_mending_the_facts_does_not_clear_a_failed_audit(router):
    fail_the_audit(router)
    HARMS["the facts are emptied"](router.store / "gates" / "g")
    run(router)
    assert not any(map(accepts, services(router)))


def test_a_running_service_refuses_a_state_that_has_gone_backward(router, tmp_path):
    running = services(router)
    shutil.copytree(router.path, tmp_path / "backup")
    fail_the_audit(router)
    assert not any(map(accepts, running))
    for name in (".gatecal/gates", "out"):
        shutil.rmtree(router.path / name)
        shutil.copytree(tmp_path / "backup" / name, router.path / name)
    assert [(accepts(gate), gate.health) for gate in running] == [(False, "broken")] * 2
    assert all("older state" in gate.health.summary for gate in running)


def test_an_outage_of_the_place_is_borne_for_a_while(router, monkeypatch):
    gate = services(router)[1]
    (pointer := router.path / "out/g/current.json").unlink()
    pointer.mkdir()  # which no one can read, and is no sign of a loss
    assert (accepts(gate), gate.health) == (True, "attention")
    monkeypatch.setattr("gatecal.serving.places._SECONDS_OF_OUTAGE", 0)
    monkeypatch.setattr("gatecal.serving.places._SECONDS_BETWEEN_TRIES", 0)
    assert (accepts(gate), gate.health) == (False, "broken")


def test_the_service_the_report_and_the_webhook_show_what_status_does(router):
    with Catalogue([str(router.file)], None, print) as catalogue, webhook(router) as heard:
        client = TestClient(application(catalogue, "token"), headers={"Authorization": "Bearer token"})
        fail_the_audit(router)
        run(router.edit("0.05", "0.06"))
        status, served = router.status(), client.get("/v1/gates/g").json()
        for name in ("health", "summary", "next_step"):
            assert status[name] == served[name] == heard[0][name]
        assert (served["verdict"], served["promise"], heard[0]["verdict"]) == ("refuted", None, "refuted")
        assert 'gatecal_gate_health{gate="g",health="broken"} 1.0' in client.get("/metrics").text
        assert 'gatecal_gate_certified{gate="g"} 0.0' in client.get("/metrics").text
    assert "certif" not in router.cli("status").out
    assert "refuted" in router.cli("show", "g").out.splitlines()[0]
    router.cli("report", "-o", router.path / "all.html")
    for page in ("all.html", "all-g.html"):
        text = (router.path / page).read_text()
        assert status["summary"] in text
        assert not re.search("certified</(span|td)>", text)


def test_a_server_whose_store_is_deleted_is_not_ready(scores_project):
    scores_project.calibrate()
    with Catalogue([str(scores_project.file)], None, print) as catalogue:
        client = TestClient(application(catalogue, "token"), headers={"Authorization": "Bearer token"})
        catalogue.entries["g"].load()
        assert client.get("/readyz").status_code == 200
        shutil.rmtree(scores_project.store)
        assert client.get("/readyz").status_code == 503
        assert client.post("/v1/gates/g/decide", json={"score": 9}).json()["action"] == "escalate"
        scores_project.calibrate()
        assert client.get("/readyz").status_code == 200


def test_after_a_rollback_across_a_model_all_serve_on_the_old_model(router):
    first = router.status()["record"]
    router.edit("topics:embed", "topics:embed_anew")
    project = Project(router.file)
    project.promote("g", router.calibrate()["id"])
    project.promote("g", first)
    gate, status = Gate.open(router.file, "g"), router.status()
    assert (status["state"], status["health"], status["code"]) == ("holding", "attention", 0)
    assert (gate.health, gate.health.summary, gate.stale) == ("attention", status["summary"], ["model"])
    applied = project.apply("g", QUESTIONS.to_frame())
    assert list(applied["action"]) == [outcome.action for outcome in gate.ask_many(QUESTIONS)]
    assert "accept" in set(applied["action"])


def test_after_a_rollback_to_a_model_that_is_gone_none_serves(pool_project):
    first = pool_project.calibrate()["id"]
    pool_project.edit('revision = "1"', 'revision = "2"').calibrate()
    project = Project(pool_project.file)
    project.promote("g", first)
    gate = Gate.open(pool_project.file, "g")
    assert pool_project.status()["health"] == gate.health == "broken"
    assert gate.decide(0.99).action == "escalate"
    with pytest.raises(StaleGateError, match="calibrated on clusters@1"):
        project.apply("g", query_rows(3))


def test_a_holding_gate_gives_one_count_of_labels_also_between_a_label_and_a_run(router):
    replace_half_of_the_pool(router)
    run(router)
    gate, project = Gate.open(router.file, "g"), Project(router.file)
    before = router.status()["labels_needed"]
    assert f"about {before} more" in gate.health.next_step
    rows = project.label("g", count=1)
    labelled = project.label("g", take=rows.assign(label=topics.is_right(rows)))
    status = router.status()
    needed = status["labels_needed"]
    assert (status["state"], status["code"]) == ("holding", 0)
    assert 0 < needed == labelled.next_needs == status["checks"]["binding"]["figures"]["labels_needed"]
    for text in (status["next_step"], status["checks"]["binding"]["message"], labelled.message):
        assert f"about {needed} more" in text


def test_a_gate_that_serves_only_wrong_answers_is_not_green(pool_project):
    pool_project.write(
        "queries.parquet", query_rows().assign(answer=lambda rows: rows["answer"].mask(rows["label"] == 1, "topic 0"))
    )
    assert pool_project.calibrate()["verdict"] == "certified"
    status = pool_project.status()
    assert (status["health"], Gate.open(pool_project.file, "g").health) == ("attention", "attention")
    assert "are wrong" in status["summary"]


def test_a_gate_that_accepts_nothing_is_not_green(scores_project):
    rows = score_rows()
    rows.loc[rows.index[-40:], "score"] = 100
    scores_project.write("scores.csv", rows)
    assert scores_project.calibrate()["coverage"] == 0
    assert scores_project.status()["health"] == "attention"


def test_a_regression_stays_until_it_is_undone_or_accepted(scores_project):
    scores_project.write("scores.csv", good := score_rows(shift=4))
    scores_project.calibrate()
    for rows in (score_rows(shift=2.5), score_rows(shift=2.5)[1:]):
        scores_project.write("scores.csv", rows)
        worse = scores_project.calibrate()["id"]
        assert "clearly worse" in scores_project.status()["summary"]
    assert Project(scores_project.file).promote("g", worse).promoted
    assert scores_project.status()["health"] == "ok"
    scores_project.write("scores.csv", good)
    scores_project.calibrate()
    assert scores_project.status()["health"] == "ok"
