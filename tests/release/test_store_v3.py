"""A gate of each kind and a cache's folder, in store format 3. It is a released format: never make them again."""

import json
import random
import shutil

import pandas as pd
import pytest

import gatecal
from gatecal import Gate, Project
from gatecal.serving import learning
from tests import topics
from tests.helpers import ROOT, Folder
from tests.release.test_stored_gates import decisions, texts_of

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")


@pytest.fixture
def project(tmp_path):
    return Folder(shutil.copytree(ROOT / "tests" / "store_v3", tmp_path / "project"))


@pytest.fixture
def expected(project):
    return json.loads((project.path / "expected.json").read_text())


def cached_in(folder, calls):
    """The stored replies belong to this function's name."""

    @gatecal.cached(folder, embed=topics.embed)
    def classify(text: str, tenant: str) -> str:
        calls.append(tenant)
        return f"answer {topics.topic_of(text)}"

    return classify


def test_each_gate_verifies(project, expected):
    assert project.cli("verify", "--deep", "--json").json["problems"] == []
    for gate in ("router", "learner", "context", "people"):
        assert Project(project.file).show(gate)["id"] == expected[gate]["record"]


@pytest.mark.parametrize("gate", ["router", "people"])
def test_the_ledger_keeps_every_label_and_who_gave_it(project, expected, tmp_path, gate):
    Project(project.file).label(gate, export=tmp_path / "labels.csv")
    found = {row.queue_id: [row.label, row.by] for row in texts_of(tmp_path / "labels.csv").itertuples()}
    assert found == expected[gate]["labels"]


def test_each_gate_decides_as_it_did_in_the_store_and_where_it_is_published(project, expected):
    def both(gate, **options):
        return Gate.open(project.file, gate), Gate.open(project.path / "published" / gate, **options)

    for router in both("router", encoder=topics.embed):
        assert decisions(router, list(expected["router"]["asked"])) == list(expected["router"]["asked"].values())
    for table in both("people"):
        assert decisions(table, texts_of(project.path / "later.csv")) == expected["people"]["asked"]
    for context in both("context", encoder=topics.embed):
        kept = {question: [one.id for one in context.select(question)] for question in expected["context"]["kept"]}
        assert kept == expected["context"]["kept"]
    merged = Project(project.file).apply("people")
    assert {row.id: [row.action, row.survivor] for row in merged.itertuples()} == expected["people"]["merged"]


def test_a_gate_that_learns_keeps_its_memory_its_scopes_and_its_feedback(project, expected, monkeypatch):
    monkeypatch.setattr(learning, "draws", random.Random(0))
    gate = Gate.open(project.file, "learner")
    assert (pd.DataFrame(gate.ask_many(topics.texts(60, "asked")))["action"] == "accept").mean() > 0.5
    (own,) = topics.texts(1, "asked", [150])
    assert gate.ask(own, scope="acme").answer == "answer 150"
    assert gate.ask(own).answer != "answer 150"
    project.edit("check_share = 0.2", "check_share = 0.25")
    assert project.calibrate("learner")["learning"]["position"] > expected["learner"]["position"]


def test_a_cache_goes_on_answering_its_own_tenant(project, expected, monkeypatch):
    monkeypatch.setattr(learning, "draws", random.Random(0))
    classify = cached_in(project.path / "cache", calls := [])
    assert classify.stats()["requests"] == expected["cache"]["requests"]
    questions = topics.texts(40, "asked")
    for text in questions:
        classify(text, "acme")
    assert len(calls) < 20
    classify(questions[0], "other")
    assert calls[-1] == "other"
    classify.flush()
