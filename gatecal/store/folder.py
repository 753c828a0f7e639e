"""Storage in a folder, which several machines may share if their file system has locks."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.store import files
from gatecal.store.storage import Storage

if TYPE_CHECKING:
    from filelock import BaseFileLock


class FolderStorage(Storage):
    def __init__(self, root: Path, durable: bool = True) -> None:
        """A store that is thrown away need not be `durable`, and does not wait for the disk."""
        self._root = root
        self._durable = durable

    def read(self, key: str) -> bytes | None:
        try:
            return self.fetch(key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def list(self, pattern: str) -> list[str]:
        found = glob.glob(pattern, root_dir=self._root, include_hidden=True)  # noqa: PTH207 - half the time of Path's
        return sorted(name.replace(os.sep, "/") for name in found)

    def write_once(self, key: str, content: bytes) -> bool:
        # Not every file system has hard links, which would do this without a claim.
        with self.claim("write-once"):
            if self.version(key) is not None:
                return False
            self.replace(key, content)
        return True

    def append(self, key: str, content: bytes, after: int) -> None:
        path = self.fetch(key)
        if not after:
            return self.replace(key, content)
        os.truncate(path, after)
        try:
            with path.open("ab") as stream:
                stream.write(content)
        except OSError:  # a full disk
            os.truncate(path, after)
            raise
        return self._sync(path)

    @contextmanager
    def claim(self, name: str, once: bool = False) -> Iterator[None]:
        lock = self._lock(name)
        try:
            with lock:
                yield
        finally:
            if once:
                Path(lock.lock_file).unlink(missing_ok=True)

    def claimed(self, pattern: str) -> bool:
        for path in self._root.glob(f"locks/{pattern}.lock"):
            try:
                self._lock(path.stem).acquire(blocking=False).lock.release()
            except TimeoutError:
                return True
        return False

    def replace(self, key: str, content: bytes) -> None:
        files.write(self.fetch(key), content, self._durable)

    def put_folder(self, key: str, folder: Path) -> None:
        target = self.fetch(key)
        for path in (*folder.iterdir(), folder):
            self._sync(path)
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(target)
        self._sync(target.parent)

    def fetch(self, key: str, only: Sequence[str] | None = None) -> Path:
        return self._root / key

    def remove(self, key: str) -> None:
        path = self.fetch(key)
        if not path.is_dir():
            return path.unlink(missing_ok=True)
        aside = self._root / "tmp" / uuid.uuid4().hex
        aside.mkdir(parents=True)
        path.rename(aside / path.name)  # out of sight first, so that an interrupted removal leaves no half of it
        return shutil.rmtree(aside, ignore_errors=True)

    def version(self, key: str) -> object:
        with suppress(OSError):
            status = os.stat(f"{self._root}/{key}")  # noqa: PTH116 - a service asks this for every decision
            return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return None

    def size(self, key: str) -> int:
        path = self.fetch(key)
        return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())

    def written_before(self, folder: str, moment: float) -> Sequence[str]:
        return [key for key in self.list(f"{folder}/*") if self.fetch(key).stat().st_mtime < moment]

    def make_private(self, key: str) -> None:
        files.make_private(self.fetch(key))

    def name(self, key: str) -> str:
        return str(self.fetch(key))

    def _lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self._root / "locks" / f"{name}.lock", thread_local=False)

    def _sync(self, path: Path) -> None:
        if self._durable:
            files.sync(path)
