"""Inside the real LangChain and LlamaIndex, adapters and exported settings accept exactly what `Gate` accepts."""

import uuid

import pytest

from gatecal import Project
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.scoring.texts import Remembering
from tests.helpers import Folder, example, onnx_encoder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks"), pytest.mark.filterwarnings("ignore:Relevance")]

QUERIES, ITEMS = example("queries")["text"][::3].tolist(), example("faq")["text"].tolist()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = Folder(Project.init(tmp_path_factory.mktemp("frameworks")).path.parent)
    folder.calibrate("router"), folder.calibrate("dedup")
    return Project(folder.file)


@pytest.fixture(scope="module")
def accepted(project):
    found = [outcome.action == "accept" for outcome in project.gate("router").ask_many(QUERIES)]
    assert 20 < sum(found) < 300
    return found


@pytest.fixture(scope="module")
def embed(model_folder):
    encoder = Remembering(onnx_encoder(OnnxSettings(name="m"), model_folder))
    return lambda texts: encoder.encode(texts).vectors.tolist()


def chroma(embed, space, texts):
    import chromadb
    from langchain_chroma import Chroma
    from langchain_core.embeddings import Embeddings

    class Model(Embeddings):
        def embed_documents(self, texts):
            return embed(texts)

        def embed_query(self, text):
            return embed([text])[0]

    client, exhaustive = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)), {"ef_search": 500}
    store = Chroma(
        uuid.uuid4().hex, Model(), client=client, collection_configuration={"hnsw": {"space": space, **exhaustive}}
    )
    if texts:
        store.add_texts(texts)
    return store


def run(snippet, **names):
    exec(snippet, names)
    return names


@pytest.mark.parametrize("space", ["cosine", "l2"])
def test_langchain_retrieval(project, embed, accepted, space):
    from gatecal.adapters.langchain import GateCompressor

    store, compressor = chroma(embed, space, ITEMS), GateCompressor(gate=project.gate("router"), keep="accepted")
    retriever = run(project.export("router", "langchain", metric=space).snippet, store=store)["retriever"]
    assert [bool(retriever.invoke(query)) for query in QUERIES] == accepted
    assert [
        bool(compressor.compress_documents(store.similarity_search(query, 2), query)) for query in QUERIES
    ] == accepted


def test_a_pair_gate_keeps_the_documents_that_it_accepts(project):
    from langchain_core.documents import Document

    from gatecal.adapters.langchain import GateCompressor

    gate, texts = project.gate("dedup"), ["Where is my order right now?", "🐶🐱", "", "Do you sell bells?"]
    kept = GateCompressor(gate=gate, keep="accepted").compress_documents(
        [Document(text) for text in texts], "where is my order right now?"
    )
    assert [(one.page_content, one.metadata["gate_score"]) for one in kept] == [(texts[0], pytest.approx(1))]


def test_langchain_cache(project, embed):
    from langchain_core.language_models import FakeListChatModel

    from gatecal.adapters.langchain import GateCache

    cache, pairs = GateCache(project.gate("dedup"), chroma(embed, "l2", [])), example("pairs")[:60]
    chat, hits = FakeListChatModel(responses=[str(number) for number in range(999)], cache=cache), []
    for first, second in pairs[["text_a", "text_b"]].to_numpy():
        hits.append(chat.invoke(first).content == chat.invoke(second).content)
        cache.clear()
    accepted = [one.action == "accept" for one in project.gate("dedup").ask_many(pairs)]
    guarded = [text for text, hit, accepts in zip(pairs["text_b"], hits, accepted, strict=True) if hit != accepts]
    assert guarded == ["The suspension bridge will reopen to traffic in September."]  # the other says March
    assert any(hits)
    answers = [chat.invoke([("system", role), ("user", "Who are you?")]).content for role in ("Cook", "Pilot", "Cook")]
    assert answers[0] == answers[2] != answers[1]


def test_llama_index(project, embed, accepted):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.embeddings import MockEmbedding
    from llama_index.core.postprocessor import SimilarityPostprocessor
    from llama_index.core.schema import QueryBundle, TextNode

    from gatecal.adapters.llama_index import GatePostprocessor

    nodes = [TextNode(text=text, embedding=vector) for text, vector in zip(ITEMS, embed(ITEMS), strict=True)]
    retriever = VectorStoreIndex(nodes, embed_model=MockEmbedding(384)).as_retriever()
    found = [(retriever.retrieve(QueryBundle(query, embedding=embed([query])[0])), query) for query in QUERIES]
    exported = run(project.export("router", "llamaindex").snippet, SimilarityPostprocessor=SimilarityPostprocessor)
    for step in (exported["postprocessor"], GatePostprocessor(gate=project.gate("router"), keep="accepted")):
        assert [bool(step.postprocess_nodes(hits, query_str=query)) for hits, query in found] == accepted
