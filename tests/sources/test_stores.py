"""One suite over every live store: PostgreSQL and Chroma as servers, SQLite, Qdrant and Chroma as folders."""

import threading
import time
import tomllib
from contextlib import suppress

import httpx
import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, Project
from gatecal.errors import TooMuchForATick
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.looking import look_at
from gatecal.sources.stores import collection, dialects
from gatecal.sources.stores.qdrant import Qdrant
from tests import stores
from tests.helpers import Folder, cli, example, free_port, json_server
from tests.stores import embedded, faq, other_letters, project_on

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for module in (collection, dialects):
        monkeypatch.setattr(module, "PAGE_ROWS", 25)
    monkeypatch.setattr("gatecal.sources.stores.postgres.BLOCKS_IN_A_PART", 4)


def more(count, first_id=1000, embed=stores.letters):
    rows = faq()[:count].drop(columns="embedding").assign(id=range(first_id, first_id + count))
    return embedded(rows.assign(question=rows["question"] + f" number {first_id}"), embed)


def sensor_look(project):
    """The reasons that a sensor finds, once its last look is old enough to be repeated."""
    time.sleep(0.5)
    with suppress(TooMuchForATick), Workspace(ProjectFile.load(project.file), is_a_tick=True) as workspace:
        return list(look_at(workspace, "g").verdict.reasons)
    with project.workspace() as workspace:  # as the run that the tick launches
        return list(look_at(workspace, "g").verdict.reasons)


def test_a_store_gives_the_record_of_a_file_and_each_change_its_reason(store, folder, tmp_path):
    (other := Folder(tmp_path / "other")).write("faq.parquet", faq()[::-1])
    project = project_on(folder, store.put(faq()).data)
    assert project.calibrate()["id"] == project_on(other, "faq.parquet").calibrate()["id"]
    store.put(faq()[:20]).put(more(30))
    assert project.status()["state"] == "fresh"
    store.put(more(30, 2000))
    assert project.status()["reasons"] == ["growth"]
    assert project.calibrate()["pool_size"] == 240
    store.put(faq()[7:8].assign(answer="edited"))
    assert project.status()["reasons"] == ["corpus"]
    project.calibrate()
    store.delete([100])
    store.put(more(1, 3000))
    assert project.status()["reasons"] == ["corpus"]
    assert project.calibrate()["pool_size"] == 240
    store.put(faq()[50:51].assign(embedding=[faq()["embedding"][50] + np.float32(1e-3)]))
    assert project.status()["reasons"] == ["corpus"]
    assert project.cli("verify", "--deep", "--json").json["problems"] == []


def test_a_half_re_embedded_store_is_stale_by_its_model_and_is_refused(store, folder):
    project = project_on(folder, store.put(faq()).data)
    record = project.calibrate()["id"]
    store.put(faq(other_letters)[::2])
    status = project.status()
    assert status["reasons"] == ["model"]
    assert "about 50%" in status["checks"]["binding"]["message"]
    result = project.cli("run")
    assert result.code == 1
    assert "about 50%" in result.err
    assert project.history()[-1]["record"] == record
    store.put(faq(other_letters))
    assert "about 100%" in project.status()["checks"]["binding"]["message"]
    assert project.edit("tests.helpers:letters", "tests.stores:other_letters").calibrate()["id"] != record
    assert project.status()["state"] == "fresh"


def test_a_sensor_notices_an_edit_that_keeps_the_count(store, folder):
    project = project_on(folder, store.put(faq()).data).add("[project]\nsensor_interval = 1")
    project.calibrate()
    assert sensor_look(project) == []
    store.put(faq()[170:171].assign(answer="edited"))
    assert ["corpus"] in (sensor_look(project) for _ in range(2))  # 8 pages, and 5 in each look
    project.calibrate()
    store.put(faq(other_letters)[::2])
    assert ["model"] in (sensor_look(project) for _ in range(2))


