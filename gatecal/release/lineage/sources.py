"""The user's own files and databases behind a record."""

from gatecal.base.digests import Json
from gatecal.record.sampling import rows_called
from gatecal.record.schema import Record
from gatecal.store.artifacts import Store


def sources_of(store: Store, record: Record) -> dict[str, list[Json]]:
    """Return each source's files, by what it is read as. A queue's own files are gatecal's, and are left out."""
    origin = record.provenance
    own = rows_called(record.sampling)
    keys = {"log": origin.log_source} if own == "queue" else {own: origin.labels_source}
    keys |= {"against": origin.against_source, "pool": origin.pool_source}
    manifests = {role: store.manifest("sources", key) for role, key in keys.items() if key}
    return {role: files_in(store, manifest) for role, manifest in manifests.items() if manifest}


def files_in(store: Store, source: Json) -> list[Json]:
    """Return the files that a source's manifest lists. A database has no bytes, so its rows are counted and hashed."""
    files: list[Json] = source["meta"]["files"]
    key = source["inputs"].get("snapshot")
    if not (snapshot := store.manifest("snapshots", key) if key else None):
        return files
    rows = {"rows": snapshot["meta"]["rows"]} if len(files) == 1 else {}
    return [file | rows | ({} if "bytes" in file else {"rows_digest": key}) for file in files]


def name_of(file: Json) -> str:
    return f"{file['path']} in {file['database']}" if "database" in file else str(file["path"])


def checksum_of(file: Json) -> tuple[str, str] | None:
    """Return the kind of checksum that the file has, and its value."""
    return next(((kind, str(file[kind])) for kind in ("sha256", "rows_digest", "version") if file.get(kind)), None)
