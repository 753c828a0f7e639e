"""A Chroma collection, on a server or in a folder."""

import hashlib
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from gatecal.base.digests import Json
from gatecal.base.environment import expanded
from gatecal.base.forks import only_in_this_process
from gatecal.errors import InputError, needs_extra
from gatecal.sources.stores.collection import ONLY_VECTOR, Client, Collection, Hit, Space, Wanted
from gatecal.sources.stores.database import PAGE_ROWS, SECONDS_TO_ANSWER
from gatecal.sources.stores.frameworks import node_fields

if TYPE_CHECKING:
    from gatecal.base.arrays import Floats

_METRICS = {"cosine": "cosine", "ip": "dot", "l2": "euclidean"}
_INDEX_KEYS = ("ef_construction", "ef_search", "max_neighbors", "search_nprobe")
_DOCUMENT_NAMES = ("text", "document")
_QUERIES_AT_ONCE = 256
_ROWS_IN_THE_CLOUD = 300  # the most that Chroma Cloud gives in one answer


class Chroma(Collection):
    source: str = "chroma"
    tenant: str = "default_tenant"
    database: str = "default_database"

    def connect(self, folder: Path | None) -> Client:
        with needs_extra("chroma"):
            import chromadb
            import httpx

        shared = {
            "settings": chromadb.Settings(anonymized_telemetry=False),
            "tenant": self.tenant,
            "database": self.database,
        }
        if folder and not (folder / "chroma.sqlite3").exists():
            raise InputError(f"{self.path} holds no chroma.sqlite3. Mend `path`, or give a server's `url`.")
        if folder:
            return _Records(chromadb.PersistentClient(str(folder), **shared), self)
        url = expanded(str(self.url))
        key = self.api_key and expanded(self.api_key)
        headers = {"X-Chroma-Token": key, "Authorization": f"Bearer {key}"} if key else None
        is_secure = urlsplit(url).scheme == "https"
        port = urlsplit(url).port or (443 if is_secure else 80)
        # The client has no setting for a timeout, and asks the server as soon as it is made.
        httpx.get(f"{url.rstrip('/')}/api/v2/heartbeat", headers=headers, timeout=SECONDS_TO_ANSWER)
        client: Any = chromadb.HttpClient(url, port, is_secure, headers, **shared)
        client._server._session.timeout = 3 * SECONDS_TO_ANSWER
        return _Records(client, self)


class _Records(Client):
    def __init__(self, client: Any, source: Chroma) -> None:
        self.client = client
        self.name = source.collection
        self._most_rows = PAGE_ROWS
        weakref.finalize(self, only_in_this_process(client.close))
        conditions = [
            {key: {"$in": value} if isinstance(value, list) and key[0] != "$" else value}
            for key, value in source.filter.items()
        ]
        self.where = {"$and": conditions} if len(conditions) > 1 else next(iter(conditions), None)

    def names(self) -> list[str]:
        vars(self).pop("collection", None)  # it may have been replaced under its name
        return [collection.name for collection in self.client.list_collections()]

    @cached_property
    def collection(self) -> Any:
        return self.client.get_collection(self.name, embedding_function=None)

    def spaces(self) -> dict[str, Space]:
        configuration = self.collection.configuration_json
        index = configuration.get("hnsw") or configuration.get("spann") or {}
        settings = {name: index.get(name) for name in _INDEX_KEYS}
        return {
            ONLY_VECTOR: Space(self.collection.get_model().dimension or 0, _METRICS[index.get("space", "l2")], settings)
        }

    def count(self) -> int:
        return int(self.collection.count())

    def page(self, cursor: Any, size: int, fields: Sequence[str] | None) -> tuple[list[Json], Any]:
        """A server may answer with fewer rows than it has, so only an empty answer is the end."""
        rows = list[Json]()
        start = cursor or 0
        while len(rows) < size:
            found = self._get(size - len(rows), where=self.where, offset=start + len(rows))
            if not found["ids"]:
                return rows, None
            rows += map(_Row, found["ids"], found["documents"], found["metadatas"])
        return rows, start + size

    def vectors(self, rows: list[Any], name: str) -> list[Any]:
        unknown = {row.key: row for row in rows if row.vector is None}
        while unknown:
            found = self._get(len(unknown), list(unknown), include=["embeddings"])
            for key in () if found["ids"] else list(unknown)[: self._most_rows]:  # they have been deleted since
                del unknown[key]
            for key, vector in zip(found["ids"], found["embeddings"], strict=True):
                unknown.pop(key).vector = vector
        return [row.vector for row in rows]

    def _get(self, limit: int, ids: list[str] | None = None, **options: Any) -> Any:
        from chromadb.errors import ChromaError

        try:
            return self.collection.get(ids and ids[: self._most_rows], limit=min(limit, self._most_rows), **options)
        except ChromaError as error:
            if "quota" not in str(error).lower() or self._most_rows == _ROWS_IN_THE_CLOUD:
                raise
        self._most_rows = _ROWS_IN_THE_CLOUD
        return self._get(limit, ids, **options)

    def vector_marks(self, rows: list[Json], name: str) -> object:
        """Chroma cannot score chosen rows cheaply, so their vectors are fetched."""
        return hashlib.sha256(
            b"".join(b"-" if vector is None else vector.tobytes() for vector in self.vectors(rows, name))
        ).hexdigest()

    def nearest(self, name: str, queries: "Floats", k: int, wanted: Wanted) -> list[list[Hit]]:
        if wanted.search:
            raise InputError(
                "Chroma takes no search settings with a query. Remove `search`, and set the collection's own."
            )
        is_squared = self.spaces()[name].metric == "euclidean"
        hits = list[list[Hit]]()
        include = ["distances", "metadatas", "documents", *["embeddings"] * wanted.vectors]
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            found = self.collection.query(
                queries[start : start + _QUERIES_AT_ONCE], n_results=k, where=self.where, include=include
            )
            for i, distances in enumerate(found["distances"]):
                rows = map(_Row, found["ids"][i], found["documents"][i], found["metadatas"][i])
                scores = [max(distance, 0) ** 0.5 if is_squared else 1 - distance for distance in distances]
                hits.append(
                    list(map(Hit, rows, scores, found["embeddings"][i] if wanted.vectors else [None] * len(scores)))
                )
        return hits


class _Row(dict[str, Any]):
    """The document goes by two names. A metadata field with one of those, or called `id`, takes its place."""

    def __init__(self, key: str, document: str | None, metadata: Json | None) -> None:
        documents = dict.fromkeys(_DOCUMENT_NAMES, document) if document is not None else {}
        super().__init__({"id": key, **documents, **(metadata or {}), **node_fields(metadata)})
        self.key = key
        self.vector = None