def test_a_look_at_an_unchanged_store_reads_no_vectors(store, folder, monkeypatch):
    project = project_on(folder, store.put(faq()).data).add("[project]\nsensor_interval = 1")
    project.calibrate()
    for fetching in ("dialects.Relation._pages", "qdrant._Points.vectors", "chroma._Records.vectors"):
        monkeypatch.setattr(f"gatecal.sources.stores.{fetching}", None)
    assert [sensor_look(project) for _ in range(3)] == [[]] * 3


def test_an_emptied_or_missing_store_is_an_error_and_no_reason(store, folder):
    project = project_on(folder, store.put(faq()).data)
    project.calibrate()
    store.delete(range(1, 181))
    status = project.status()
    assert (status["code"], status["reasons"]) == (2, [])
    assert "empty" in status["error"]
    assert "there is no such" in project.edit('"faq', '"other').status()["error"]
    assert project.cli("run").code == 2
    assert len(project.history()) == 1


def test_a_filter_picks_the_rows(store, folder):
    store.put(faq().assign(tenant=["a", "b", "o'c"] * 60))
    assert project_on(folder, {**store.data, "filter": {"tenant": "o'c"}}).calibrate()["pool_size"] == 60
    assert project_on(folder, {**store.data, "filter": {"tenant": ["a", "b"]}}).calibrate()["pool_size"] == 120


def test_labels_traffic_and_audits_come_from_a_store(store, folder):
    rows = pd.DataFrame({"score": np.random.default_rng(0).normal([0, 3] * 100), "label": [0, 1] * 100}).round(6)
    folder.write("scores.csv", rows)
    expected = folder.configure('[gates.g]\nkind = "scores"\ndata = "scores.csv"').calibrate()["id"]
    data = stores.inline(store.put(rows).data).as_string()
    folder.configure(f'[gates.g]\nkind = "scores"\ndata = {data}\ntraffic = {data}\naudit = {{ data = {data} }}')
    assert folder.calibrate()["id"] == expected
    checks = folder.status()["checks"]
    assert checks["traffic"]["passed"]
    assert checks["audit"]["figures"]["rows"] == 200


def test_a_queue_draws_from_a_log_in_a_store(store, folder):
    folder.write("pool.csv", example("faq"))
    data = stores.inline(store.put(example("queries")[["text"]][:300]).data).as_string()
    project_on(folder, "pool.csv", gate_keys="target = { error = 0.1 }").edit(stores.COLUMNS, "")
    sheet = Project(folder.edit('data = "queries.csv"', f"traffic = {data}").file).label("g", count=5)
    assert len(sheet) == 5
    assert set(sheet["text"]) <= set(example("queries")["text"])


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("kind", ["pgvector", "qdrant", "chroma"])
def test_a_stores_own_index_calibrates_and_answers(kind, metric, folder, request):
    store = {
        "pgvector": lambda: request.getfixturevalue("pgvector"),
        "qdrant": lambda: stores.Qdrant(folder.path, {"cosine": "Cosine", "dot": "Dot", "euclidean": "Euclid"}[metric]),
        "chroma": lambda: stores.Chroma(
            request.getfixturevalue("chroma"), {"cosine": "cosine", "dot": "ip", "euclidean": "l2"}[metric]
        ),
    }[kind]().put(faq().assign(tenant=["a", "a", "b"] * 60))
    data, keys = {**store.data, "filter": {"tenant": "a"}}, f'metric = "{metric}"\n[project]\npublish = "out"'
    exact = project_on(folder, data, "", keys).edit(':letters"', ':letters"\nnormalize = true').calibrate()
    own = folder.edit("[gates.g]", 'index = "store"\n[gates.g]').calibrate()
    assert own["store_index"].startswith(kind)
    assert "tenant" in own["store_index"]
    assert own["id"] != exact["id"]
    assert own["operating_point"]["t_high"] == pytest.approx(exact["operating_point"]["t_high"], abs=1e-4)
    assert folder.cli("run").code == 0
    assert folder.cli("verify", "--deep").code == 0
    queries = example("queries")["text"][1:60:2]
    applied = Project(folder.file).apply("g", queries)
    for gate in (Gate.open(folder.file, "g"), Gate.open(folder.path / "out/g", encoder=stores.letters)):
        asked = pd.DataFrame(gate.ask_many(queries))
        assert asked["action"].tolist() == applied["action"].tolist()
        assert asked["score"].tolist() == pytest.approx(applied["score"].tolist(), abs=1e-5)
    # Near an existing row, since Chroma's random graph sometimes has no way to one that is far from all others.
    start = "Where is my order right now? zebra"
    for number, tenant in ((900, "a"), (901, "b")):
        row = pd.DataFrame({"id": [number], "question": f"{start} {tenant}", "answer": "zoo"})
        store.put(embedded(row).assign(tenant=tenant))
    assert gate.ask(f"{start} b")[4:7] == ("zoo", f"{start} a", "900")


