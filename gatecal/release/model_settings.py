"""Which settings of a model have changed. A model's version shows them only as a hash."""

from gatecal.base.digests import Json
from gatecal.encoders.backends import stored_model
from gatecal.encoders.base import REACH, EmbeddingModel
from gatecal.record.schema import Record
from gatecal.record.staleness import what_changed
from gatecal.store.artifacts import Store

MODEL_ROLES = {"model": "model", "second_model": "second stage"}


def model_of(store: Store, record: Record, role: str) -> EmbeddingModel | None:
    manifest = store.manifest("models", record.inputs[role]) if role in record.inputs else None
    return stored_model(manifest["meta"]) if manifest else None


def changed_settings(before: EmbeddingModel, after: EmbeddingModel, role: str) -> str | None:
    """Return a clause that names them, or None where the two versions show the change in full."""
    old = _shaping(before)
    new = _shaping(after)
    is_another = (old["backend"], old["name"]) != (new["backend"], new["name"])
    if is_another or old | {"revision": after.revision} == new:
        return None
    if after.probes:  # Its revision is a hash of its answers.
        del old["revision"], new["revision"]
    return f"the {MODEL_ROLES[role]}'s {what_changed(old, new)}"


def _shaping(model: EmbeddingModel) -> Json:
    """Return all that shapes a model's output, with the defaults that its key leaves out."""
    settings = model.settings.model_dump(mode="json", exclude={"device", *REACH})
    return settings | {"name": model.name, "revision": model.revision, "output": model.output, "files": model.traits}
