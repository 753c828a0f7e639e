"""Every filter drops what its gate rejects, and keeps what the gate cannot judge."""

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from starlette.testclient import TestClient

import gatecal
from gatecal.adapters.langchain import GateCompressor
from gatecal.adapters.llama_index import GatePostprocessor
from gatecal.http.catalogue import Catalogue
from gatecal.http.service import application
from tests.helpers import example

pytestmark = [pytest.mark.xdist_group("filters"), pytest.mark.filterwarnings("ignore")]

QUERY = "How do I track my delivery?"
UNRELATED = "Basalt forms when lava cools."
LONG = "Basalt forms when lava cools, and granite forms deep down. " * 30 + QUERY
DOCUMENTS = [UNRELATED, LONG, "ฉันทำกุญแจหาย", QUERY]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, pool = tmp_path_factory.mktemp("filters"), {"data": example("queries")[:400], "pool": example("faq")}
    settings = {
        "top1": pool,
        "distance": pool | {"metric": "euclidean"},
        "support": pool | {"statistic": "support"},
        "pair": {"data": example("pairs")[:240]},
    }
    for name, given in settings.items():
        gatecal.calibrate(given["data"], **{key: given[key] for key in given if key != "data"}).save(path / name)
    return path


@pytest.fixture(scope="module")
def catalogue(folder):
    return Catalogue([str(folder)], None, print)


@pytest.fixture(scope="module")
def rerank(catalogue):
    client = TestClient(application(catalogue, None), base_url="http://localhost")
    return lambda **body: client.post("/v1/rerank", json={"model": "top1", "query": QUERY, **body})


@pytest.fixture(params=["langchain", "llama-index", "rerank"])
def kept(request, catalogue, rerank):
    def filtered(name, texts, query=QUERY, **options):
        gate = catalogue.gate(name)
        if request.param == "langchain":
            found = GateCompressor(gate=gate, **options).compress_documents(list(map(Document, texts)), query)
            return [document.page_content for document in found]
        if request.param == "llama-index":
            nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
            return [one.text for one in GatePostprocessor(gate=gate, **options).postprocess_nodes(nodes, None, query)]
        results = rerank(model=name, query=query, documents=texts, **options).json()["results"]
        return [texts[index] for index in sorted(one["index"] for one in results)]

    return filtered


@pytest.fixture
def stale(catalogue):
    entry = catalogue.entry("top1")
    fresh, entry.gate = entry.gate, None
    entry.open().update(space_version="another model")
    yield
    entry.gate = fresh


@pytest.mark.parametrize("gate", ["top1", "distance", "pair"])
def test_a_long_or_unreadable_document_is_kept_and_an_unrelated_one_dropped(kept, gate):
    assert kept(gate, DOCUMENTS) == DOCUMENTS[1:]
    assert kept(gate, DOCUMENTS, keep="accepted") == [QUERY]


def test_a_document_between_the_cuts_is_kept(kept, catalogue):
    texts = example("faq")["text"].tolist()[:30]
    outcomes = catalogue.gate("top1").ask_about(QUERY, texts)
    assert "between the cuts" in {one.reason for one in outcomes}
    assert kept("top1", texts) == [text for text, one in zip(texts, outcomes, strict=True) if one.action != "reject"]


def test_a_score_of_the_whole_pool_drops_documents_only_with_their_query(kept):
    assert kept("support", DOCUMENTS) == DOCUMENTS
    assert kept("support", DOCUMENTS, query="Who won the world cup in 1998?") == DOCUMENTS[1:3]


def test_a_stale_gate_drops_nothing(kept, stale):
    assert kept("top1", DOCUMENTS) == DOCUMENTS


def test_a_rerank_says_that_its_gate_is_stale(rerank, stale):
    reply = rerank(documents=DOCUMENTS, keep="accepted").json()
    assert reply["results"] == []
    assert "is stale" in reply["meta"]["warnings"][0]


@pytest.mark.parametrize("gate", ["top1", "distance", "pair"])
@pytest.mark.parametrize("top_n", [4, 10])
def test_a_client_that_pairs_scores_by_position_gets_each_documents_own(rerank, gate, top_n):
    results = rerank(model=gate, documents=DOCUMENTS, top_n=top_n).json()["results"]
    unrelated, long, unreadable, same = (one["relevance_score"] for one in sorted(results, key=lambda x: x["index"]))
    assert same > long >= unreadable > unrelated == 0
    assert [(one["index"], one["action"]) for one in results] == [
        (3, "accept"),
        (1, "escalate"),
        (2, "escalate"),
        (0, "reject"),
    ]


def test_a_smaller_top_n_gets_no_dropped_document(rerank):
    results = rerank(documents=[UNRELATED, UNRELATED, QUERY], top_n=2).json()["results"]
    assert [one["index"] for one in results] == [2]


def test_rank_fields_name_what_is_read(rerank):
    documents = [{"title": UNRELATED, "text": QUERY}, {"title": QUERY, "text": UNRELATED}, {"title": QUERY, "year": 7}]
    results = rerank(documents=documents, rank_fields=["title"]).json()["results"]
    assert sorted(one["index"] for one in results) == [1, 2]
    (one,) = rerank(documents=documents[2:], rank_fields=["year", "text", "title"], return_documents=True).json()[
        "results"
    ]
    assert list(one["document"].items()) == [("year", "7"), ("title", QUERY)]


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"documents": [{"title": "a"}]}, 422, "documents.0.text"),
        ({"documents": [{"title": "a"}], "rank_fields": ["titel"]}, 409, "rank_fields"),
        ({"documents": ["a"], "rank_fields": "title"}, 422, "rank_fields"),
        ({"documents": ["a"], "keep": "all"}, 422, "keep"),
    ],
)
def test_a_bad_rerank_names_its_field(rerank, body, status, field):
    reply = rerank(**body)
    assert (reply.status_code, reply.json()["field"]) == (status, field)
