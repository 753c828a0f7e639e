"""Where an ONNX export keeps its weights."""

import mmap
from pathlib import Path

from gatecal.encoders.base import ModelSettings
from gatecal.errors import InputError

_LOCATION = b"\n\x08location\x12"


def weights_in(folder: Path) -> Path | None:
    return next((path for path in (folder / "onnx" / "model.onnx", folder / "model.onnx") if path.exists()), None)


def weights_of(model: ModelSettings, folder: Path, is_cross_encoder: bool = False) -> Path:
    weights = weights_in(folder)
    if weights and (folder / "tokenizer.json").exists():
        return weights
    other = "remove `precision`, to run it on PyTorch" if is_cross_encoder else 'set backend = "sentence-transformers"'
    raise InputError(
        f"The model '{model.name}' has no model.onnx with a tokenizer.json. Name an ONNX export of it, or {other}."
    )


def external_data(folder: Path) -> list[str]:
    """Return the files that an ONNX graph keeps its weights in. Each is a protobuf entry with the key "location"."""
    if not (path := weights_in(folder)) or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        names = set[str]()
        end = 0
        while (start := graph.find(_LOCATION, end)) >= 0:
            end = start + len(_LOCATION) + 1
            names.add(graph[end : end + graph[end - 1]].decode(errors="replace"))
    inside = (name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts)
    return sorted((path.parent / name).relative_to(folder).as_posix() for name in inside)
