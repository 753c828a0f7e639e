"""Files at an fsspec URL, such as s3://bucket/pool/. Each is downloaded, and read as a local one is."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.environment import expanded, hidden
from gatecal.errors import InputError, SourceError
from gatecal.sources.formats.suffixes import is_data_file
from gatecal.sources.spec import Part, RawBatch, TableSpec
from gatecal.store.clients import file_system, reaching
from gatecal.store.growing import GrowingFiles, Piece, files_among, size_of
from gatecal.store.objects import Objects

_VERSION_KEYS = ("etag", "md5hash", "generation", "lastmodified", "last-modified", "last_modified", "mtime", "created")
_PROCESS = uuid.uuid4().hex


def remote_parts(url: str) -> list[Part]:
    try:
        with reaching(url, SourceError):
            system, path = file_system(url)
            found = _listed(system, path)
    except FileNotFoundError:
        found = {}
    if not found:
        raise SourceError(f"{hidden(url, url)}: there is no such data file. Mend the URL.")
    files = files_among({name: info.get("size") or 0 for name, info in found.items()})
    return [
        _whole(system, name, found[name], url) if [one.key for one in pieces] == [name] else _growing(name, pieces, url)
        for name, pieces in sorted(files.items())
    ]


def _listed(system: Any, path: str) -> dict[str, Json]:
    if "*" in path:
        return {name: info for name, info in system.glob(path, detail=True).items() if info["type"] == "file"}
    if (info := system.info(path))["type"] == "file":
        return {path: info}
    found = system.find(path, detail=True)
    return {name: info for name, info in found.items() if is_data_file(Path(name.removeprefix(path).lstrip("/")))}


def _whole(system: Any, path: str, info: Json, url: str) -> Part:
    lowered = {key.lower(): value for key, value in info.items()}
    # A server that states no version is read again by each process.
    version = next((str(lowered[key]) for key in _VERSION_KEYS if lowered.get(key)), _PROCESS)
    return _part(path, url, info.get("size"), version, lambda copy: system.get_file(path, str(copy)))


def _growing(path: str, pieces: list[Piece], url: str) -> Part:
    """Return a file of a decision log that is still being written, as far as it has been listed."""
    folder, _, name = path.rpartition("/")
    listed = {name: [piece._replace(key=piece.key.rpartition("/")[2]) for piece in pieces]}
    size = size_of(pieces)

    def download(copy: Path) -> None:
        content = GrowingFiles(Objects(url, root=folder), listed).read(name, 0, size)
        copy.write_bytes(content[:size].replace(b"\0", b""))

    return _part(path, url, size, str(size), download)


def _part(path: str, url: str, size: int | None, version: str, download: Callable[[Path], None]) -> Part:
    def read(spec: TableSpec) -> Iterator[RawBatch]:
        from gatecal.sources.columns.batches import check_size
        from gatecal.sources.formats.readers import read_file

        check_size(size or 0, spec)
        with tempfile.TemporaryDirectory(prefix="gatecal-") as folder:
            copy = Path(folder, "data" + "".join(Path(path.partition("?")[0]).suffixes[-2:]))
            try:
                with reaching(url, SourceError):
                    download(copy)
            except FileNotFoundError:
                raise InputError("the file was removed while it was being read. Run again.") from None
            yield from read_file(copy, spec)

    whole = path if "://" in path else f"{expanded(url).partition('://')[0]}://{path}"
    described = {"bytes": size, "version": version}
    name = hidden(whole, url).partition("?")[0]  # a signed URL's query is a password
    return Part(name, [name, described], read, lambda: described)
