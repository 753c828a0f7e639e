"""Removing what no kept record needs. Records themselves are never removed."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from gatecal.base.digests import Json, unseal
from gatecal.errors import FindingError
from gatecal.lineage.trace import depends_on
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.stages.graph import FOLDERS
from gatecal.store.artifacts import MANIFEST, SEGMENTS
from gatecal.store.records import GateRecords

_MEMO_SECONDS = 30 * 24 * 3600


def prune(workspace: Workspace, keep: int | None, dry_run: bool) -> list[Json]:
    """What was, or would be, removed. `keep` limits the kept records of each gate to its last promotions."""
    store = workspace.store
    if not store.exists:
        return []
    with store.lock("prune"):
        if any(store.is_held(path.stem) for path in store.root.glob("locks/work-*.lock")):
            raise FindingError(
                "A run is using the store, and its half-built artifacts would look unneeded. Try again later."
            )
        kept: list[Record] = []
        for records in map(store.gate, store.gate_names()):
            staying = _kept_ids(records, keep)
            kept += map(records.load, staying)
            released = set(records.ids()) - staying
            if released != records.released() and not dry_run:
                records.keep_note("released", {"records": sorted(released)})
        removed = [{"path": str(path), "bytes": _size(path)} for path in sorted(_unneeded(workspace, kept))]
        for path in (Path(str(entry["path"])) for entry in removed if not dry_run):
            if path.is_dir():  # out of sight first, so that an interrupted removal leaves no half of an artifact
                with store.scratch() as scratch:
                    shutil.move(path, scratch)
            else:
                path.unlink(missing_ok=True)
    return removed


def _kept_ids(records: GateRecords, keep: int | None) -> set[str]:
    promoted = [entry["record"] for entry in records.history()]
    staying = set(promoted[-keep:]) if keep else set(records.ids()) - records.released()
    if current := records.current():  # the label-age check compares with the labels' first use
        staying |= {current.id, records.first_use(current).id}
    return staying | set(filter(None, [(records.note("last_run") or {}).get("record")]))


def _unneeded(workspace: Workspace, kept: list[Record]) -> Iterator[Path]:
    root, project = workspace.store.root, workspace.project
    needed = {(FOLDERS[name], key) for record in kept for name, key in depends_on(record).items()}
    # A configured model keeps its vectors even before it has a record: they may have been paid for.
    configured = [model.locate(project.folder).declared for model in project.models.values()]
    configured += [model.declared for gate in project.gates for model in project.located_models(gate).values()]
    for path in root.glob(f"artifacts/models/*/{MANIFEST}"):
        if (
            (manifest := unseal(path.read_bytes()))
            and manifest["meta"]["model"] in configured
            and not _is_superseded(manifest, kept)
        ):
            needed.add(("models", path.parent.name))
    for kind, key in list(needed):
        path = workspace.store.folder(kind, key) / MANIFEST
        manifest = (unseal(path.read_bytes()) if path.exists() else None) or {}
        needed |= {(SEGMENTS, segment) for segment in manifest.get(SEGMENTS, ())}
    yield from (path for path in root.glob("artifacts/*/*") if (path.parent.name, path.name) not in needed)
    yield from (path for path in root.glob("cache/vectors/*") if ("models", path.name) not in needed)
    yield from (path for path in root.glob("cache/memos/*.json") if time.time() - path.stat().st_mtime > _MEMO_SECONDS)
    yield from (
        path for path in root.glob("locks/*.lock") if path.name.split("-")[0] in ("work", SEGMENTS, *FOLDERS.values())
    )
    yield from root.glob("cache/neighbours/*")
    yield from root.glob("cache/parts/*")
    yield from root.glob("tmp/*")


def _is_superseded(model: Json, kept: list[Record]) -> bool:
    """Whether a record has since been made on a later revision of the same model."""
    name = model["meta"]["model"]["name"]
    later = (record for record in kept if record.created_at > model["created_at"])
    return any(str(record.space_version).rpartition("@")[0] == name for record in later)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
