"""Storage on an object store, which machines share with no disk between them.

A journal is a folder of pieces. Each is named after the place where it starts, and is created only once. So of two
writers who have read the same journal, one fails, even if both believe that they hold its claim.
"""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from gatecal.errors import SourceError
from gatecal.store import files
from gatecal.store.object_claims import Claims
from gatecal.store.objects import Listed, Objects
from gatecal.store.remembered_objects import RememberedObjects
from gatecal.store.storage import Storage

_JOURNAL = ".jsonl"
_UNFINISHED = "!unfinished"  # hides a folder that is being put or removed; it is listed before any other name
_LAST = "manifest.json"  # it comes last and goes first, so a folder that has it is whole


class BucketStorage(Storage):
    is_remote = True

    def __init__(self, url: str, local: Path) -> None:
        """`local` holds copies of what is fetched, and may vanish."""
        self._objects = RememberedObjects(url)
        self._claims = Claims(Objects(url))
        self._local = local
        self._pieces: dict[tuple[str, str], bytes] = {}

    def read(self, key: str) -> bytes | None:
        if not key.endswith(_JOURNAL):
            return self._objects.get(key)
        pieces = [(name, entry.tag) for name, entry in self._objects.under(key).items()]
        if unread := [piece for piece in pieces if piece not in self._pieces]:
            self._pieces.update(zip(unread, self._objects.get_many([name for name, _ in unread]), strict=True))
        content = bytearray()
        for piece in pieces:
            content[int(piece[0].rpartition("/")[2]) :] = self._pieces[piece]
        return bytes(content) if pieces else None

    def list(self, pattern: str) -> list[str]:
        wanted = pattern.split("/")
        fixed = "/".join(takewhile(lambda name: "*" not in name, wanted))
        found = set[str]()
        for key in self._visible(fixed):
            names = (key.partition(f"{_JOURNAL}/")[0] + _JOURNAL * (f"{_JOURNAL}/" in key)).split("/")[: len(wanted)]
            if len(names) == len(wanted) and all(map(fnmatchcase, names, wanted)):
                found.add("/".join(names))
        return sorted(found)

    def write_once(self, key: str, content: bytes) -> bool:
        return self._objects.create(_piece(key, 0) if key.endswith(_JOURNAL) else key, content)

    def append(self, key: str, content: bytes, after: int) -> None:
        if not self._objects.create(_piece(key, after), content):
            raise SourceError(f"Another process has written to {self.name(key)} meanwhile. Nothing is lost: try again.")

    @contextmanager
    def claim(self, name: str, once: bool = False) -> Iterator[None]:
        with self._claims.hold(name, once):
            self._objects.forget()
            yield

    def at_rest(self) -> AbstractContextManager[object]:
        return self._objects.remembering()

    def forget(self) -> None:
        self._objects.forget()

    def claimed(self, pattern: str) -> bool:
        return self._claims.is_held(pattern)

    def replace(self, key: str, content: bytes) -> None:
        self._objects.put(key, content)

    def put_folder(self, key: str, folder: Path) -> None:
        self._empty(key)
        paths = sorted(folder.iterdir(), key=lambda path: path.name == _LAST)
        for path in paths:
            self._objects.upload(path, f"{key}/{path.name}")
        self._objects.delete(f"{key}/{_UNFINISHED}")
        stored = self._objects.under(key)
        for path in paths:
            self._keep(path, f"{key}/{path.name}", stored[f"{key}/{path.name}"])

    def fetch(self, key: str, only: Sequence[str] | None = None) -> Path:
        target = self._copy_of(key)
        copies = list(target.glob("*"))  # before the listing, since another process may fetch a newer file meanwhile
        stored = self._visible(key)
        for path in copies:
            if path.is_file() and f"{key}/{path.name}" not in stored and not self._is_new(f"{key}/{path.name}"):
                path.unlink(missing_ok=True)
        for name, entry in stored.items():
            if (only is None or name.rpartition("/")[2] in only) and not self._has(name, entry):
                (scratch := self._local / "tmp").mkdir(parents=True, exist_ok=True)
                self._objects.download(name, path := scratch / uuid.uuid4().hex)
                self._keep(path, name, entry)
        if not stored and target.is_file():
            target.unlink(missing_ok=True)
        return target

    def remove(self, key: str) -> None:
        if self._objects.info(key):
            self._objects.delete(key)
        else:
            self._empty(key)
            self._objects.delete(f"{key}/{_UNFINISHED}")
        shutil.rmtree(self._copy_of(key), ignore_errors=True)

    def version(self, key: str) -> object:
        if key.endswith(_JOURNAL):
            return next(([name, entry.tag] for name, entry in reversed(self._objects.under(key).items())), None)
        return found.tag if (found := self._objects.info(key)) else None

    def size(self, key: str) -> int:
        return sum(entry.size for entry in self._objects.under(key).values())

    def written_before(self, folder: str, moment: float) -> Sequence[str]:
        return [key for key, entry in self._objects.under(folder).items() if entry.modified < moment]

    def unfinished(self, folder: str) -> Sequence[str]:
        return sorted(_hidden(self._objects.under(folder)))

    def make_private(self, key: str) -> None:
        """That is for the bucket's own policy."""

    def name(self, key: str) -> str:
        return f"{self._objects.name}/{key}"

    def _visible(self, folder: str) -> dict[str, Listed]:
        found = self._objects.under(folder)
        hidden = _hidden(found)
        shown = (key for key in found if key.rpartition("/")[0] not in hidden and not key.endswith(_UNFINISHED))
        return {key: found[key] for key in shown}

    def _is_new(self, key: str) -> bool:
        """Return whether it has come since a listing that is remembered."""
        self._objects.forget()
        return self._objects.info(key) is not None and key in self._visible(key.rpartition("/")[0])

    def _empty(self, folder: str) -> None:
        """It is left hidden."""
        self._objects.put(marker := f"{folder}/{_UNFINISHED}", b"")
        for key in sorted(set(self._objects.under(folder)) - {marker}, key=lambda key: not key.endswith(_LAST)):
            self._objects.delete(key)

    def _copy_of(self, key: str) -> Path:
        return self._local / "cache" / "copies" / key

    def _has(self, key: str, entry: Listed) -> bool:
        with suppress(OSError):
            status = self._copy_of(key).stat()
            return (status.st_size, int(status.st_mtime)) == (entry.size, int(entry.modified))
        return False

    def _keep(self, path: Path, key: str, entry: Listed) -> None:
        files.make_private(self._local)
        os.utime(path, (entry.modified, entry.modified))
        (target := self._copy_of(key)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)


def _hidden(found: dict[str, Listed]) -> set[str]:
    marked = (key.rpartition("/")[0] for key in found if key.endswith(_UNFINISHED))
    return {name for name in marked if f"{name}/{_LAST}" not in found}


def _piece(journal: str, start: int) -> str:
    return f"{journal}/{start:012}"
