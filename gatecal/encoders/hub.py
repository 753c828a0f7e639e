"""A model's files, in a folder or on the Hugging Face hub."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gatecal.errors import InputError
from gatecal.project.settings import Model

# Weights, settings and vocabularies only: code is never fetched.
PATTERNS = {
    "onnx": ["*.json", "model.onnx*", "onnx/model.onnx*"],
    "sentence-transformers": ["*.json", "*.safetensors", "*.txt", "*.model", "[0-9]_*/*.bin"],
}
_OLD_WEIGHTS = "pytorch_model*.bin"
_TIMEOUT = 5
# The client raises its HTTP library's errors as well as its own, and has changed that library twice.
_HUB_ERRORS = (OSError, "HTTPError", "HFValidationError")

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def model_files(folder: Path, backend: str) -> list[Path]:
    names = {path: path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()}
    patterns = [*PATTERNS[backend], _OLD_WEIGHTS]
    return [path for path, name in names.items() if name[0] != "." and any(fnmatch(name, p) for p in patterns)]


def read_setting(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore the model's file.") from None


def current_revision(model: Model) -> str:
    from huggingface_hub import HfApi

    with loading(model, *_HUB_ERRORS, "JSONDecodeError", context="it is no folder, and the hub says: "):
        return str(HfApi().model_info(model.name, revision=model.revision, timeout=_TIMEOUT).sha)


def cached_revision(model: Model) -> str | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(
                model.name, revision=model.revision, allow_patterns=PATTERNS[model.backend], local_files_only=True
            )
        ).name
    except (OSError, ValueError):
        return None


def download(model: Model, revision: str, offline: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(at: str | None, patterns: list[str]) -> Path:
        with loading(model, *_HUB_ERRORS):
            return Path(snapshot_download(model.name, revision=at, allow_patterns=patterns, local_files_only=offline))

    if cached_revision(model) == revision:
        disable_progress_bars()
    # Asking by branch lets the hub's cache answer for that branch later, when the hub is out of reach.
    folder = fetch(model.revision, PATTERNS[model.backend])
    if folder.name != revision:
        folder = fetch(revision, PATTERNS[model.backend])
    if model.backend != "onnx" and not any(folder.glob("*.safetensors")):
        fetch(revision, [_OLD_WEIGHTS])
    return folder


@contextmanager
def loading(model: Model, *expected: type[Exception] | str, context: str = "") -> Iterator[None]:
    """Report the errors that mean a wrong or broken model. Any other is a library's fault, and passes as it is.

    A class that cannot be imported from every release of its library is given by name.
    """
    try:
        yield
    except Exception as error:
        classes = {type(error), *type(error).__mro__[:-3]}  # its bases, short of Exception itself
        if not any(kind in expected or kind.__name__ in expected for kind in classes):
            raise
        raise cannot_load(model, f"{context}{error}") from error


def cannot_load(model: Model, cause: object) -> InputError:
    reason = str(cause).strip().splitlines() or [repr(cause)]
    return InputError(
        f"The model '{model.name}' cannot be loaded: {reason[0].rstrip('.')}. "
        "Check its name and backend: it must be a hub id that you can reach, or a folder."
    )
