"""A model's files, in a folder or on the Hugging Face hub."""

import json
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gatecal.config import Model
from gatecal.errors import InputError

# Weights, settings and vocabularies only: code is never fetched.
PATTERNS = {
    "onnx": ["*.json", "model.onnx*", "onnx/model.onnx*"],
    "sentence-transformers": ["*.json", "*.safetensors", "*.txt", "*.model", "[0-9]_*/*.bin"],
}
_OLD_WEIGHTS = "pytorch_model*.bin"
_TIMEOUT = 5

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def model_files(folder: Path, backend: str) -> list[Path]:
    names = {path: path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()}
    patterns = [*PATTERNS[backend], _OLD_WEIGHTS]
    return [path for path, name in names.items() if name[0] != "." and any(fnmatch(name, p) for p in patterns)]


def read_setting(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def current_revision(model: Model) -> str:
    from huggingface_hub import HfApi

    try:
        return str(HfApi().model_info(model.name, revision=model.revision, timeout=_TIMEOUT).sha)
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise cannot_load(model, f"it is no folder, and the hub says: {error}") from None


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


def cannot_load(model: Model, cause: object) -> InputError:
    reason = str(cause).strip().splitlines() or [repr(cause)]
    return InputError(
        f"The model '{model.name}' cannot be loaded: {reason[0].rstrip('.')}. "
        "Check its name and backend: it must be a hub id that you can reach, or a folder."
    )
