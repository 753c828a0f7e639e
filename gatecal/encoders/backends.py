"""Every backend that a project file can name."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter

from gatecal.base.digests import Json
from gatecal.base.sections import one_of
from gatecal.encoders import base
from gatecal.encoders.endpoint.settings import EndpointSettings
from gatecal.encoders.function.settings import FunctionSettings
from gatecal.encoders.judge.settings import JudgeSettings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.encoders.transformer.settings import TransformerSettings
from gatecal.record.addresses import REMOTE_BACKENDS

BACKENDS: list[type[base.ModelSettings]] = [
    OnnxSettings,
    TransformerSettings,
    EndpointSettings,
    FunctionSettings,
    base.ModelSettings,
]
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

AnyModel = Annotated[base.ModelSettings, one_of(BACKENDS, "backend", default="onnx")]


def model_settings(values: Json) -> base.ModelSettings:
    return _validator().validate_python(values)


@cache
def _validator() -> TypeAdapter[base.ModelSettings]:
    return TypeAdapter(AnyModel)


def stored_model(meta: Json) -> base.EmbeddingModel:
    """Return the model that the store describes so."""
    folder = Path(meta["folder"]) if meta["folder"] else None
    backend = meta["model"].get("backend")
    stated = meta["model"] | (meta.get("reach", {}) if backend in REMOTE_BACKENDS else {})
    settings = JudgeSettings(**stated) if backend == "judge" else model_settings(stated)
    return base.EmbeddingModel(
        settings, meta["revision"], folder, meta["output"], meta["probes"], traits=meta.get("traits", {})
    )
