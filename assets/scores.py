"""A gate's scores, and those of its second stage."""

from dagster import AssetKey, AssetsDefinition
from gatecal.assets.keys import gate_key, pool_key
from gatecal.assets.session import Session
from gatecal.assets.stage import Built, stage

from gatecal.calibration.checks import ROW_CHECKS, reasons_checked
from gatecal.project.file import ProjectFile


def scores(project: ProjectFile, gate: str) -> AssetsDefinition:
    def build(session: Session) -> Built:
        from gatecal.stages.record import check_rows
        from gatecal.stages.scores import build_scores

        workspace = session.workspace
        recipe = workspace.recipe(gate)
        artifact = build_scores(workspace.engine, recipe)
        left_out = {f"left_out_{reason}": count for reason, count in artifact.meta["excluded"].items()}
        checks = check_rows(recipe, artifact, workspace.labels(gate).snapshot().source)
        return Built(
            artifact.key, {"dagster/row_count": artifact.meta["rows"], **left_out, "path": str(artifact.folder)}, checks
        )

    return stage(
        gate_key(gate, "scores"),
        "A score for each labelled row, without repeats, conflicts and queries that are in the pool.",
        build,
        gates=[gate],
        deps=_upstream(project, gate),
        checks=[ROW_CHECKS[reason] for reason in reasons_checked(project.gates[gate].kind)],
        kind="parquet",
    )


def second_scores(gate: str) -> AssetsDefinition:
    def build(session: Session) -> Built:
        from gatecal.stages.record import record_inputs

        workspace = session.workspace
        recipe = workspace.recipe(gate)
        artifact = record_inputs(workspace.engine, recipe, workspace.labels(gate).snapshot().source)["second_scores"]
        return Built(artifact.key, {**artifact.meta, "model": recipe.second.version if recipe.second else "a column"})

    description = "The second stage's score for each row that the first stage escalates."
    return stage(
        gate_key(gate, "second_stage"),
        description,
        build,
        gates=[gate],
        deps=[gate_key(gate, "scores")],
        kind="parquet",
    )


def _upstream(project: ProjectFile, gate: str) -> list[AssetKey]:
    config = project.gates[gate]
    own = gate_key(gate, "labels" if config.kind == "scores" else "embeddings")
    if config.pool is None:
        return [own]
    stages = ["snapshot"] if config.kind == "pair" else ["index", "temperature"] if config.beta == "auto" else ["index"]
    return [own, *(pool_key(config.pool, name) for name in stages)]
