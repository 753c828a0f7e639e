"""The asset for a stage. Gates share those of their models and pools, in as many variants as their settings need."""

from collections.abc import Collection

from dagster import AssetKey
from gatecal.assets.metadata import sources_table
from gatecal.assets.node import Built, Node
from gatecal.assets.session import Session

from gatecal.base.digests import Json, digest
from gatecal.errors import Check
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.record.sampling import rows_called
from gatecal.release import expectations
from gatecal.release.lineage.sources import files_in
from gatecal.sources.rules.built_in import rules_for
from gatecal.stages.graph import STAGES
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact
from gatecal.wording.checks import row_checks_for

READABLE = "readable"
_ICONS = {
    "models": "huggingface",
    "embeddings": "numpy",
    "indexes": "faiss",
    "temperatures": "numpy",
    "features": "numpy",
    "memories": "numpy",
    "feedback": "json",
}
_OWN_ROWS = {
    "queue": "The requests that were drawn from the log, in the order in which people label them.",
    "rows": "A validated copy of the table's rows, keyed by their content.",
}


def stage(project: ProjectFile, key: AssetKey, users: list[tuple[str, str]], deps: Collection[AssetKey]) -> Node:
    """`users` holds each gate with a stage that this asset stands for."""
    gate, name = max(users, key=lambda user: bool(STAGES[user[1]].description))

    def build(session: Session) -> Built:
        workspace = session.workspace
        before = session.workspace.models.embedded
        if key.path[0] == "gates":
            workspace.population(gate).refresh()
        warnings = expectations.require_expectations(workspace, gate, (name,))
        built = {user: workspace.inputs(user[0]).artifact(user[1]) for user in users}
        variants = {artifact.key: artifact for (_, stage), artifact in built.items() if stage == name}
        metadata: Json = (
            _metadata(built[gate, name]) if len(variants) == 1 else {key: a.meta for key, a in variants.items()}
        )
        if sources := _sources(workspace, gate, name):
            metadata = {"sources": sources_table(sources), **metadata}
        if STAGES[name].folder == "embeddings":
            metadata["embedded_now"] = workspace.models.embedded - before
        version = next(iter(variants)) if len(variants) == 1 else digest(list(variants))
        return Built(version, metadata, [*_results(workspace, gate, name, list(variants.values())), *warnings])

    gates = list(dict(users))
    icon = _ICONS.get(STAGES[name].folder, "parquet")
    description = _OWN_ROWS.get(key.path[-1]) if name == "labels" else None
    checks = _checks(project, gate, name)
    return Node(key, description or STAGES[name].description, build, gates=gates, deps=deps, checks=checks, kind=icon)


def _sources(workspace: Workspace, gate: str, stage: str) -> dict[str, list[Json]]:
    if stage == "feedback" or (stage == "labels" and rows_called(workspace.project.gates[gate].sampling) == "queue"):
        return {"log": workspace.population(gate).log_files()}
    tables = tables_of(workspace, gate, stage)
    return {role: files_in(workspace.store, table.snapshot().source.manifest) for role, table in tables.items()}


def _metadata(artifact: Artifact) -> Json:
    shown = {name: value for name, value in artifact.meta.items() if not name.endswith("probes")}
    if isinstance(declared := shown.get("model"), dict):
        shown |= {"model": declared["name"], "settings": declared}
    return {**shown, **({"dagster/row_count": shown["rows"]} if "rows" in shown else {}), "path": artifact.name}


def _checks(project: ProjectFile, gate: str, stage: str) -> dict[str, str]:
    """Return the statement of each of a stage's checks."""
    if STAGES[stage].folder == "snapshots":
        spec = (
            project.labels_table(gate) if stage == "labels" else project.pool_table(str(project.gates[gate].pool_name))
        )
        own = {expectations.CHECK: expectations.STATEMENT} if stage in expectations.suites_of(project, gate) else {}
        return _of_a_database(project, gate, stage) | {rule.name: rule.statement for rule in rules_for(spec)} | own
    if stage == "index" and project.settings(gate).index != "Flat":
        return {"recall": "The index finds at least 90% of the exact nearest neighbours."}
    return {check.name: check.statement for check in row_checks_for(project.settings(gate)) if stage == "scores"}


def _of_a_database(project: ProjectFile, gate: str, stage: str) -> dict[str, str]:
    specs = project.own_tables(gate) if stage == "labels" else [project.pool_table(str(project.gates[gate].pool_name))]
    return {READABLE: "Its database answers, and has usable rows."} if any(spec.is_live for spec in specs) else {}


def tables_of(workspace: Workspace, gate: str, stage: str) -> dict[str, LiveTable]:
    """Return the tables that the stage's asset copies, by what each is read as."""
    if stage == "labels":
        roles = (rows_called(workspace.project.gates[gate].sampling), "against")
        return dict(zip(roles, workspace.population(gate).live_tables(), strict=False))
    pool = workspace.tables.pool_of(gate) if stage == "pool" else None
    return {"pool": pool} if pool else {}


def _results(workspace: Workspace, gate: str, stage: str, variants: list[Artifact]) -> list[Check]:
    # A table is stored only once it has passed its rules.
    results = {name: Check(name, True, "", blocking=True) for name in _checks(workspace.project, gate, stage)}
    table = next(iter(tables_of(workspace, gate, stage).values()), None)
    if table and (blank := table.snapshot().source.meta["blank"]):
        results["no_empty_text"] = Check("no_empty_text", False, f"{blank} Such rows are left out.")
    if "recall" in results:
        from gatecal.stages.pools import recall_check

        return [recall_check(min(variants, key=lambda index: index.meta["recall"]))]
    if stage == "scores":
        from gatecal.stages.record import check_rows

        return check_rows(workspace.inputs(gate), workspace.population(gate).rows().snapshot().source)
    return list(results.values())
