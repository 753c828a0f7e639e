"""Immutable artifacts, each a folder keyed by the digest of its inputs, and a cache of cheap answers."""

import os
import shutil
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from gatecal.base.digests import Json, digest, file_digest, render, seal, unseal
from gatecal.base.forks import only_in_this_process
from gatecal.errors import DamagedError
from gatecal.store import files
from gatecal.store.bucket import BucketStorage
from gatecal.store.folder import FolderStorage
from gatecal.store.layout import FORMAT, FORMAT_KEY, artifact_key, check_format
from gatecal.store.memos import Memos
from gatecal.store.records import GateRecords
from gatecal.store.storage import Storage

MANIFEST = "manifest.json"

SEGMENTS = "segments"

_HASHED_EVERY_TIME = 2**20
_SECONDS_TRUSTED = 60
_SEEN_AT: dict[Path | str, float] = {}  # when each store in a bucket was last found to be there


@dataclass(frozen=True)
class Artifact:
    key: str
    name: str  # what a message calls it
    manifest: Json
    segments: tuple["Artifact", ...]  # what it shares with other versions of itself
    fetch: Callable[[Sequence[str] | None], Path]

    @cached_property
    def folder(self) -> Path:
        """Return where this machine can read its files. From a bucket, they are fetched now."""
        return self.fetch(None)

    def file(self, name: str) -> Path:
        """Return `folder / name`, and fetch no other file."""
        if name not in self._files:
            self._files[name] = self.fetch([name]) / name
        return self._files[name]

    @cached_property
    def _files(self) -> dict[str, Path]:
        return {}

    @property
    def meta(self) -> Json:
        return dict(self.manifest["meta"])


