"""A model's 8-bit graph. It is named by its digest, which is part of the model's version."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from gatecal.base.digests import Json, digest, file_digest
from gatecal.encoders.base import ModelSettings
from gatecal.encoders.local.hub import loading, read_setting
from gatecal.encoders.onnx.files import external_data, weights_of
from gatecal.errors import InputError, needs_full_install
from gatecal.store import files

TRAIT = "int8"
_RECIPE = 1  # Raise it whenever the rewrite, or the check of its result, changes.
_DIGITS = 32


class PrecisionError(InputError):
    """A model cannot run in 8 bits."""


def refusal(model: ModelSettings, cause: object) -> PrecisionError:
    return PrecisionError(f"'{model.name}' cannot run with precision = \"int8\": {cause}. Remove `precision`.")


def converter() -> list[object]:
    """Return what the graph's bytes depend on, besides the model."""
    return [_RECIPE, version("onnx")]


def file_name(graph: str) -> str:
    return f"int8-{graph}.onnx"


def make(model: ModelSettings, folder: Path, use: Json, check: Callable[[Path], None]) -> str:
    """Return the digest of the model's graph. It is written and checked once on a machine, for each `use` of it."""
    sources = [weights_of(model, folder), *folder.glob("*.json"), *(folder / name for name in external_data(folder))]
    note = _cache() / f"{digest(converter(), use, sorted(map(files.signature, sources)))}.json"
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(note.read_bytes())["graph"])
    graph = _write(model, folder)
    check(_cache() / file_name(graph))
    files.write(note, json.dumps({"graph": graph}).encode())
    return graph


def path_of(model: ModelSettings, folder: Path, graph: str) -> Path:
    """Return the file with this digest: a published one, or the cached one, which is written again if it is lost."""
    for path in (folder / file_name(graph), _cache() / file_name(graph)):
        if path.exists() and file_digest(path)[:_DIGITS] == graph:
            return path
    if (found := _write(model, folder)) != graph:
        raise InputError(
            f"The 8-bit graph of '{model.name}' comes out as {found} here, and the gate was calibrated on {graph}. "
            f"Run the gate again, or copy {file_name(graph)} into {_cache()}."
        )
    return path


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gatecal", "int8")


def _write(model: ModelSettings, folder: Path) -> str:
    """Two processes write the same bytes under the same name, and a file appears only when it is whole."""
    with needs_full_install("Making an 8-bit model"):
        from gatecal.encoders.onnx.rewrite import UnsuitableError, rewritten

    try:
        with loading(model, OSError, "DecodeError", StopIteration):
            content = rewritten(weights_of(model, folder), read_setting(folder / "config.json"))
    except UnsuitableError as error:
        raise refusal(model, error) from None
    graph = hashlib.sha256(content).hexdigest()[:_DIGITS]
    try:
        files.write(_cache() / file_name(graph), content)
    except OSError as error:
        raise refusal(model, f"its graph cannot be kept in {_cache()} ({error.strerror}; see XDG_CACHE_HOME)") from None
    return graph
