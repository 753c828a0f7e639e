"""Objects under an fsspec URL. All that gatecal asks of a server is here, and the rarest is to create one only once."""

import secrets
import time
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
from gatecal.store.clients import file_system, in_one_request, patiently, reaching, status_of

_PROBE = "locks/probe"
_TRUSTED = set[str]()  # the URLs whose servers have passed the probe
_CLOCKS = 64  # A process writes one of so many keys to read the clock, so that two seldom meet.
_SECONDS_BETWEEN_READINGS = 60
_READINGS: dict[str, tuple[float, float]] = {}  # For each URL, the server's time and this machine's just after it.


class Listed(NamedTuple):
    size: int
    modified: float  # by the server's clock
    tag: str  # another whenever the content is


class Objects:
    def __init__(self, url: str, root: str | None = None) -> None:
        """`root` is a path in the URL's client, which takes the place of the URL's own."""
        self._root = root
        self._url = url.rstrip("/")
        self.name = hidden(self._url, self._url)

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            return bytes(system.cat_file(f"{root}/{key}", **in_one_request(system)))
        return None

    def get_many(self, keys: Sequence[str]) -> list[bytes]:
        with self._server() as (system, root):
            paths = [f"{root}/{key}" for key in keys]
            whole = [None] * len(paths)
            found = system.cat_ranges(paths, whole, whole, **in_one_request(system))
            for failure in (one for one in found if isinstance(one, BaseException)):
                raise failure
            return list(found)

    def under(self, folder: str) -> dict[str, Listed]:
        """Return the objects at any depth, or the one of that name."""
        return self._found(folder)

    def starting_with(self, prefix: str) -> dict[str, Listed]:
        """A client that cannot ask for a prefix lists everything."""
        return {key: entry for key, entry in self._found("", prefix=prefix).items() if key.startswith(prefix)}

    def info(self, key: str) -> Listed | None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            entry = system.info(f"{root}/{key}")
            return _listed(entry) if _is_one(entry) else None
        return None

    def put(self, key: str, content: bytes) -> None:
        with self._writing() as (system, root):
            patiently(system.pipe_file, f"{root}/{key}", content)

    def create(self, key: str, content: bytes) -> bool:
        """Create the object unless it is there, and return whether it has this content.

        A client that has lost the answer sends its request again, and is then refused for its own object.
        """
        if self._url not in _TRUSTED:
            if self._created(_PROBE, b"") and self._created(_PROBE, b""):
                raise InputError(
                    f"{self.name} cannot hold a store: its server ignores conditional writes (If-None-Match), so two "
                    "runs could overwrite each other's promotions and labels. Use another server, or a folder."
                )
            _TRUSTED.add(self._url)
        return self._created(key, content) or self.get(key) == content

    def upload(self, path: Path, key: str) -> None:
        with self._writing() as (system, root):
            patiently(system.put_file, str(path), f"{root}/{key}")

    def download(self, key: str, path: Path) -> None:
        with self._server() as (system, root):
            system.get_file(f"{root}/{key}", str(path))

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._server() as (system, root):
            patiently(system.rm_file, f"{root}/{key}")

    def now(self) -> float:
        """Return a time that the server's clock has reached, so that no two machines need agree on it."""
        reading = _READINGS.get(self._url)
        if reading is None or time.monotonic() > reading[1] + _SECONDS_BETWEEN_READINGS:
            self.put(key := f"locks/clock/{secrets.randbelow(_CLOCKS)}", uuid.uuid4().bytes)
            found = self.info(key)
            reading = _READINGS[self._url] = found.modified if found else 0, time.monotonic()
        return reading[0] + time.monotonic() - reading[1]

    def _found(self, folder: str, **options: str) -> dict[str, Listed]:
        with suppress(FileNotFoundError), self._server() as (system, root):
            found = system.find(f"{root}/{folder}".rstrip("/"), detail=True, **options)
            if isinstance(found, list):  # That is how adlfs gives a single file.
                found = {path: system.info(path) for path in found}
            return {path[len(root) + 1 :]: _listed(entry) for path, entry in sorted(found.items()) if _is_one(entry)}
        return {}

    def _created(self, key: str, content: bytes) -> bool:
        with self._writing() as (system, root):
            try:
                patiently(system.pipe_file, f"{root}/{key}", content, mode="create")
            except OSError as error:
                if isinstance(error, FileExistsError) or status_of(error) == HTTPStatus.PRECONDITION_FAILED:
                    return False
                raise
        return True

    @contextmanager
    def _server(self) -> Iterator[tuple[Any, str]]:
        with reaching(self._url, SourceError):
            system, root = file_system(self._url)
            yield system, self._root or root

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
