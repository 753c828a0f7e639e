"""The storage seam: all that the store asks of the place where it lies. A key is a name such as gates/g/notes.json."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path


class Storage(ABC):
    """Whatever has been written is whole, and is safe from a crash once the call has returned."""

    is_remote = False  # then each call costs a request, and `fetch` a download

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """Return the content, or None where there is none."""

    @abstractmethod
    def list(self, pattern: str) -> list[str]:
        """Return the keys of files and folders that match, sorted. A `*` stands for any part of one name."""

    @abstractmethod
    def write_once(self, key: str, content: bytes) -> bool:
        """Store the content unless the key has any. Returns False where it has other content."""

    @abstractmethod
    def append(self, key: str, content: bytes, after: int) -> None:
        """Put the content after the first so many bytes, in place of any that a crash has left there.

        The caller holds a claim that keeps other writers away.
        """

    @abstractmethod
    def claim(self, name: str, once: bool = False) -> AbstractContextManager[object]:
        """Wait until nobody else has the claim, and hold it. It ends when its holder dies.

        With `once`, the name is never claimed again, and nothing is kept of it.
        """

    @abstractmethod
    def claimed(self, pattern: str) -> bool:
        """Return whether anyone holds a claim whose name matches."""

    @abstractmethod
    def replace(self, key: str, content: bytes) -> None:
        """Overwrite working state, of which only the latest matters."""

    @abstractmethod
    def put_folder(self, key: str, folder: Path) -> None:
        """Move a local folder's files under the key, all at once, in place of what is there."""

    @abstractmethod
    def fetch(self, key: str, only: Sequence[str] | None = None) -> Path:
        """Return where this machine can read the key's file or folder, for a library that maps or opens files itself.

        `only` names those of a folder's files that are needed.
        """

    @abstractmethod
    def remove(self, key: str) -> None:
        """Remove a file, or a folder all at once."""

    @abstractmethod
    def version(self, key: str) -> object:
        """Return a cheap value that changes whenever the content does. It is None where there is none."""

    @abstractmethod
    def size(self, key: str) -> int:
        """Return the bytes of a file, or of all files in a folder."""

    @abstractmethod
    def written_before(self, folder: str, moment: float) -> Sequence[str]:
        """Return the keys of the files in a folder that are older than this timestamp."""

    def unfinished(self, folder: str) -> Sequence[str]:
        """Return the hidden folders within this one that a killed `put_folder` or `remove` has left."""
        return []

    def at_rest(self) -> AbstractContextManager[object]:
        """Within this, what has been read may be taken to stand until the next claim or write through this storage."""
        return nullcontext()

    def forget(self) -> None:  # noqa: B027
        """Read afresh from here on. Two keys that were read at different moments may disagree without any damage."""

    @abstractmethod
    def make_private(self, key: str) -> None:
        """Keep other users out of a folder that holds users' texts."""

    @abstractmethod
    def name(self, key: str) -> str:
        """Return what a message calls the key."""
