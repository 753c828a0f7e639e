"""A published gate: files that are named after their checksums, and a pointer that is written last.

So a reader sees one release whole or the next, and a file that two releases share is copied once.
"""

import hashlib
import io
import re
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from gatecal.base.digests import Json, render, seal, unseal
from gatecal.base.environment import hidden
from gatecal.base.forks import PerProcess, only_in_this_process
from gatecal.base.paths import is_url
from gatecal.errors import DamagedError, InputError
from gatecal.store import files
from gatecal.store.clients import file_system, in_one_request, patiently, reaching

POINTER = "current.json"
FORMAT = 1

_CHECKSUM = re.compile("[0-9a-f]{64}")
_TIMEOUT = 30
_HEADERS = {"Cache-Control": "no-cache", "User-Agent": "gatecal"}  # some hosts refuse Python's own name
# A CDN goes by what the object itself says, and each client has its own way to set that.
_UNCACHED: dict[str, Json] = {
    "s3": {"CacheControl": "no-cache"},
    "gs": {"fixed_key_metadata": {"cache_control": "no-cache"}},
    "abfs": {"content_settings": {"cache_control": "no-cache"}},
}


def within(url: str, name: str) -> str:
    """A signed URL's query stays at its end."""
    path, mark, query = url.partition("?")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def read_pointer(place: str) -> Json | None:
    try:
        with _opened(place, POINTER) as stream:
            pointer = unseal(stream.read())
    except FileNotFoundError:
        return None
    if pointer is None:
        raise DamagedError(f"{hidden(place, place)}/{POINTER} does not match its checksum. Publish the gate again.")
    if pointer["format"] > FORMAT:
        raise InputError(
            f"{hidden(place, place)} has format {pointer['format']}, newer than this gatecal reads. Upgrade gatecal."
        )
    return pointer


def publish(place: str, release: Json, sources: Mapping[str, Path]) -> None:
    """`release` is the pointer, whose `files` has each file's checksum. The previous release's files stay too."""
    try:
        before = (read_pointer(place) or {}).get("files", {})
    except DamagedError:
        before = {}
    with _writing(place) as (system, root):
        if not system.async_impl:  # an object store has no folders, and would make a bucket of any name
            system.makedirs(f"{root}/files", exist_ok=True)
        there = file_sizes(place)
        for name, checksum in release["files"].items():
            if there.get(checksum) != sources[name].stat().st_size:  # one that a kill cut short has another size
                patiently(system.put_file, str(sources[name]), f"{root}/files/{checksum}")
        write_pointer(place, release)
        if before != release["files"]:
            for checksum in filter(_CHECKSUM.fullmatch, set(there) - {*before.values(), *release["files"].values()}):
                patiently(system.rm_file, f"{root}/files/{checksum}")


def write_pointer(place: str, release: Json) -> None:
    content = render(seal({"format": FORMAT, **release}))
    with _writing(place) as (system, root):
        if "file" in system.protocol:  # on object storage a write is whole or absent already
            files.write(Path(root, POINTER), content)
        else:
            options = next((_UNCACHED[name] for name in _UNCACHED if name in system.protocol), {})
            patiently(system.pipe_file, f"{root}/{POINTER}", content, **options)


@contextmanager
def _writing(place: str) -> Iterator[tuple[Any, str]]:
    try:
        with reaching(place):
            yield file_system(place)
    except FileNotFoundError:
        if not is_url(place):
            raise
        raise InputError(f"{hidden(place, place)} has no bucket. Create it, or mend project.publish.") from None


def file_sizes(place: str) -> dict[str, int]:
    """Return the files that the place holds, by their checksums."""
    with reaching(place):
        system, root = file_system(place)
        listed = system.find(f"{root}/files", detail=True)
    return {path.rpartition("/")[2]: entry["size"] for path, entry in listed.items()}


class Downloads:
    """It holds checked copies of a place's files, in a folder that lasts as long as this does."""

    def __init__(self, place: str | None) -> None:
        self.place = place
        self._shown = hidden(place, place)
        self._lock = PerProcess(threading.Lock)

    @cached_property
    def folder(self) -> Path:
        import shutil
        import tempfile

        folder = Path(tempfile.mkdtemp(prefix="gatecal-"))
        weakref.finalize(self, only_in_this_process(lambda: shutil.rmtree(folder, ignore_errors=True)))
        return folder

    def fetch(self, checksum: str) -> Path:
        if not _CHECKSUM.fullmatch(checksum):
            raise DamagedError(f"{self._shown}/{POINTER} names {checksum!r} as a checksum. Publish the gate again.")
        with self._lock.get():
            if not (path := self.folder / checksum).exists():
                with files.replacing(path, durable=False) as temporary:
                    self._copy(checksum, temporary)
        return path

    def keep_only(self, checksums: Collection[str]) -> None:
        for path in self.folder.iterdir():
            if _CHECKSUM.fullmatch(path.name) and path.name not in checksums:
                path.unlink(missing_ok=True)

    def _copy(self, checksum: str, target: Path) -> None:
        name = f"files/{checksum}"
        found = hashlib.sha256()
        try:
            with _opened(str(self.place), name) as stream, target.open("wb") as copy:
                while block := stream.read(2**22):
                    found.update(block)
                    copy.write(block)
        except FileNotFoundError:
            raise DamagedError(f"{self._shown}/{name} is missing. Publish the gate again.") from None
        if found.hexdigest() != checksum:
            raise DamagedError(f"{self._shown}/{name} does not match its checksum. Delete it, and publish again.")


@contextmanager
def _opened(place: str, name: str) -> Iterator[IO[bytes]]:
    with reaching(place):
        if not is_url(place):
            stream: Any = Path(place, name).open("rb")  # noqa: SIM115
        elif place.startswith(("https://", "http://")):
            from urllib.request import Request, urlopen

            stream = urlopen(Request(within(place, name), headers=_HEADERS), timeout=_TIMEOUT)
        else:
            system, root = file_system(place)
            path = f"{root}/{name}"
            # An open file asks for its size first, and the pointer may be replaced after that.
            is_pointer = name == POINTER
            stream = io.BytesIO(system.cat_file(path, **in_one_request(system))) if is_pointer else system.open(path)
        with stream:
            yield stream
