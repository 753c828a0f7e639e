"""Cache files of named arrays. A damaged one is removed and reads as absent, so that it is rebuilt."""

import hashlib
import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.store import files


def save(folder: Path, **arrays: Any) -> Path:
    """Write the arrays to a file that is named after its content."""
    content = io.BytesIO()
    np.savez(content, **arrays)
    path = folder / f"{hashlib.sha256(content.getbuffer()).hexdigest()}.npz"
    files.write(path, content.getvalue())
    return path


def load(path: Path, *names: str) -> list[Any] | None:
    try:
        # Reading a member whole checks its CRC, which np.load on the archive does not promise.
        with zipfile.ZipFile(path) as archive:
            return [np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in names]
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        path.unlink(missing_ok=True)
        return None
