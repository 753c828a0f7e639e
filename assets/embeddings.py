"""Models, and the vectors that they give for a snapshot."""

from dagster import AssetsDefinition
from gatecal.assets.keys import gate_key, model_key, pool_key
from gatecal.assets.session import Session
from gatecal.assets.stage import Built, stage

from gatecal.encoders.model import EmbeddingModel
from gatecal.project.file import ProjectFile
from gatecal.stages.snapshots import LiveTable


def model(project: ProjectFile, name: str, gates: list[str]) -> AssetsDefinition:
    def build(session: Session) -> Built:
        space = session.workspace.space(project.models[name])
        artifact = session.workspace.engine.model(space)
        metadata = {"space_version": space.version, "backend": space.model.backend, "revision": space.revision}
        return Built(artifact.key, {**metadata, "dimensions": artifact.meta["dimensions"], "note": space.note})

    description = "The embedding model at its resolved revision, with all that shapes its vectors."
    return stage(model_key(name), description, build, gates=gates, kind="huggingface")


def label_embeddings(gate: str, model_name: str) -> AssetsDefinition:
    return stage(
        gate_key(gate, "embeddings"),
        "A vector for each labelled text. Texts that the model has seen before come from the cache.",
        lambda session: _embed(session, session.workspace.labels(gate), session.workspace.gate_model(gate), False),
        gates=[gate],
        deps=[gate_key(gate, "labels"), model_key(model_name)],
        kind="numpy",
    )


def pool_embeddings(project: ProjectFile, pool: str, gates: list[str]) -> AssetsDefinition:
    return stage(
        pool_key(pool, "embeddings"),
        "A vector for each item. A grown pool embeds only its new rows.",
        lambda session: _embed(session, session.workspace.pool(pool), session.workspace.pool_model(pool), True),
        gates=gates,
        deps=[pool_key(pool, "snapshot"), model_key(project.pool_model(pool))],
        kind="numpy",
    )


def _embed(session: Session, intake: LiveTable, space: EmbeddingModel | None, documents: bool) -> Built:
    from gatecal.stages.embeddings import build_embeddings

    assert space
    engine = session.workspace.engine
    before = engine.embedded
    artifact = build_embeddings(engine, intake.snapshot().rows, space, documents)
    return Built(
        artifact.key, {**artifact.meta, "embedded_now": engine.embedded - before, "space_version": space.version}
    )
