"""Exported snippets, run as they are against real stores, accept exactly the rows that `Gate` accepts."""

from typing import NamedTuple

import faiss
import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, Project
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
            workspace.engine.encoder(workspace.models.of_gate("router"))
            .encode(rows["text"].str.strip().tolist())
            .vectors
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


@pytest.mark.slow
@pytest.mark.parametrize("metric", STORES["milvus"])
def test_milvus(banking, metric, tmp_path):
    from pymilvus import MilvusClient

    client, code = MilvusClient(str(tmp_path / "milvus.db")), snippet(banking, "milvus", metric)
    client.create_collection("items", 384, metric_type=metric.upper())
    client.insert("items", [{"id": number, "vector": item.tolist()} for number, item in enumerate(banking.items)])
    found = [bool(run(code, client=client, vector=query.tolist())["hits"]) for query in banking.queries[::4]]
    client.close()
    assert found == banking.accepted[::4]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("index", ["SQ4", "PQ4x4,RFlat", "IDMap,SQ8", "IDMap2,Flat"])
def test_a_compressed_or_refined_index_is_searched_as_it_was_calibrated(pool_project, index, metric):
    pool_project.edit('revision = "1"', "normalize = true").edit('data = "pool', f'index = "{index}"\ndata = "pool')
    record = pool_project.add(f'metric = "{metric}"').calibrate()
    code = pool_project.cli("export", "g", "--to", "faiss", "--json").json["snippet"]
    built = faiss.read_index(str(pool_project.store / "artifacts/indexes" / record["inputs"]["index"] / "index.faiss"))
    faiss.normalize_L2(queries := np.stack(pool_project.read("queries.parquet")["vector"]))
    found = run(code, index=built, queries=queries)
    accepted = found["accepted"] if "accepted" in found else np.diff(found["limits"]) > 0
    assert (
        accepted.tolist()
        == (Project(pool_project.file).apply("g", pool_project.read("queries.parquet"))["action"] == "accept").tolist()
    )
    assert 0.1 < accepted.mean() < 0.9


def test_what_elasticsearch_and_redisvl_would_get_wrong_is_said(scores_project):
    scores_project.add('metric = "cosine"').write(
        "scores.csv", pd.DataFrame({"score": [1.0] * 200 + [0.1] * 60, "label": [1, 0] * 100 + [0] * 60})
    )
    assert scores_project.calibrate()["operating_point"]["t_high"] > 1
    assert "from 0 to 2" in scores_project.cli("export", "g", "--to", "redisvl").err
    assert "quantises" in scores_project.cli("export", "g", "--to", "elasticsearch").err


def test_the_stores_that_are_not_run_get_their_documented_units(text_project):
    t = text_project.calibrate("router")["operating_point"]["t_high"]
    expected = {
        ("elasticsearch", "cosine"): t, ("elasticsearch", "score"): (1 + t) / 2,
        ("weaviate", "cosine"): 1 - t, ("weaviate", "certainty"): (1 + t) / 2, ("redisvl", "cosine"): 1 - t,
    }  # fmt: skip
    for (store, metric), threshold in expected.items():
        found = text_project.cli("export", "router", "--to", store, "--metric", metric, "--json").json
        assert found["threshold"] == pytest.approx(threshold)
        assert repr(found["threshold"]) in found["snippet"]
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
    assert "unit vectors" in refusal("faiss")
    assert not refusal("pgvector")
    pool_project.write("pool.parquet", pool_rows(900))
    assert "stale" in refusal("pgvector")
    pool_project.edit('data = "pool', 'index = "SQ4"\ndata = "pool').calibrate()
    assert "approximate scores" in refusal("pgvector")
    pool_project.add('statistic = "ratio"').calibrate()
    assert "ratio" in refusal("pgvector")
