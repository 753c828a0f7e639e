"""How each vector store spells a threshold."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple


class Form(NamedTuple):
    metric: str  # what the store computes, before it turns that into its own units
    convert: Callable[[float], float]
    operator: str
    snippet: str  # with T where the threshold goes


def _one_minus(value: float) -> float:
    return 1 - value


def _squared(value: float) -> float:
    return value * abs(value)  # a cut just below zero must stay below it


def _halfway_to_one(value: float) -> float:
    return (1 + value) / 2


def _langchain_relevance(distance: float) -> float:
    return 1 - _squared(distance) / math.sqrt(2)


_FAISS = "limits, scores, ids = index.range_search(queries, <T>)  # an index with {}"
# A compressed or refined index must be searched as it was in calibration: its range search finds or scores otherwise.
FAISS_SEARCH = "scores, ids = index.search(queries, {k})\naccepted = (ids[:, 0] >= 0) & (scores[:, 0] {operator} <T>)"
NOTES = {
    "elasticsearch": "Elasticsearch quantises vectors by default, which moves their scores. Map the field with "
    '"index_options": {"type": "hnsw"}, or this threshold does not hold.',
}
# Never `1 - (a <=> b) >= t`: a zero vector gives NaN, which PostgreSQL sorts above every number.
_PGVECTOR = "SELECT id FROM items WHERE (embedding {0} $1) <= <T> ORDER BY embedding {0} $1 LIMIT 1;"
_QDRANT = 'hits = client.query_points("items", query=vector, score_threshold=<T>, limit=1).points  # Distance.{}'
_CHROMA = (
    "found = collection.query(query_embeddings=[vector], n_results=1)  # space: {}\n"
    'hits = [item for item, distance in zip(found["ids"][0], found["distances"][0]) if distance <= <T>]'
)
_MILVUS = (
    'hits = client.search("items", [vector], limit=1, '
    'search_params={{"metric_type": "{}", "params": {{"radius": <T>}}}})[0]'
)
_ELASTIC = '{{"knn": {{"field": "embedding", "query_vector": [...], "k": 1, "num_candidates": 100{}}}{}}}'
_WEAVIATE = "hits = collection.query.near_vector(vector, {}=<T>, limit=1).objects  # distance: cosine"
_REDIS = (
    'query = VectorRangeQuery(vector, "embedding", distance_threshold=<T>, num_results=1)  # distance_metric: cosine'
)
_LANGCHAIN = (
    'retriever = store.as_retriever(search_type="similarity_score_threshold", '
    'search_kwargs={{"score_threshold": <T>}})  # a store that returns {}'
)
_LLAMAINDEX = "postprocessor = SimilarityPostprocessor(similarity_cutoff=<T>)  # a store that returns the cosine"

# The first form of a store is its default, unless another computes the record's own metric.
STORES = {
    "faiss": {
        "ip": Form("dot", operator.pos, ">", _FAISS.format("METRIC_INNER_PRODUCT")),
        "l2": Form("euclidean", _squared, "<", _FAISS.format("METRIC_L2")),
    },
    "pgvector": {
        "cosine": Form("cosine", _one_minus, "<=", _PGVECTOR.format("<=>")),
        "ip": Form("dot", operator.neg, "<=", _PGVECTOR.format("<#>")),
        "l2": Form("euclidean", operator.pos, "<=", _PGVECTOR.format("<->")),
    },
    "qdrant": {
        "cosine": Form("cosine", operator.pos, ">", _QDRANT.format("COSINE")),
        "ip": Form("dot", operator.pos, ">", _QDRANT.format("DOT")),
        "l2": Form("euclidean", operator.pos, "<", _QDRANT.format("EUCLID")),
    },
    "chroma": {
        "cosine": Form("cosine", _one_minus, "<=", _CHROMA.format("cosine")),
        "ip": Form("dot", _one_minus, "<=", _CHROMA.format("ip")),
        "l2": Form("euclidean", _squared, "<=", _CHROMA.format("l2, Chroma's default")),
    },
    "milvus": {
        "cosine": Form("cosine", operator.pos, ">", _MILVUS.format("COSINE")),
        "ip": Form("dot", operator.pos, ">", _MILVUS.format("IP")),
        "l2": Form("euclidean", _squared, "<", _MILVUS.format("L2")),
    },
    "elasticsearch": {
        "cosine": Form("cosine", operator.pos, ">=", _ELASTIC.format(', "similarity": <T>', "")),
        "score": Form("cosine", _halfway_to_one, ">=", _ELASTIC.format("", ', "min_score": <T>')),
    },
    "weaviate": {
        "cosine": Form("cosine", _one_minus, "<=", _WEAVIATE.format("distance")),
        "certainty": Form("cosine", _halfway_to_one, ">=", _WEAVIATE.format("certainty")),
    },
    "redisvl": {"cosine": Form("cosine", _one_minus, "<=", _REDIS)},
    "langchain": {
        "cosine": Form("cosine", operator.pos, ">=", _LANGCHAIN.format("the cosine distance")),
        "l2": Form(
            "euclidean", _langchain_relevance, ">=", _LANGCHAIN.format("squared L2: Chroma's and FAISS's default")
        ),
    },
    "llamaindex": {"cosine": Form("cosine", operator.pos, ">=", _LLAMAINDEX)},
}
