"""Exported snippets, run as they are against real stores, accept exactly the rows that `Gate` accepts."""

from typing import NamedTuple

import faiss
import numpy as np
import pytest

from gatecal import Gate
from gatecal.adapters.stores import STORES
from tests.helpers import EXAMPLE, Folder, pool_rows

pytestmark = pytest.mark.xdist_group("export")


class Calibrated(NamedTuple):
    project: Folder
    items: np.ndarray
    queries: np.ndarray
    accepted: list


@pytest.fixture(scope="module")
def banking(tmp_path_factory, public_data):
    pool, queries = public_data.banking_gate()
    project = Folder(tmp_path_factory.mktemp("export")).configure((EXAMPLE / "gatecal.toml").read_text())
    pool, queries = pool[::8], queries[::5]
    project.write("faq.csv", pool)
    project.write("queries.csv", queries)
    project.calibrate("router")
    with project.workspace() as workspace:
        items, vectors = (
            workspace.engine.encoder(workspace.gate_model("router")).encode(rows["text"].str.strip().tolist()).vectors
            for rows in (pool, queries)
        )
    accepted = Gate.open(project.file, "router").decide_many((vectors @ items.T).max(axis=1)) == "accept"
    assert 50 < accepted.sum() < 500
    return Calibrated(project, items, vectors, accepted.tolist())


def snippet(calibrated, store, metric):
    return calibrated.project.cli("export", "router", "--to", store, "--metric", metric, "--json").json["snippet"]


def run(code, **names):
    exec(code, names)
    return names


@pytest.mark.parametrize("metric", STORES["faiss"])
def test_faiss(banking, metric):
    index = {"ip": faiss.IndexFlatIP, "l2": faiss.IndexFlatL2}[metric](384)
    index.add(banking.items)
    limits = run(snippet(banking, "faiss", metric), index=index, queries=banking.queries)["limits"]
    assert (np.diff(limits) > 0).tolist() == banking.accepted


@pytest.mark.parametrize("metric", STORES["pgvector"])
def test_pgvector(banking, postgres, metric):
    import psycopg2

    connection = psycopg2.connect(host="127.0.0.1", port=postgres, user="gatecal", dbname="postgres")
    cursor = connection.cursor()
    cursor.execute("CREATE EXTENSION vector; CREATE TABLE items (id serial, embedding vector(384))")
    cursor.executemany("INSERT INTO items (embedding) VALUES (%s)", [(str(item.tolist()),) for item in banking.items])
    cursor.execute(f"PREPARE nearest (vector) AS {snippet(banking, 'pgvector', metric)}")
    found = [
        cursor.execute("EXECUTE nearest (%s)", (str(query.tolist()),)) or bool(cursor.fetchall())
        for query in [*banking.queries, np.zeros(384)]
    ]
    connection.close()
    assert found == [*banking.accepted, False]


@pytest.mark.parametrize("metric", STORES["qdrant"])
def test_qdrant(banking, metric):
    from qdrant_client import QdrantClient, models

    client, code = QdrantClient(":memory:"), snippet(banking, "qdrant", metric)
    client.create_collection(
        "items", models.VectorParams(size=384, distance={"cosine": "Cosine", "ip": "Dot", "l2": "Euclid"}[metric])
    )
    client.upload_collection("items", banking.items)
    assert [
        bool(run(code, client=client, vector=query.tolist())["hits"]) for query in banking.queries
    ] == banking.accepted


@pytest.mark.parametrize("metric", STORES["chroma"])
def test_chroma(banking, metric):
    import chromadb

    client, code = (
        chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)),
        snippet(banking, "chroma", metric),
    )
    exhaustive = {"hnsw": {"space": metric, "ef_search": 1000, "ef_construction": 400}}
    collection = client.create_collection(f"items-{metric}", configuration=exhaustive, embedding_function=None)
    collection.add(ids=list(map(str, range(len(banking.items)))), embeddings=banking.items)
    assert [
        bool(run(code, collection=collection, vector=query)["hits"]) for query in banking.queries
    ] == banking.accepted


def test_the_stores_that_are_not_run_get_their_documented_units(text_project):
    t = text_project.calibrate("router")["operating_point"]["t_high"]
    expected = {
        ("milvus", "cosine"): t, ("milvus", "ip"): t, ("milvus", "l2"): 2 - 2 * t,
        ("elasticsearch", "cosine"): t, ("elasticsearch", "score"): (1 + t) / 2,
        ("weaviate", "cosine"): 1 - t, ("weaviate", "certainty"): (1 + t) / 2, ("redisvl", "cosine"): 1 - t,
    }  # fmt: skip
    for (store, metric), threshold in expected.items():
        found = text_project.cli("export", "router", "--to", store, "--metric", metric, "--json").json
        assert found["threshold"] == pytest.approx(threshold) and repr(found["threshold"]) in found["snippet"]
    assert (
        text_project.cli("export", "router", "--to", "json").json == text_project.cli("show", "router", "--json").json
    )
    text_project.add('metric = "euclidean"').calibrate("router")
    assert text_project.cli("export", "router", "--to", "redisvl", "--json").json["threshold"] == pytest.approx(
        1 - t, abs=1e-3
    )


def test_refusals(pool_project):
    def refusal(store):
        result = pool_project.cli("export", "g", "--to", store)
        return result.err if result.code == 1 and not result.out else ""

    pool_project.calibrate()
    assert "unit vectors" in refusal("faiss") and not refusal("pgvector")
    pool_project.write("pool.parquet", pool_rows(900))
    assert "stale" in refusal("pgvector")
    pool_project.edit('data = "pool', 'index = "SQ4"\ndata = "pool').calibrate()
    assert "approximate scores" in refusal("pgvector")
    pool_project.add('statistic = "ratio"').calibrate()
    assert "ratio" in refusal("pgvector")