class Store:
    """All that must last lies in `storage`. The `local` folder is this machine's, for caches and unfinished work."""

    def __init__(self, place: Path | str, durable: bool = True) -> None:
        """`place` is a folder, or a URL."""
        self.place = place
        self.storage: Storage
        if isinstance(place, Path):
            self.local = place
            self.storage = FolderStorage(place, durable)
        else:
            self.local = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gatecal", digest(place))
            self.storage = BucketStorage(place, self.local)
        if not _was_seen(place):
            check_format(self.storage)
        # What is remembered about this machine's own files would mean nothing to another.
        self.local_memos = Memos(FolderStorage(self.local, durable=False), partial(_is_there, self.storage, place))
        self.memos = self.local_memos
        if self.storage.is_remote:
            self.memos = Memos(self.storage, partial(_is_there, self.storage, place))
        self._thread = threading.local()

    @classmethod
    def temporary(cls) -> "Store":
        """Return a store that is removed when nothing refers to it any more."""
        import tempfile

        folder = Path(tempfile.mkdtemp(prefix="gatecal-"))
        store = cls(folder, durable=False)
        weakref.finalize(store, only_in_this_process(lambda: shutil.rmtree(folder, ignore_errors=True)))
        return store

    @cached_property
    def _writable_folder(self) -> Path:
        """For a read-only store, a temporary folder holds what one command has to build."""
        if os.access(self.local, os.W_OK) or not self.local.exists():
            return self.local
        import tempfile

        weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp(prefix="gatecal-"), ignore_errors=True)
        return Path(folder)

    @cached_property
    def _writable(self) -> Storage:
        is_writable = self.storage.is_remote or self._writable_folder == self.local
        return self.storage if is_writable else FolderStorage(self._writable_folder)

    def cache(self, *names: str) -> Path:
        """Return a local folder for what only saves time."""
        return self._writable_folder.joinpath("cache", *names)

    def gate(self, name: str) -> GateRecords:
        return GateRecords(self.storage, name)

    def gate_names(self) -> list[str]:
        return sorted({key.split("/")[1] for key in self.storage.list("gates/*/*")})

    def create(self) -> None:
        if not self.exists:
            self.storage.replace(FORMAT_KEY, render({"format": FORMAT}))

    def upgrade(self) -> None:
        """Mark the store with today's format. Format 2 reads all of format 1 as it is, so only the marker changes."""
        if self._writable.read(FORMAT_KEY) != (marker := render({"format": FORMAT})):
            self._writable.replace(FORMAT_KEY, marker)

    def claim(self, name: str, once: bool = False) -> AbstractContextManager[object]:
        self.create()
        return self._writable.claim(name, once)

    def claimed(self, pattern: str) -> bool:
        return self._writable.claimed(pattern)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Mark the store as in use, so that `prune` leaves alone what is being built."""
        if getattr(self._thread, "is_working", False):
            yield
            return
        with ExitStack() as stack:
            with self.claim("prune"):
                stack.enter_context(self.claim(f"work-{uuid.uuid4().hex}", once=True))
            stack.enter_context(self.storage.at_rest())
            self._thread.is_working = True
            stack.callback(setattr, self._thread, "is_working", False)
            yield

    def keys(self, kind: str, start: str = "") -> list[str]:
        """Return the keys of the stored artifacts of one kind."""
        return [PurePosixPath(key).name for key in self.storage.list(f"artifacts/{kind}/{start}*")]

    def manifest(self, kind: str, key: str) -> Json | None:
        """Return what an artifact says of itself. Its files are not looked at."""
        return manifest_in(self.storage, kind, key)

    def find(self, kind: str, key: str) -> Artifact | None:
        """Return the artifact, if it is stored and whole."""
        for storage in dict.fromkeys([self.storage, self._writable]):
            manifest = manifest_in(storage, kind, key)
            if manifest and (storage.is_remote or self._is_whole(storage.fetch(artifact_key(kind, key)), manifest)):
                return self._artifact(storage, kind, key, manifest)
        return None

    def put(
        self,
        kind: str,
        key: str,
        make: Callable[[Path], Json],
        origin: Json | None = None,
        checksums: Json | None = None,
    ) -> Artifact:
        """Store an artifact under a key of the caller's. `checksums` are those of its files that are known already."""
        if artifact := self.find(kind, key):
            return artifact
        with self.claim(f"{kind}-{key}"), self.scratch() as scratch:
            if artifact := self.find(kind, key):  # another run made it while this one waited
                return artifact
            meta = make(scratch)
            sums = {
                path.name: (checksums or {}).get(path.name) or file_digest(path) for path in sorted(scratch.iterdir())
            }
            shared = {SEGMENTS: meta.pop(SEGMENTS)} if SEGMENTS in meta else {}
            manifest = {
                "inputs": {},
                **(origin or {}),
                "meta": meta,
                "files": sums,
                **shared,
                "created_at": files.now(),
            }
            (scratch / MANIFEST).write_bytes(render(seal(manifest)))
            self._writable.put_folder(artifact_key(kind, key), scratch)  # only a damaged one is ever in the way
        folder = self._writable.fetch(artifact_key(kind, key))
        for name, sha in sums.items():
            if (folder / name).stat().st_size > _HASHED_EVERY_TIME:
                self.local_memos.remember(["checksum", files.signature(folder / name)], {"sha256": sha})
        if artifact := self._artifact(self._writable, kind, key, seal(manifest)):
            return artifact
        raise DamagedError(f"A segment of {folder} was removed or damaged during the run. Run again.")

    def copy_artifacts_to(self, other: "Store") -> None:
        for key in sorted(set(self.storage.list("artifacts/*/*")) - set(other.storage.list("artifacts/*/*"))):
            with other.scratch() as scratch:
                shutil.copytree(self.storage.fetch(key), scratch, dirs_exist_ok=True)
                other.storage.put_folder(key, scratch)

    def _artifact(self, storage: Storage, kind: str, key: str, manifest: Json) -> Artifact | None:
        """Return the artifact, or None if it lacks a segment."""
        found = [self.find(SEGMENTS, segment) for segment in manifest.get(SEGMENTS, ())]
        stored = artifact_key(kind, key)
        fetch = partial(self._downloaded, stored, manifest) if storage.is_remote else partial(storage.fetch, stored)
        return Artifact(key, storage.name(stored), manifest, tuple(filter(None, found)), fetch) if all(found) else None

    def _downloaded(self, key: str, manifest: Json, only: Sequence[str] | None) -> Path:
        if not self._is_whole(folder := self.storage.fetch(key, only), manifest, only):
            shutil.rmtree(folder, ignore_errors=True)  # it may be only this machine's copy that is damaged
            if not self._is_whole(self.storage.fetch(key), manifest):
                raise DamagedError(
                    f"{self.storage.name(key)} does not match its checksums. Restore it from a backup; or delete its "
                    f"{MANIFEST}, and `gatecal run` builds it again."
                )
        return folder

    def _is_whole(self, folder: Path, manifest: Json, only: Sequence[str] | None = None) -> bool:
        with suppress(FileNotFoundError):
            return all(self.checksum(folder / name) == manifest["files"][name] for name in only or manifest["files"])
        return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self._writable_folder / "tmp" / uuid.uuid4().hex
        is_first = not self.local.exists()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if is_first and not self.exists:  # input that is refused leaves no store behind
                with suppress(OSError):
                    folder.parent.rmdir()
                    self.local.rmdir()

    def checksum(self, path: Path) -> str:
        """Return the file's SHA-256. A large file is read again only after it has changed."""
        if path.stat().st_size <= _HASHED_EVERY_TIME:
            return file_digest(path)
        question = ["checksum", files.signature(path)]
        return str(self.local_memos.memo(question, lambda: {"sha256": file_digest(path)})["sha256"])

    def memo(self, question: object, answer: Callable[[], Json]) -> Json:
        return self.memos.memo(question, answer)

    def recall(self, question: object, max_age: float | None = None) -> Json | None:
        return self.memos.recall(question, max_age)

    def remember(self, question: object, answer: Json) -> Json:
        return self.memos.remember(question, answer)

    @property
    def exists(self) -> bool:
        return _is_there(self.storage, self.place)


def _is_there(storage: Storage, place: Path | str) -> bool:
    if _was_seen(place):
        return True
    is_there = storage.version(FORMAT_KEY) is not None
    if is_there and storage.is_remote:
        _SEEN_AT[place] = time.time()
    return is_there


def _was_seen(place: Path | str) -> bool:
    return time.time() < _SEEN_AT.get(place, 0) + _SECONDS_TRUSTED


def manifest_in(storage: Storage, kind: str, key: str) -> Json | None:
    return unseal(storage.read(f"{artifact_key(kind, key)}/{MANIFEST}") or b"")
