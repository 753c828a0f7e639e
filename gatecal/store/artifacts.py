"""Immutable artifacts, each a folder keyed by the digest of its inputs, and a cache of cheap answers."""

import os
import shutil
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.base.digests import Json, digest, file_digest, render, seal, unseal
from gatecal.errors import DamagedError
from gatecal.store import files
from gatecal.store.layout import FORMAT, check_format, check_name
from gatecal.store.records import GateRecords

if TYPE_CHECKING:
    from filelock import BaseFileLock

MANIFEST = "manifest.json"

SEGMENTS = "segments"

_HASHED_EVERY_TIME = 2**20


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Json
    segments: tuple["Artifact", ...] = ()  # what it shares with other versions of itself

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def meta(self) -> Json:
        return dict(self.manifest["meta"])


class Store:
    def __init__(self, root: Path) -> None:
        check_format(root)
        self.root = root
        self.durable = True  # a store that is thrown away need not wait for the disk

    @cached_property
    def writable(self) -> Path:
        """The root; or for a read-only store a temporary folder, which holds what one command has to build."""
        if os.access(self.root, os.W_OK) or not self.root.exists():
            return self.root
        import tempfile

        weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp(prefix="gatecal-"), ignore_errors=True)
        return Path(folder)

    def gate(self, name: str) -> GateRecords:
        return GateRecords(self.root, name)

    def gate_names(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("gates/*") if path.is_dir())

    def create(self) -> None:
        if not self.exists:
            files.write(self.root / "format.json", render({"format": FORMAT}))

    def upgrade(self) -> None:
        """Before the first segment is written. Format 2 reads all of format 1 as it is, so only the marker changes."""
        marker = self.writable / "format.json"
        if not marker.exists() or marker.read_bytes() != render({"format": FORMAT}):
            files.write(marker, render({"format": FORMAT}))

    def lock(self, name: str) -> "BaseFileLock":
        """A lock that the system releases when its holder dies."""
        from filelock import FileLock

        self.create()
        return FileLock(self.writable / "locks" / f"{name}.lock", thread_local=False)

    def is_held(self, name: str) -> bool:
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except TimeoutError:
            return True

    def folder(self, kind: str, key: str) -> Path:
        return self.root / "artifacts" / kind / check_name(key)

    def find(self, kind: str, key: str) -> Artifact | None:
        """The artifact, if it is stored and whole."""
        for folder in dict.fromkeys([self.folder(kind, key), self.writable / "artifacts" / kind / key]):
            with suppress(FileNotFoundError):
                manifest = unseal((folder / MANIFEST).read_bytes())
                if manifest and all(self.checksum(folder / name) == sha for name, sha in manifest["files"].items()):
                    return self._with_segments(folder, manifest)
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
        with self.lock(f"{kind}-{key}"), self.scratch() as scratch:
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
            folder = self.writable / "artifacts" / kind / key
            _move_into_place(scratch, folder, files.sync if self.durable else lambda _: None)
        for name, sha in sums.items():
            if (folder / name).stat().st_size > _HASHED_EVERY_TIME:
                self.remember(["checksum", files.signature(folder / name)], {"sha256": sha})
        if artifact := self._with_segments(folder, seal(manifest)):
            return artifact
        raise DamagedError(f"A segment of {folder} was removed or damaged during the run. Run again.")

    def _with_segments(self, folder: Path, manifest: Json) -> Artifact | None:
        found = [self.find(SEGMENTS, key) for key in manifest.get(SEGMENTS, ())]
        return Artifact(folder, manifest, tuple(filter(None, found))) if all(found) else None

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.writable / "tmp" / uuid.uuid4().hex
        is_first = not self.root.exists()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if is_first and not self.exists:  # input that is refused leaves no store behind
                with suppress(OSError):
                    folder.parent.rmdir()
                    self.root.rmdir()

    def checksum(self, path: Path) -> str:
        """The file's SHA-256. A large file is read again only after it has changed."""
        if path.stat().st_size <= _HASHED_EVERY_TIME:
            return file_digest(path)
        return str(self.memo(["checksum", files.signature(path)], lambda: {"sha256": file_digest(path)})["sha256"])

    def memo(self, question: object, answer: Callable[[], Json]) -> Json:
        known = self.recall(question)
        return self.remember(question, answer()) if known is None else known

    def recall(self, question: object, max_age: float = float("inf")) -> Json | None:
        path = self._memo_path(question)
        try:
            memo = unseal(path.read_bytes()) if time.time() - path.stat().st_mtime < max_age else None
        except OSError:
            return None
        return memo["answer"] if memo else None

    def remember(self, question: object, answer: Json) -> Json:
        # Only a speed-up: a store that is read-only, full or not there yet does without.
        with suppress(OSError):
            if self.exists:
                files.write(self._memo_path(question), render(seal({"answer": answer})), durable=False)
        return answer

    @property
    def exists(self) -> bool:
        return (self.root / "format.json").exists()

    def _memo_path(self, question: object) -> Path:
        return self.root / "cache" / "memos" / f"{digest(question)}.json"


def _move_into_place(scratch: Path, folder: Path, sync: Callable[[Path], None]) -> None:
    for path in (*scratch.iterdir(), scratch):
        sync(path)
    shutil.rmtree(folder, ignore_errors=True)  # only a damaged artifact is ever in the way
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch.rename(folder)
    sync(folder.parent)
