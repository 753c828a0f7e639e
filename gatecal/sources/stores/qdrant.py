"""A Qdrant collection, on a server or in the client's local folder."""

import warnings
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatecal.base.digests import Json
from gatecal.base.environment import expanded
from gatecal.base.forks import only_in_this_process
from gatecal.base.sections import suggest
from gatecal.errors import InputError, needs_extra
from gatecal.sources.stores.collection import ONLY_VECTOR, Client, Collection, Hit, Space, Wanted
from gatecal.sources.stores.database import SECONDS_TO_ANSWER, flattened, probes
from gatecal.sources.stores.frameworks import NODE, node_fields

if TYPE_CHECKING:
    from gatecal.base.arrays import Floats

_METRICS = {"Cosine": "cosine", "Dot": "dot", "Euclid": "euclidean"}
_SEARCH_KEYS = ("hnsw_ef", "exact", "indexed_only")
_QUANTIZATION_KEYS = ("ignore", "rescore", "oversampling")
_CLAUSES = {"must", "should", "must_not", "min_should"}
_QUERIES_AT_ONCE = 64


class Qdrant(Collection):
    source: str = "qdrant"

    def connect(self, folder: Path | None) -> Client:
        with needs_extra("qdrant"):
            from qdrant_client import QdrantClient

        if folder and not (folder / "meta.json").exists():
            raise InputError(f"{self.path} is no folder of Qdrant's client. Mend `path`, or give a server's `url`.")
        with warnings.catch_warnings(action="ignore"):  # about the size of a folder, or a key without TLS
            if folder:
                return _Points(QdrantClient(path=str(folder), force_disable_check_same_thread=True), self)
            key = self.api_key and expanded(self.api_key)
            url = expanded(str(self.url))
            port = 443 if url.startswith("https://") else 6333  # for a URL that names none
            client = QdrantClient(url, port=port, api_key=key, timeout=3 * SECONDS_TO_ANSWER, check_compatibility=False)
            return _Points(client, self)


class _Points(Client):
    def __init__(self, client: Any, source: Qdrant) -> None:
        from qdrant_client import models

        self.client = client
        self.name = source.collection
        self.models = models
        self.is_local = bool(source.path)
        self._names: set[str] | None = None
        weakref.finalize(self, only_in_this_process(client.close))
        equal = [
            {"key": key, "match": {"any" if isinstance(value, list) else "value": value}}
            for key, value in flattened(source.filter).items()
        ]
        self.filter = (
            models.Filter(**(source.filter if set(source.filter) <= _CLAUSES else {"must": equal}))
            if source.filter
            else None
        )

    def names(self) -> list[str]:
        aliases = [alias.alias_name for alias in self.client.get_aliases().aliases]
        return [*(collection.name for collection in self.client.get_collections().collections), *aliases]

    def spaces(self) -> dict[str, Space]:
        config = self.client.get_collection(self.name).config.model_dump(mode="json", exclude_none=True)
        vectors = config["params"].get("vectors", {})

        def space(own: Json) -> Space:
            hnsw = {**config["hnsw_config"], **own.get("hnsw_config", {})}
            settings = {
                **{name: hnsw.get(name) for name in ("m", "ef_construct", "payload_m", "full_scan_threshold")},
                "datatype": own.get("datatype"),
                "quantization": own.get("quantization_config") or config.get("quantization_config"),
            }
            return Space(own["size"], _METRICS.get(distance := str(own["distance"]), distance), settings)

        named = {ONLY_VECTOR: vectors} if isinstance(vectors.get("size"), int) else vectors
        self._names = set(vectors) if named is vectors else set()
        return {name or ONLY_VECTOR: space(own) for name, own in named.items()}

    def count(self) -> int:
        return int(self.client.count(self.name, self.filter, exact=True).count)

    def page(self, cursor: Any, size: int, fields: Sequence[str] | None) -> tuple[list[Json], Any]:
        points, following = self.client.scroll(
            self.name, self.filter, size, offset=cursor, with_payload=_payload(fields)
        )
        return list(map(_row, points)), following

    def vectors(self, rows: list[Json], name: str) -> list[Any]:
        using = self._using(name)
        ids = list(map(_point_id, rows))
        points = self.client.retrieve(self.name, ids, with_payload=False, with_vectors=[using] if using else True)
        found = {point.id: _vector(point, using) for point in points}
        return list(map(found.get, ids))

    def vector_marks(self, rows: list[Json], name: str) -> object:
        """Return each vector's exact score against one fixed probe: a number in place of the vector."""
        points = self.client.query_points(
            self.name,
            probes(self.spaces()[name].dimensions, 1)[0].tolist(),
            using=self._using(name),
            query_filter=self.models.Filter(must=[self.models.HasIdCondition(has_id=list(map(_point_id, rows)))]),
            search_params=self._params({"exact": "true", "ignore": "true"}),
            limit=len(rows),
            with_payload=False,
        ).points
        return sorted((str(point.id), f"{point.score:.6g}") for point in points)

    def nearest(self, name: str, queries: "Floats", k: int, wanted: Wanted) -> list[list[Hit]]:
        using = self._using(name)
        hits = list[list[Hit]]()
        shared = {
            "using": using,
            "filter": self.filter,
            "params": self._params(wanted.search),
            "limit": k,
            "with_payload": _payload(wanted.fields),
            "with_vector": wanted.vectors and ([using] if using else True),
        }
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            requests = [
                self.models.QueryRequest(query=query.tolist(), **shared)
                for query in queries[start : start + _QUERIES_AT_ONCE]
            ]
            for found in self.client.query_batch_points(self.name, requests):
                hits.append([Hit(_row(point), point.score, _vector(point, using)) for point in found.points])
        return hits

    def _using(self, name: str) -> str | None:
        """Return the vector's name in a request. One that has none goes by None."""
        if self._names is None:
            self.spaces()
        return name if name in (self._names or ()) else None

    def _params(self, search: dict[str, str]) -> Any:
        for name in set(search) - {*_SEARCH_KEYS, *_QUANTIZATION_KEYS}:
            raise InputError(
                f"Qdrant has no search setting {name!r}. {suggest(name, [*_SEARCH_KEYS, *_QUANTIZATION_KEYS])}"
            )
        own, quantization = (
            {name: search[name] for name in keys if name in search} for keys in (_SEARCH_KEYS, _QUANTIZATION_KEYS)
        )
        params = self.models.SearchParams(**own, quantization=quantization or None)
        return params if search and not self.is_local else None  # the local mode is exact, and warns of settings


def _payload(fields: Sequence[str] | None) -> list[str] | bool:
    return True if fields is None else sorted({"id", NODE, *fields, *(name.partition(".")[0] for name in fields)})


def _row(point: Any) -> Json:
    return _Row({"id": point.id, **flattened(point.payload or {}), **node_fields(point.payload)}, point.id)


class _Row(dict[str, Any]):
    """It keeps the point's own id, which a field called `id` would hide."""

    def __init__(self, fields: Json, point: object) -> None:
        super().__init__(fields)
        self.point = point


def _point_id(row: Any) -> object:
    return row.point


def _vector(point: Any, using: str | None) -> Any:
    return point.vector.get(using or "") if isinstance(point.vector, dict) else point.vector
