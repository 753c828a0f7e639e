"""A release: a record with all that `ask` needs for it."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.base.digests import Json
from gatecal.base.environment import secrets_in
from gatecal.encoders.base import REACH
from gatecal.encoders.endpoint.address import AtEndpoint
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.kinds.steps import own_steps
from gatecal.project.workspace import Workspace
from gatecal.record import addresses
from gatecal.record.learning import CURSOR_FILE, ITEMS_FILE, MEMORY_FILE
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, STORE
from gatecal.sources.stores.database import Database
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.store import published
from gatecal.store.artifacts import MANIFEST, Store
from gatecal.wording.promise import promise

if TYPE_CHECKING:
    from gatecal.search.vectors import Vectors
    from gatecal.stages.segments import Items

_ITEMS_IN_A_LINE = 65_536


def publish(store: Store, record: Record, place: str, facts: Json, models: Json) -> None:
    with store.scratch() as scratch:
        files = {"record.json": store.storage.fetch(store.gate(record.gate).key(record.id))}
        files |= stored_files(store, record, scratch, facts["pool"])
        checksums = {name: store.checksum(path) for name, path in files.items()}
        release = {**facts, "parts": models, "files": checksums}
        published.publish(place, release | {"promise": promise(record)}, files)


def reach_of(workspace: Workspace, gate: str, earlier: Json) -> Json:
    """Return where today's remote models are, and a searched store. No address that may hold a key is passed on."""
    found = {}
    known = dict(earlier.get(addresses.BY_NAME, {}))
    models = workspace.project.located_models(gate)
    if KINDS[workspace.project.gates[gate].kind].merges_rows:
        with suppress(InputError):  # A table that needs no model may name none.
            models["model"] = workspace.project.table_model(gate)
    for role, model in models.items():
        if keys := model.settings.model_dump(include=REACH, exclude_none=True):
            found[role] = keys
        if secrets_in(keys.get("base_url", "")):
            keys["base_url"] = addresses.UNKNOWN_URL
        if isinstance(model.settings, AtEndpoint):
            known[addresses.name_of(model.declared)] = keys
    return found | {addresses.BY_NAME: known} | _store_reach(workspace, gate)


def _store_reach(workspace: Workspace, gate: str) -> Json:
    pool = workspace.project.pool_of(gate)
    if not (pool and workspace.project.settings(gate).index == STORE and isinstance(pool.data, Database)):
        return {}
    if any(secrets_in(address or "") for address in pool.data.addresses()):
        return {}
    table = {"data": pool.data.model_dump(mode="json", exclude_none=True), "columns": pool.columns}
    return {"store": {"table": table, "base": str(workspace.project.folder) if "path" in table["data"] else "."}}


def model_descriptions(store: Store, record: Record, reach: Json) -> Json:
    """Describe the models without the folders that they lay in, which mean nothing on another machine."""
    roles = [role for role in ("model", "second_model") if role in record.inputs]
    return {
        role: addresses.with_address(stored(store, role, record.inputs[role]).meta, role, reach) | {"folder": None}
        for role in roles
    } | record.addresses_in(reach)


def stored_files(store: Store, record: Record, scratch: Path, pool: str | None = None) -> dict[str, Path]:
    """Return a record's models and its pool, or another version of that, by their names in a release."""
    from gatecal.scoring.pool_signals import SPACE_FILE
    from gatecal.search.vectors import Stacked
    from gatecal.stages.embeddings import pool_vectors
    from gatecal.stages.engine import Engine

    own = own_steps(KINDS[record.kind]).served_files
    files = own(store, record, scratch) if own else {}
    inputs = GateInputs.of_record(Engine(store, ExitStack()), record)
    for role in ("model", "second_model") if record.asks_a_second_stage else ("model",):
        if inputs.has(role):
            model = inputs.given[role]()
            if model.folder and model.settings.digest(model, store) != model.revision:
                raise InputError(
                    f"The model in {model.folder} has changed since record {record.id}. Run the gate again."
                )
            files |= {f"{role}/{name}": path for name, path in model.settings.files(model).items()}
    if record.learning:
        files |= {
            name: stored(store, "memory", record.inputs["memory"]).file(name) for name in (MEMORY_FILE, ITEMS_FILE)
        }
        files[CURSOR_FILE] = inputs.artifact("feedback").file(CURSOR_FILE)
    if "index" in record.inputs and not record.store_index:
        served = inputs.using(pool=stored(store, "pool", pool)) if pool else inputs
        vectors = pool_vectors(served)
        assert isinstance(vectors.matrix, Stacked)
        _write_items(scratch / "items.jsonl", served.engine.items(served.artifact("pool")), vectors)
        files |= {
            "items.jsonl": scratch / "items.jsonl",
            **{f"vectors/{i:06}.f32": path for i, path in enumerate(vectors.matrix.paths)},
        }
        index = served.artifact("index").folder
        files |= {f"index/{path.name}": path for path in index.iterdir() if path.name != MANIFEST}
    if record.statistic == LEARNED and "answer_space" in record.inputs:
        files |= {path.name: path for path in inputs.artifact("answer_space").folder.glob(SPACE_FILE)}
    return files


def _write_items(path: Path, items: "Items", vectors: "Vectors") -> None:
    """Write a line about the vectors, and then the items' columns, many rows to a line."""
    with path.open("w") as file:
        print(json.dumps({"dimensions": vectors.dimensions, "normalize": vectors.normalize}), file=file)
        for start in range(0, len(items), _ITEMS_IN_A_LINE):
            rows = range(start, min(start + _ITEMS_IN_A_LINE, len(items)))
            columns = {role: items[role].take(rows).tolist() for role in ("text", "id", "answer") if role in items}
            print(json.dumps({"slots": vectors.slots[rows].tolist(), **columns}), file=file)
