"""Snapshots of labelled rows and of pools, checked by Great Expectations."""

from dagster import AssetsDefinition
from gatecal.assets.keys import gate_key, pool_key
from gatecal.assets.stage import Built, stage

from gatecal.base.digests import Json
from gatecal.errors import Check
from gatecal.project.file import ProjectFile
from gatecal.stages.snapshots import LiveTable


def labelled_snapshot(project: ProjectFile, gate: str) -> AssetsDefinition:
    return stage(
        gate_key(gate, "labels"),
        "An immutable, validated copy of the gate's labelled rows, keyed by their content.",
        lambda session: _snapshot(session.workspace.labels(gate)),
        gates=[gate],
        checks=project.labels_table(gate).checks,
        kind="parquet",
    )


def pool_snapshot(project: ProjectFile, pool: str, gates: list[str]) -> AssetsDefinition:
    return stage(
        pool_key(pool, "snapshot"),
        "An immutable, validated copy of the pool's items, keyed by their content.",
        lambda session: _snapshot(session.workspace.pool(pool)),
        gates=gates,
        checks=project.pool_table(pool).checks,
        kind="parquet",
    )


def _snapshot(intake: LiveTable) -> Built:
    rows, source = intake.snapshot()
    counts: Json = {name: rows.meta[name] for name in ("positives", "negatives", "other") if name in rows.meta}
    metadata: Json = {
        "dagster/row_count": rows.meta["rows"],
        **counts,
        "columns": ", ".join(rows.meta["roles"]),
        "files": source.meta["files"][:20],
        "path": str(rows.folder),
    }
    # A table is stored only once it has passed them all.
    checks = {name: Check(name, True, "", blocking=True) for name in intake.spec.checks}
    if blank := source.meta["blank"]:
        checks["no_empty_text"] = Check("no_empty_text", False, f"{blank} Such rows are left out.")
    return Built(rows.key, metadata, list(checks.values()))
