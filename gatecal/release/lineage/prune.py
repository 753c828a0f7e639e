"""Removing what no kept record needs. Records themselves are never removed."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import PurePosixPath

from gatecal.base.digests import Json, digest
from gatecal.encoders.cache import SHARED
from gatecal.errors import FindingError, GatecalError
from gatecal.kinds.registry import KINDS
from gatecal.project.workspace import Workspace
from gatecal.record.facts import NO_REGRESSION
from gatecal.record.schema import Record
from gatecal.release.lineage.trace import depends_on
from gatecal.stages.graph import FOLDERS
from gatecal.store.artifacts import SEGMENTS, Store
from gatecal.store.folder import FolderStorage
from gatecal.store.records import CANDIDATES, FIRST_POOLS, GateRecords
from gatecal.store.storage import Storage

_MEMORIES_KEPT = 3
_OF_A_MEMORY = ("feedback", "features", "memories")
_SPARE_VERSIONS = 6  # of each kind of artifact, for each gate: the next run builds on them


def prune(workspace: Workspace, keep: int | None, dry_run: bool) -> list[Json]:
    """Return what was, or would be, removed. `keep` limits the kept records of each gate to its last promotions."""
    store = workspace.store
    if not store.exists:
        return []
    with store.claim("prune"):
        if store.claimed("work-*"):
            raise FindingError(
                "A run is using the store, and its half-built artifacts would look unneeded. Try again later."
            )
        kept: list[Record] = []
        for records in map(store.gate, store.gate_names()):
            staying = _kept_ids(records, keep)
            kept += map(records.load, staying)
            prunable = set(records.ids()) - staying
            if prunable != records.prunable() and not dry_run:
                records.keep_note("released", {"records": sorted(prunable)})
        unneeded = sorted(_unneeded(store, _needed(workspace, kept)), key=lambda found: found[1].split("/"))
        removed: list[Json] = [{"path": storage.name(key), "bytes": storage.size(key)} for storage, key in unneeded]
        for storage, key in () if dry_run else unneeded:
            storage.remove(key)
    return removed


def tidy(workspace: Workspace, at_most_every: float = 0) -> None:
    """Keep old versions from piling up. Unlike `prune`, it leaves the caches and the newest artifacts."""
    store = workspace.store
    if not store.exists or time.time() < (store.recall(["tidied"]) or {"at": 0})["at"] + at_most_every:
        return
    with suppress(GatecalError, OSError), store.claim("prune"):  # `verify` and `prune` say what is damaged
        if store.claimed("work-*"):
            return
        kept = [record for gate in store.gate_names() for record in _after_expiry(workspace, store.gate(gate))]
        needed = _needed(workspace, kept, _newest(store, _SPARE_VERSIONS * len(workspace.project.gates)))
        for key in store.storage.list("artifacts/*/*"):
            if tuple(key.split("/")[1:]) not in needed and not key.startswith("artifacts/models/"):
                store.storage.remove(key)
        for storage, key in _leftovers(store):
            storage.remove(key)
        store.remember(["tidied"], {"at": time.time()})


def _after_expiry(workspace: Workspace, records: GateRecords) -> list[Record]:
    """Mark as prunable the old records that only a later pool has replaced, and return the others."""
    prunable = records.prunable()
    stored = sorted((records.load(name) for name in set(records.ids()) - prunable), key=attrgetter("created_at"))
    if (note := records.note("before_tidying")) is None:  # whoever made these has not agreed to lose anything
        records.keep_note("before_tidying", note := {"records": [record.id for record in stored]})
    staying = _kept_ids(records, workspace.project.options.keep_records) | set(note["records"])
    firsts = {_but_for_the_pool(record): record.id for record in reversed(stored)}
    staying |= set(firsts.values())
    staying = _without_old_memories(records, stored, staying)
    if newly := {record.id for record in stored} - staying:
        records.keep_note("released", {"records": sorted(prunable | newly)})
    return [record for record in stored if record.id in staying]


def _without_old_memories(records: GateRecords, stored: list[Record], staying: set[str]) -> set[str]:
    """A record that learns has a whole memory. Only the last few keep it, and none that has a forgotten scope."""
    fitted = {record.id: record.learning.forgettings for record in stored if record.learning}
    latest = max(fitted.values(), default=0)
    usable = {name for name in _kept_ids(records, _MEMORIES_KEPT) if fitted.get(name) == latest}
    return (staying - set(fitted)) | usable | _kept_ids(records, 1)


def _but_for_the_pool(record: Record) -> str:
    inputs = [record.inputs.get(name) for name in KINDS[record.kind].lasting_inputs]
    return digest(inputs, record.settings.to_json() | {"snapshot": None, "traffic_prevalence": None})


def _newest(store: Store, count: int) -> set[tuple[str, str]]:
    def made_at(artifact: tuple[str, str]) -> str:
        return str((store.manifest(*artifact) or {}).get("created_at"))

    by_kind = ([(kind, key) for key in store.keys(kind)] for kind in set(FOLDERS.values()) - set(_OF_A_MEMORY))
    return {artifact for artifacts in by_kind for artifact in sorted(artifacts, key=made_at)[-count:]}


def _kept_ids(records: GateRecords, keep: int | None) -> set[str]:
    promoted = [entry["record"] for entry in records.history()]
    staying = set(promoted[-keep:]) if keep else set(records.ids()) - records.prunable()
    if current := records.current():  # the label-age check compares with the labels' first use
        staying |= {current.id, current.id if current.learning else records.first_use(current).id}
    facts = records.facts()
    failure = facts.upkeep.failed_audit_file
    # The evidence against a record, and a regression from it, are weighed on its rows.
    baseline = (facts.upkeep.last_promotion or {}).get("baseline") if NO_REGRESSION in facts.findings else None
    others = [facts.last_run.record if facts.last_run else None, failure.record if failure else None, baseline]
    return staying | (set(filter(None, others)) - records.prunable())


def _needed(workspace: Workspace, kept: list[Record], also: Iterable[tuple[str, str]] = ()) -> set[tuple[str, str]]:
    """Return the kind and the key of each artifact that stays."""
    store = workspace.store
    project = workspace.project
    needed = {(FOLDERS[name], key) for record in kept for name, key in depends_on(record).items()}
    first_pools = (store.gate(gate).note(FIRST_POOLS) or {} for gate in store.gate_names())
    needed |= {*also, *(("snapshots", key) for note in first_pools for key in note.get("pools", ()))}
    candidates = (store.gate(gate).note(CANDIDATES) for gate in store.gate_names())
    needed |= {("candidates", note["key"]) for note in candidates if note}
    failures = (store.gate(gate).facts().upkeep.failed_audit_file for gate in store.gate_names())
    needed |= {("snapshots", failure.rows) for failure in failures if failure and failure.rows}
    # A configured model keeps its vectors even before it has a record: they may have been paid for.
    configured = [model.locate(project.folder).declared for model in project.models.values()]
    configured += [model.declared for gate in project.gates for model in project.located_models(gate).values()]
    for key in store.keys("models"):
        manifest = store.manifest("models", key)
        if manifest and manifest["meta"]["model"] in configured and not _is_superseded(manifest, kept):
            needed.add(("models", key))
    manifests = [store.manifest(kind, key) or {} for kind, key in needed]
    return needed | {(SEGMENTS, segment) for manifest in manifests for segment in manifest.get(SEGMENTS, ())}


def _unneeded(store: Store, needed: set[tuple[str, str]]) -> Iterator[tuple[Storage, str]]:
    for key in store.storage.list("artifacts/*/*"):
        if tuple(key.split("/")[1:]) not in needed:
            yield store.storage, key
    for key in store.storage.list(f"{SHARED}/*"):
        if ("models", PurePosixPath(key).name) not in needed:
            yield store.storage, key
    local = FolderStorage(store.local)
    spent_claims = (f"locks/{name}-*.lock" for name in {"work", SEGMENTS, *FOLDERS.values()})
    keys = [
        key
        for pattern in (
            "cache/neighbours/*",
            "cache/parts/*",
            "cache/traffic/*",
            "cache/copies/*",
            "tmp/*",
            *spent_claims,
        )
        for key in local.list(pattern)
    ]
    keys += [key for key in local.list("cache/vectors/*") if ("models", PurePosixPath(key).name) not in needed]
    yield from ((local, key) for key in keys)
    yield from _leftovers(store)


def _leftovers(store: Store) -> Iterator[tuple[Storage, str]]:
    """Yield old memos, and what killed uploads have left. No run may be working."""
    for memos in dict.fromkeys([store.local_memos, store.memos]):
        yield from ((memos.storage, key) for key in memos.outdated())
    yield from ((store.storage, key) for key in store.storage.unfinished("artifacts"))


def _is_superseded(model: Json, kept: list[Record]) -> bool:
    """Return whether a record has since been made on a later revision of the same model."""
    name = model["meta"]["model"]["name"]
    later = (record for record in kept if record.created_at > model["created_at"])
    return any(str(record.space_version).rpartition("@")[0] == name for record in later)