def test_an_index_with_another_metric_or_other_settings_is_named(chroma, folder):
    store = stores.Chroma(chroma).put(faq())
    project = project_on(folder, store.data, 'index = "store"')
    assert 'Set metric = "dot"' in project.cli("run").err
    project.add('metric = "dot"').calibrate()
    store.collection.modify(configuration={"hnsw": {"ef_search": 7}})
    status = project.status()
    assert status["reasons"] == ["settings"]
    assert "ef_search=7" in status["checks"]["binding"]["message"]


def test_rows_that_change_during_a_read_are_read_again(chroma, folder, monkeypatch):
    store, read = stores.Chroma(chroma).put(faq()), collection.Collection._read
    changes = [lambda: store.delete(range(1, 11)), lambda: None]

    def disturbed(*arguments):  # the deletion shifts every later page
        changes and changes.pop()()
        return read(*arguments)

    monkeypatch.setattr(collection.Collection, "_read", disturbed)
    record = project_on(folder, store.data).calibrate()
    folder.write("faq.parquet", faq()[10:])
    assert record["id"] == project_on(folder, "faq.parquet").calibrate()["id"]


@pytest.mark.parametrize("source", ["sql", "qdrant", "chroma"])
def test_a_store_that_is_down_is_an_error_that_shows_no_secret(folder, monkeypatch, source):
    port, scheme = free_port(), "postgresql" if source == "sql" else "http"
    monkeypatch.setenv("PLACE", f"{scheme}://some-user:s3cret-word@127.0.0.1:{port}" + "/hidden-db" * (source == "sql"))
    project = project_on(
        folder, {"source": source, "url": "${PLACE}", "table" if source == "sql" else "collection": "faq"}
    )
    for command in ("status", "run"):
        result = project.cli(command)
        assert result.code == 2
        assert "Check that the store is up" in result.err
        assert not any(secret in result.out + result.err for secret in ("s3cret", "some-user", "hidden-db", str(port)))
    monkeypatch.delenv("PLACE")
    assert "PLACE is not set" in project.cli("status").err


def test_init_writes_a_project_for_the_store(store, folder, tmp_path):
    store.put(faq().rename(columns={"answer": "intent"}))
    named = ["--collection", store.name] if "url" in store.data and store.data["source"] == "chroma" else []
    result = cli("init", tmp_path / "new", "--from", store.address, *named)
    project = Folder(tmp_path / "new")
    columns = tomllib.loads(project.file.read_text())["pools"]["items"]["columns"]
    assert (columns["text"], columns["id"], columns["answer"]) == ("question", "id", "intent")
    assert "vector" in columns
    assert "256 dimensions" in result.out
    assert "s3cret" not in result.out + project.file.read_text()
    project.write("queries.csv", example("queries")[::2])
    project.edit('name = "NAME-OF-YOUR-MODEL"', 'backend = "function"\nname = "tests.helpers:letters"')
    assert project.edit("# data =", "data =").calibrate("gate")["pool_size"] == 180
    assert cli("init", tmp_path / "new", "--from", store.address).code == 2


