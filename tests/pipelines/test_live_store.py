"""`gatecal serve` with the real daemon, watching a table in PostgreSQL. No file holds the pool."""

import os

import pytest

from tests.helpers import ROOT, json_server, wait_for
from tests.pipelines.test_serve import Service
from tests.sources.test_stores import more
from tests.stores import faq, other_letters, project_on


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
    try:
        service.expect(lambda: pgvector.put(more(20)))
        service.expect(lambda: pgvector.put(more(30, 2000)), "growth")
        service.expect(lambda: pgvector.put(faq()[:5].assign(answer="edited")), "corpus")
        record, runs = project.status()["record"], len(service.runs())

        pgvector.execute("ALTER TABLE faq RENAME TO away")
        service.let_sensors_look("no such table")
        pgvector.execute("ALTER TABLE away RENAME TO faq")
        assert len(service.runs()) == runs and events[1].count("source_failed") == 1

        pgvector.put(faq(other_letters)[:115])
        wait_for(lambda: service.runs()[-1].is_failure, "the refusal")
        pgvector.put(faq(other_letters)[115:140])
        service.let_sensors_look("were refused")
        status = project.status()
        assert [run.tags["gatecal/reasons"] for run in service.runs()[runs:]] == status["reasons"] == ["model"]
        assert status["record"] == record and "about 50%" in status["last_run"]["message"]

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
