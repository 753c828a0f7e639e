"""Uses each extra once. test_installation.py runs it where the extras have their lowest declared versions.

The environment names the servers, and the arguments are PostgreSQL's port and the places in buckets.
"""

import os
import sys
from functools import partial
from pathlib import Path

import distributed
import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from gatecal import Gate
from gatecal.adapters.langchain import GateCompressor
from gatecal.adapters.llama_index import GatePostprocessor
from gatecal.store.artifacts import Store
from tests import stores
from tests.helpers import LETTERS_MODEL, SCORES_GATE, Folder, example, json_server, letters, score_rows

QUESTION = example("faq")["text"][0]


def router(name, settings):
    folder = Folder(Path(name).absolute())
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries")[::2])
    gate = '[pools.p]\ndata = "faq.csv"\n[gates.g]\nkind = "pool"\npool = "p"\ndata = "queries.csv"\n'
    return folder.configure(settings + gate)


def scores(name, settings=""):
    folder = Folder(Path(name).absolute())
    folder.write("scores.csv", score_rows())
    return folder.configure(settings + SCORES_GATE)


def use_a_bucket(place):
    project = scores(place.partition(":")[0], f'[project]\nstore = "{place}/store"\npublish = "{place}/gates"\n')
    record = project.calibrate()["id"]
    project.look()
    assert Gate.open(f"{place}/gates/g").decide(1.0).record == record
    storage = Store(f"{place}/store").storage
    assert storage.write_once("key", b"first")
    assert not storage.write_once("key", b"second")


def use_live_stores(port):
    os.environ["DATABASE_URL"] = (database := stores.Postgres(port)).address
    makers = {
        "pgvector": lambda _: database,
        "qdrant": partial(stores.Qdrant, distance="Cosine"),
        "chroma": partial(stores.Chroma, space="cosine"),
    }
    for name, make in makers.items():
        folder = Folder(Path(f"on-{name}").absolute())
        project = stores.project_on(folder, make(folder.path).put(stores.faq()).data, 'index = "store"')
        assert project.calibrate()["pool_size"] == 180
        assert Gate.open(project.file, "g").ask(QUESTION).nearest == QUESTION


def use_postgres_for_dagster():
    (home := Path("dagster-home").absolute()).mkdir()
    url = os.environ["DATABASE_URL"].replace("postgresql://", "postgresql+psycopg2://")
    (home / "dagster.yaml").write_text(f"storage:\n  postgres:\n    postgres_url: {url}\n")
    os.environ["DAGSTER_HOME"] = str(home)
    project = scores("on-postgres")
    assert project.cli("run").code == 0
    assert not (project.store / "dagster").exists()


def use_an_endpoint():
    def respond(path, headers, body):
        vectors = [{"index": i, "embedding": row.tolist()} for i, row in enumerate(letters(body["input"]))]
        return 200, {"data": vectors, "model": "m"}

    with json_server(respond) as url:
        return router("endpoint", f'[models.m]\nbackend = "openai"\nname = "m"\nbase_url = "{url}"\n').calibrate()


def use_dask():
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        project = router("on-dask", f'[project]\ndask = "{cluster.scheduler_address}"\n{LETTERS_MODEL}')
        project.calibrate()
        assert cluster.workers[0].state.executed_count
    return Gate.open(project.file, "g")


def use_frameworks(gate):
    texts = [QUESTION, "zzz qqq"]
    documents = GateCompressor(gate=gate, keep="accepted").compress_documents(list(map(Document, texts)), QUESTION)
    assert [one.page_content for one in documents] == [QUESTION]
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    kept = GatePostprocessor(gate=gate, keep="accepted").postprocess_nodes(nodes, None, QUESTION)
    assert [one.text for one in kept] == [QUESTION]


if __name__ == "__main__":
    for place in sys.argv[2:]:
        use_a_bucket(place)
    use_live_stores(int(sys.argv[1]))
    gate = use_dask()
    assert use_an_endpoint()["operating_point"]["t_high"] == pytest.approx(
        gate.record["operating_point"]["t_high"], abs=1e-5
    )
    use_frameworks(gate)
    use_postgres_for_dagster()
