"""Stores that LangChain and LlamaIndex have written, as they come."""

import json
import uuid
from contextlib import closing

import pytest

from gatecal import Gate
from tests import stores
from tests.helpers import Folder, cli, example, letters

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

FAQ = example("faq")


def project_from(tmp_path, address, *options):
    assert (result := cli("init", tmp_path / "new", "--from", address, *options)).code == 0, result.err
    project = Folder(tmp_path / "new")
    project.write("queries.csv", example("queries")[::2])
    project.edit('name = "NAME-OF-YOUR-MODEL"', 'backend = "function"\nname = "tests.helpers:letters"')
    return project.edit("# data =", "data =").edit('statistic = "learned"', "").edit('traffic = "log.csv"', "")


def assert_it_serves_the_faq(project):
    assert project.calibrate("gate")["pool_size"] == len(FAQ)
    assert project.status("gate")["state"] == "fresh"
    project.look("gate")
    asked = Gate.open(project.file, "gate").ask(FAQ["text"][7])
    assert (asked.nearest, asked.answer) == (FAQ["text"][7], FAQ["answer"][7])


def langchains_letters():
    from langchain_core.embeddings import Embeddings

    class Letters(Embeddings):
        def embed_documents(self, texts):
            return letters(texts).tolist()

        def embed_query(self, text):
            return letters([text])[0].tolist()

    return Letters()


def add_to_langchain(store, rows=FAQ):
    metadata = [
        {"answer": answer, "tenant": "ab"[i % 2], "year": 2020 + i % 3} for i, answer in enumerate(rows["answer"])
    ]
    store.add_texts(rows["text"].tolist(), metadata)


def test_langchains_pgvector_keeps_its_collections_apart(pgvector, tmp_path):
    from langchain_postgres import PGVector

    def collection(name, **options):
        url = pgvector.address.replace("postgresql:", "postgresql+psycopg:")
        return PGVector(langchains_letters(), connection=url, collection_name=name, **options)

    add_to_langchain(collection("faq"))
    add_to_langchain(collection("manuals"), FAQ[:20].assign(text="page " + FAQ["text"]))
    assert "--table: faq, manuals" in cli("init", tmp_path / "both", "--from", "${DATABASE_URL}").err
    assert_it_serves_the_faq(project := project_from(tmp_path, "${DATABASE_URL}", "--table", "faq"))
    add_to_langchain(collection("faq", pre_delete_collection=True))  # which gives it another UUID
    project.edit('collection = "faq"', 'collection = "faq", cmetadata.tenant = "a", "cmetadata.year" = [2020, 2021]')
    assert project.calibrate("gate")["pool_size"] == 60


def test_langchains_qdrant(tmp_path):
    from langchain_qdrant import QdrantVectorStore

    store = QdrantVectorStore.from_texts([], langchains_letters(), path=str(tmp_path / "db"), collection_name="faq")
    with closing(store.client):
        add_to_langchain(store)
    assert_it_serves_the_faq(project_from(tmp_path, tmp_path / "db"))


def test_langchains_chroma(tmp_path):
    from langchain_chroma import Chroma

    add_to_langchain(
        Chroma("faq", langchains_letters(), str(tmp_path / "db"), collection_metadata={"hnsw:space": "cosine"})
    )
    assert_it_serves_the_faq(project_from(tmp_path, tmp_path / "db"))


def nodes(embed=letters):
    """Embedded as an index does it: with the metadata that is not excluded."""
    from llama_index.core.schema import MetadataMode, TextNode

    found = []
    for number, (text, answer) in enumerate(FAQ[["text", "answer"]].to_numpy()):
        metadata = {"answer": answer, "file_path": f"/srv/help {{centre}}/{number}.md", "file_size": number}
        own = {"text_template": "{content} ({metadata_str})", "metadata_separator": "; "} if number % 2 else {}
        found.append(node := TextNode(text=text, metadata=metadata, excluded_embed_metadata_keys=["file_size"], **own))
        node.embedding = embed([node.get_content(MetadataMode.EMBED)])[0].tolist()
    return found


def add_to_llama_index(kind, request, folder, nodes):
    if kind == "qdrant":
        from llama_index.vector_stores.qdrant import QdrantVectorStore

        with stores.Qdrant(folder).client() as client:
            QdrantVectorStore("faq", client).add(nodes)
        return folder / "qdrant"
    if kind == "chroma":
        from llama_index.vector_stores.chroma import ChromaVectorStore

        client = stores.Chroma(folder).client
        ChromaVectorStore(client.get_or_create_collection("faq", metadata={"hnsw:space": "cosine"})).add(nodes)
        return folder / "chroma"
    # Its PostgreSQL package needs an older SQLAlchemy. This is that package's table, with the library's own cells.
    from llama_index.core.vector_stores.utils import node_to_metadata_dict

    with request.getfixturevalue("pgvector").cursor() as cursor:
        columns = "id bigserial PRIMARY KEY, text varchar, metadata_ json, node_id varchar, embedding vector(256)"
        cursor.execute(f"CREATE TABLE IF NOT EXISTS data_faq ({columns})")
        cells = [
            (one.text, json.dumps(node_to_metadata_dict(one, remove_text=True)), one.node_id, str(one.embedding))
            for one in nodes
        ]
        cursor.executemany("INSERT INTO data_faq VALUES (DEFAULT, %s, %s, %s, %s)", cells)
    return "${DATABASE_URL}"


@pytest.mark.parametrize("kind", ["pgvector", "qdrant", "chroma"])
def test_llama_indexs_vectors_are_the_models_and_another_models_are_not(kind, request, tmp_path):
    project = project_from(tmp_path, add_to_llama_index(kind, request, tmp_path, nodes()))
    assert_it_serves_the_faq(project)
    assert_it_serves_the_faq(project.edit("\n[gates.gate]", 'index = "store"\n[gates.gate]'))
    assert uuid.UUID(Gate.open(project.file, "gate").ask("where is my order").nearest_id)
    add_to_llama_index(kind, request, tmp_path, nodes(stores.other_letters)[:30])
    assert "model" in project.status("gate")["reasons"]
