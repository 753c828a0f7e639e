"""Telling services about a gate: its current record, all that `ask` needs for it, and whether it has gone stale."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.base.digests import Json, digest
from gatecal.base.environment import hidden, password_in
from gatecal.encoders.base import REACH
from gatecal.errors import Check, GatecalError, InputError
from gatecal.lifecycle.inspection import Inspection
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, STORE
from gatecal.sources.database import Database
from gatecal.stages.graph import stored
from gatecal.store import published
from gatecal.store.artifacts import MANIFEST, Store

if TYPE_CHECKING:
    from gatecal.search.vectors import Vectors
    from gatecal.stages.segments import Items

_ITEMS_IN_A_LINE = 65_536


def tell_services(workspace: Workspace, gate: str, inspection: Inspection | None, recheck: bool) -> list[Check]:
    """Note what the inspection found, and publish if the project does. Returns the check that this worked.

    A record that was promoted by hand is its owner's choice, and is not reported as stale. Without `recheck`, a place
    that has been told all this before is not contacted.
    """
    store, records, setting = workspace.store, workspace.store.gate(gate), workspace.project.options.publish
    if not records.log.exists():
        return []
    with store.lock(f"publish-{gate}"):
        record = records.find()
        is_about_it = inspection and inspection.record and inspection.record.id == record.id
        reasons = inspection.reasons if inspection and is_about_it and not inspection.held else {}
        if inspection and inspection.foreign_vectors and reasons:  # a service cannot vouch for these with its own model
            reasons = {"corpus": inspection.foreign_vectors, **reasons}
        before = records.note("stale") or {"record": record.id, "reasons": {}}
        if before["reasons"] != reasons or (reasons and before["record"] != record.id):
            records.keep_note("stale", {"record": record.id, "reasons": reasons})
        if (reach := reach_of(workspace, gate)) != (records.note("reach") or {}).get("models", {}):
            records.keep_note("reach", {"models": reach})
        if setting is None:
            return []
        try:
            told = digest(place := str(workspace.project.published_at(gate)), record.id, reasons, reach)
            if recheck or (records.note("published") or {}).get("told") != told:
                publish(store, record, place, reasons, model_descriptions(store, record, reach))
                records.keep_note("published", {"told": told})
        except (GatecalError, OSError) as error:
            message = f"Record {record.id} is not published. {hidden(error, setting)}"
            return [Check("published", False, message, blocking=True)]
    return [Check("published", True, f"Record {record.id} is published.", blocking=True)]


def publish(store: Store, record: Record, place: str, stale: dict[str, str], models: Json) -> None:
    with store.scratch() as scratch:
        files = {"record.json": store.gate(record.gate).path(record.id), **stored_files(store.root, record, scratch)}
        checksums = {name: store.checksum(path) for name, path in files.items()}
        release = {"record": record.id, "stale": stale, "parts": models, "files": checksums}
        published.publish(place, release, files)


def reach_of(workspace: Workspace, gate: str) -> Json:
    """Where today's remote models are, and a store that is searched. No password is passed on."""
    found = {
        role: model.settings.model_dump(include=REACH, exclude_none=True)
        for role, model in workspace.project.located_models(gate).items()
    }
    return {
        role: {key: value for key, value in keys.items() if not password_in(str(value))}
        for role, keys in found.items()
        if keys
    } | _store_reach(workspace, gate)


def _store_reach(workspace: Workspace, gate: str) -> Json:
    pool = workspace.project.pool_of(gate)
    if not (pool and workspace.project.settings(gate).index == STORE and isinstance(pool.data, Database)):
        return {}
    if any(password_in(address or "") for address in pool.data.addresses()):
        return {}
    table = {"data": pool.data.model_dump(mode="json", exclude_none=True), "columns": pool.columns}
    return {"store": {"table": table, "base": str(workspace.project.folder) if "path" in table["data"] else "."}}


def model_descriptions(store: Store, record: Record, reach: Json) -> Json:
    """Without the folders that the models lay in, which mean nothing on another machine."""
    roles = [role for role in ("model", "second_model") if role in record.inputs]
    return {
        role: {**stored(store, role, record.inputs[role]).meta, "folder": None, "reach": reach.get(role, {})}
        for role in roles
    } | ({"store": reach["store"]} if record.store_index and "store" in reach else {})


def stored_files(root: Path, record: Record, scratch: Path) -> dict[str, Path]:
    """The models' files and the pool that a record was calibrated on, by their names in a release."""
    from gatecal.scoring.pool_signals import SPACE_FILE
    from gatecal.search.vectors import Stacked
    from gatecal.stages.embeddings import pool_vectors
    from gatecal.stages.engine import Engine
    from gatecal.stages.inputs import GateInputs

    store, files = Store(root), dict[str, Path]()
    inputs = GateInputs.of_record(Engine(store, ExitStack()), record)
    for role in ("model", "second_model") if record.operating_point.second_cuts else ("model",):
        if inputs.has(role):
            model = inputs.given[role]()
            if model.folder and model.settings.digest(model, store) != model.revision:
                raise InputError(
                    f"The model in {model.folder} has changed since record {record.id}. Run the gate again."
                )
            files |= {f"{role}/{name}": path for name, path in model.settings.files(model).items()}
    if "index" in record.inputs and not record.store_index:
        vectors = pool_vectors(inputs)
        assert isinstance(vectors.matrix, Stacked)
        _write_items(scratch / "items.jsonl", inputs.engine.items(inputs.artifact("pool")), vectors)
        files |= {
            "items.jsonl": scratch / "items.jsonl",
            **{f"vectors/{i:06}.f32": path for i, path in enumerate(vectors.matrix.paths)},
        }
        index = inputs.artifact("index").folder
        files |= {f"index/{path.name}": path for path in index.iterdir() if path.name != MANIFEST}
    if record.statistic == LEARNED and "answer_space" in record.inputs:
        files |= {path.name: path for path in inputs.artifact("answer_space").folder.glob(SPACE_FILE)}
    return files


def _write_items(path: Path, items: "Items", vectors: "Vectors") -> None:
    """A line about the vectors, and then the items' columns, many rows to a line."""
    with path.open("w") as file:
        print(json.dumps({"dimensions": vectors.dimensions, "normalize": vectors.normalize}), file=file)
        for start in range(0, len(items), _ITEMS_IN_A_LINE):
            rows = range(start, min(start + _ITEMS_IN_A_LINE, len(items)))
            columns = {role: items[role].take(rows).tolist() for role in ("text", "id", "answer") if role in items}
            print(json.dumps({"slots": vectors.slots[rows].tolist(), **columns}), file=file)
