"""`gatecal serve` with the real daemon, watching a table in PostgreSQL. No file holds the pool."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from dagster import AssetKey
from gatecal.assets.history import failure_on_show

from gatecal import Gate
from tests import topics
from tests.helpers import ROOT, json_server, wait_for
from tests.pipelines.test_serve import Service
from tests.sources.test_stores import more
from tests.stores import faq, inline, other_letters, project_on


@pytest.fixture
def events():
    heard = []
    with json_server(lambda _path, _headers, body: heard.append(body["event"]) or (200, {})) as url:
        yield url, heard


def test_each_change_of_a_table_gives_one_run_or_the_right_refusal(pgvector, folder, events, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("WEBHOOK", events[0])
    project = project_on(folder, pgvector.put(faq()).data).add('[project]\nsensor_interval = 2\nnotify = "${WEBHOOK}"')
    assert project.cli("run").code == 0
    (service := Service(project)).start()

    def pool_is_shown_as_gone():
        return failure_on_show(service.instance, AssetKey(["pools", "items", "snapshot"]), "readable")

    try:
        service.expect(lambda: pgvector.put(more(20)))
        service.expect(lambda: pgvector.put(more(30, 2000)), "growth")
        service.expect(lambda: pgvector.put(faq()[:5].assign(answer="edited")), "corpus")
        record, runs = project.status()["record"], len(service.runs())

        pgvector.execute("ALTER TABLE faq RENAME TO away")
        service.let_sensors_look("no such table")
        wait_for(pool_is_shown_as_gone, "the failed check")
        pgvector.execute("ALTER TABLE away RENAME TO faq")
        wait_for(lambda: not pool_is_shown_as_gone(), "the check to recover")
        assert len(service.runs()) == runs
        assert events[1].count("source_failed") == 1

        pgvector.put(faq(other_letters)[:115])
        wait_for(lambda: service.runs()[-1].is_failure, "the refusal")
        pgvector.put(faq(other_letters)[115:140])
        service.let_sensors_look("were refused")
        status = project.status()
        assert [run.tags["gatecal/reasons"] for run in service.runs()[runs:]] == status["reasons"] == ["model"]
        assert status["record"] == record
        assert "about 50%" in status["last_run"]["message"]
        assert sum(run.tags.get("gatecal/reasons") == "verdict" for run in service.instance.get_runs()) <= 2

        def finish_migration():
            for rows in (faq(other_letters), more(20, embed=other_letters), more(30, 2000, other_letters)):
                pgvector.put(rows)
            service.let_sensors_look("were refused")
            project.edit("tests.helpers:letters", "tests.stores:other_letters")

        service.expect(finish_migration, "model,corpus")
    finally:
        service.kill()
        print(log := service.log.read_text())
    assert "s3cret" not in log


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
def test_a_service_never_stops_accepting_while_its_table_and_its_model_change(pgvector, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    def rows(count, name):
        return topics.items(count, name).assign(id=range(count))

    source = inline(pgvector.put(rows(400, "first")).data).as_string()
    project = topics.with_a_log(
        folder, "[project]\nsensor_interval = 2\n" + topics.ROUTER.replace('"pool.csv"', source)
    )
    topics.give_labels(project, 300)
    assert project.cli("run").code == 0
    gate, questions, stop = Gate.open(project.file, "g"), topics.requests(300, "fresh"), Event()
    first, record, counts = topics.asked(gate, questions), gate.record["id"], []

    def keep_asking():
        while not stop.wait(0.3):
            counts.append(len(topics.asked(gate, questions)))

    def holds_for(*reasons):
        status = project.status()
        return status["state"] == "holding" and set(status["reasons"]) == set(reasons) and status

    def follows_once_labelled():
        """`labels_needed` is the likely number, after which a few more may be needed."""
        if needed := project.status()["labels_needed"]:
            given.append(topics.give_labels(project, needed + 10))
        assert sum(given) < 150
        return gate.record["id"] != record

    given = []
    (service := Service(project)).start()
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(keep_asking)
        try:
            pgvector.put(rows(250, "edited"))
            pgvector.execute("DELETE FROM faq WHERE answer = 'answer 3'")
            wait_for(lambda: "answer 3" not in set(topics.asked(gate, questions)["answer"]), "the withdrawal")
            project.edit("topics:embed", "topics:embed_anew")
            wait_for(lambda: holds_for("corpus", "model"), "holding", every=2)
            assert "answer 3" in set(first["answer"])
            assert gate.record["id"] == record
            wait_for(follows_once_labelled, "the new pool", seconds=400, every=1)
            served = topics.asked(gate, questions)
        finally:
            stop.set()
            service.kill()
            print(service.log.read_text())
    assert asking.exception() is None
    assert len(counts) > 20
    assert min(counts) > 0.8 * len(first)
    assert served["nearest"].str.contains("edited").any()
    assert "answer 3" not in set(served["answer"])
    assert "embed_anew" in gate.record["space_version"]
    assert not any(run.is_failure for run in service.runs())
