"""The models and the pool with which a project serves a record."""

from contextlib import suppress
from dataclasses import replace

from gatecal.encoders.backends import stored_model
from gatecal.encoders.base import EmbeddingModel
from gatecal.errors import GatecalError
from gatecal.project.workspace import Workspace
from gatecal.record.addresses import with_address
from gatecal.record.schema import Record
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs


def own_models(workspace: Workspace, gate: str, record: Record) -> dict[str, EmbeddingModel | None]:
    """Return the models that the record was made with, by their roles. One that can no longer run here is None."""
    return {
        role: _own_model(workspace, gate, record, role) for role in ("model", "second_model") if role in record.inputs
    }


def on_its_own_pool(workspace: Workspace, gate: str, record: Record) -> GateInputs | None:
    """Return the record's rows, pool and models, whatever has changed since. It is None if a model is gone."""
    models = own_models(workspace, gate, record)
    if None in models.values():
        return None
    return GateInputs.of_record(workspace.engine, record).using(None, **models).as_served(record)


def on_todays_pool(workspace: Workspace, gate: str, record: Record) -> GateInputs:
    """Return the record's rows and settings, with today's models and pool."""
    inputs = workspace.as_calibrated(gate, record).as_served(record)
    pool = workspace.tables.pool_of(gate)
    return inputs.using(pool=pool.snapshot().rows, pool_is_past=None) if pool and "index" in record.inputs else inputs


def _own_model(workspace: Workspace, gate: str, record: Record, role: str) -> EmbeddingModel | None:
    key = record.inputs[role]
    if (today := workspace.models.of_gate(gate, role)) and today.key == key:
        return today
    reach = workspace.store.gate(gate).facts().upkeep.reach
    with suppress(GatecalError):
        old = stored_model(with_address(stored(workspace.store, role, key).meta, role, reach))
        if old.settings.has_files:
            is_there = not old.folder or (
                old.folder.is_dir() and old.settings.digest(old, workspace.store) == old.revision
            )
            return old if is_there else None
        if old.settings.embeds_texts and not (today and today.declared == old.declared):
            located = replace(old.settings.locate(workspace.project.folder), output=old.output)
            return again if (again := workspace.models.identified(located)).key == key else None
    return None