def test_init_recognises_the_default_model(folder, model_folder):
    from gatecal.encoders.onnx.settings import OnnxSettings

    encoder = OnnxSettings(name=str(model_folder)).locate(folder.path).load()
    store = stores.Sqlite(folder.path).put(faq(lambda texts: encoder.encode(texts).vectors))
    assert "come from Xenova" in cli("init", folder.path, "--from", f"sqlite:///{store.path}").out
    folder.write("queries.csv", example("queries")[::2])
    assert folder.edit("# data =", "data =").cli("run", "--json").json["embedded"] == 427


def test_files_on_object_storage(s3, folder, monkeypatch):
    faq()[:100].to_parquet(f"{s3}/pool/a.parquet")
    faq()[100:].to_parquet(f"{s3}/pool/b.parquet")
    folder.write("faq.parquet", faq())
    expected = project_on(folder, "faq.parquet").calibrate()["id"]
    folder.read("queries.csv").to_csv(f"{s3}/queries.csv.gz", index=False)
    monkeypatch.setenv("BUCKET", s3)
    for data in ("${BUCKET}/pool", "${BUCKET}/pool/*.parquet"):
        assert (
            project_on(folder, data).edit('"queries.csv"', '"${BUCKET}/queries.csv.gz"').calibrate()["id"] == expected
        )
    more(60).to_parquet(f"{s3}/pool/c.parquet")
    assert folder.status()["reasons"] == ["growth"]
    folder.calibrate()
    assert "${BUCKET}/pool/c.parquet" in folder.cli("lineage", "g").out
    assert not any(s3.encode() in content for content in folder.stored_files().values())
    assert "no such data file" in folder.edit("*.parquet", "*.csv").status()["error"]


@pytest.mark.parametrize("refuses", [True, False], ids=["refused", "cut short"])
def test_chroma_clouds_quota_of_300_rows(chroma, folder, monkeypatch, refuses):
    """A relay to a real server, with the cloud's documented quota and its words."""
    store = stores.Chroma(chroma).put(faq()).put(more(180)).put(more(180, 2000)).put(more(140, 3000))
    monkeypatch.setattr(collection, "PAGE_ROWS", 2000)

    def respond(path, _headers, body):
        if path.endswith("/get") and (asked := body["limit"] or len(body["ids"])) > 300:
            words = (
                f"'Limit value' exceeded quota limit for action 'Get': current usage of {asked} exceeds limit of 300"
            )
            if refuses:
                return 422, {"error": "ChromaError", "message": f"Quota exceeded: {words}"}
            body["limit"] = 300
        reply = httpx.request("POST" if body else "GET", store.address + path, json=body)
        return reply.status_code, reply.json()

    with json_server(respond) as url:
        assert project_on(folder, store.data | {"url": url}).calibrate()["pool_size"] == 680


@pytest.mark.parametrize("silent_from", ["/heartbeat", "/get"])
def test_a_chroma_server_that_stops_answering_is_given_up(chroma, folder, monkeypatch, silent_from):
    store, ended = stores.Chroma(chroma).put(faq()), threading.Event()
    monkeypatch.setattr("gatecal.sources.stores.chroma.SECONDS_TO_ANSWER", 1)

    def respond(path, _headers, body):
        ended.wait(60 * path.endswith(silent_from))
        return 200, httpx.request("POST" if body else "GET", store.address + path, json=body).json()

    with json_server(respond) as url:
        result = project_on(folder, store.data | {"url": url}).cli("status")
        ended.set()
    assert result.code == 2
    assert "timed out" in result.out + result.err


@pytest.mark.parametrize(
    ("url", "port"), [("https://127.0.0.1", 443), ("https://127.0.0.1:6333", 6333), ("http://127.0.0.1", 6333)]
)
def test_a_qdrant_url_without_a_port(url, port):
    """Making the client sends nothing."""
    points = Qdrant(url=url, collection="faq").connect(None)
    assert points.client._client.rest_uri.endswith(f":{port}")
