"""Writes that a crash cannot tear, and telling when a file has changed."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

_IS_WINDOWS = os.name == "nt"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sync(path: Path) -> None:
    """Windows cannot open a folder, and syncs only a file that is open for writing."""
    if _IS_WINDOWS and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)
        if durable:
            sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, content: bytes, durable: bool = True) -> None:
    with replacing(path, durable) as temporary:
        temporary.write_bytes(content)


def signature(path: Path) -> list[object]:
    """Return a value that changes whenever the file does, also when its modification time is set back."""
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def private_mode(folder: Path) -> int:
    """Return the mode for a file of users' texts in this folder. A set-group-ID folder is one that a group shares."""
    return 0o660 if folder.stat().st_mode & stat.S_ISGID else 0o600


def make_private(folder: Path) -> None:
    """Create a folder for users' texts, or close one that is open to everyone."""
    folder.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    others = stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG
    if mode & others:
        with suppress(PermissionError):  # it is someone else's
            folder.chmod(mode & ~others)
