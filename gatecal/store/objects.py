"""Objects under an fsspec URL. All that gatecal asks of a server is here, and the rarest is to create one only once."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.environment import hidden
from gatecal.errors import InputError, SourceError
from gatecal.store.published import file_system, reaching

_PROBE = "locks/probe"
_TRUSTED = set[str]()  # the URLs whose servers have passed the probe


class Listed(NamedTuple):
    size: int
    modified: float  # by the server's clock
    tag: str  # another whenever the content is


class Objects:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self.name = hidden(self._url, self._url)

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            # Otherwise s3fs asks for the size first, which doubles the requests.
            options = {"max_concurrency": 1} if "s3" in system.protocol else {}
            return bytes(system.cat_file(f"{root}/{key}", **options))
        return None

    def get_many(self, keys: Sequence[str]) -> list[bytes]:
        with self._server() as (system, root):
            paths = [f"{root}/{key}" for key in keys]
            return list(system.cat_ranges(paths, [None] * len(paths), [None] * len(paths), on_error="raise"))

    def under(self, folder: str) -> dict[str, Listed]:
        """Return the objects at any depth, or the one of that name."""
        with suppress(FileNotFoundError), self._server() as (system, root):
            found = system.find(f"{root}/{folder}".rstrip("/"), detail=True)
            return {path[len(root) + 1 :]: _listed(entry) for path, entry in sorted(found.items()) if _is_one(entry)}
        return {}

    def info(self, key: str) -> Listed | None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            entry = system.info(f"{root}/{key}")
            return _listed(entry) if _is_one(entry) else None
        return None

    def put(self, key: str, content: bytes) -> None:
        with self._writing() as (system, root):
            system.pipe_file(f"{root}/{key}", content)

    def create(self, key: str, content: bytes) -> bool:
        """Create the object, and return whether it was absent."""
        if self._url not in _TRUSTED:
            if self._created(_PROBE, b"") and self._created(_PROBE, b""):
                raise InputError(
                    f"{self.name} cannot hold a store: its server ignores conditional writes (If-None-Match), so two "
                    "runs could overwrite each other's promotions and labels. Use another server, or a folder."
                )
            _TRUSTED.add(self._url)
        return self._created(key, content)

    def upload(self, path: Path, key: str) -> None:
        with self._writing() as (system, root):
            system.put_file(str(path), f"{root}/{key}")

    def download(self, key: str, path: Path) -> None:
        with self._server() as (system, root):
            system.get_file(f"{root}/{key}", str(path))

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            system.rm_file(f"{root}/{key}")

    def now(self) -> float:
        """Return the time by the server's clock, so that no two machines need agree on it."""
        self.put(_PROBE, uuid.uuid4().bytes)
        return found.modified if (found := self.info(_PROBE)) else 0

    def _created(self, key: str, content: bytes) -> bool:
        with self._writing() as (system, root):
            try:
                system.pipe_file(f"{root}/{key}", content, mode="create")
            except OSError as error:
                # s3fs passes on the refusal as it came.
                status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if isinstance(error, FileExistsError) or status == HTTPStatus.PRECONDITION_FAILED:
                    return False
                raise
        return True

    @contextmanager
    def _server(self) -> Iterator[tuple[Any, str]]:
        with reaching(self._url, SourceError):
            system, root = file_system(self._url)
            system.invalidate_cache()
            yield system, root

    @contextmanager
    def _writing(self) -> Iterator[tuple[Any, str]]:
        try:
            with self._server() as found:
                yield found
        except FileNotFoundError:
            raise InputError(f"{self.name} has no bucket. Create it, or mend project.store.") from None


def _is_one(entry: Json) -> bool:
    """Some servers list folders too."""
    return bool(entry["type"] == "file" and not entry["name"].endswith("/"))


def _listed(entry: Json) -> Listed:
    # Each client has a name of its own for the time.
    moment = next(entry[name] for name in ("LastModified", "mtime", "last_modified", "created") if name in entry)
    seconds = moment.timestamp() if isinstance(moment, datetime) else float(moment)
    return Listed(entry["size"], seconds, str(entry.get("ETag") or entry.get("etag") or (seconds, entry["size"])))
