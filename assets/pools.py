"""A pool's FAISS index and its derived temperature, in each variant that its gates ask for."""

from typing import TYPE_CHECKING

from dagster import AssetsDefinition
from gatecal.assets.keys import pool_key
from gatecal.assets.session import Session
from gatecal.assets.stage import Built, stage

from gatecal.base.digests import digest
from gatecal.project.file import ProjectFile
from gatecal.store.artifacts import Artifact

if TYPE_CHECKING:
    from gatecal.stages.index import PoolIndex


def index(project: ProjectFile, pool: str, gates: list[str]) -> AssetsDefinition:
    approximate = project.pools[pool].index != "Flat"

    def build(session: Session) -> Built:
        from gatecal.stages.index import recall_check

        indexes = {str(view.metric): view.artifact for view in _views(session, pool, gates, "metric")}
        checks = [recall_check(min(indexes.values(), key=lambda found: found.meta["recall"]))] if approximate else []
        return _built(indexes)._replace(checks=checks)

    return stage(
        pool_key(pool, "index"),
        "The FAISS index as configured, since that is what production searches.",
        build,
        gates=gates,
        deps=[pool_key(pool, "embeddings")],
        checks=["recall"] * approximate,
        kind="faiss",
    )


def temperature(pool: str, gates: list[str]) -> AssetsDefinition:
    def build(session: Session) -> Built:
        from gatecal.stages.temperature import build_temperature

        return _built({f"k={view.settings.k}": build_temperature(view) for view in _views(session, pool, gates, "k")})

    description = "The attention temperature at which the pool's items predict each other best. It needs no labels."
    return stage(
        pool_key(pool, "temperature"),
        description,
        build,
        gates=gates,
        deps=[pool_key(pool, "embeddings")],
        kind="numpy",
    )


def _views(session: Session, pool: str, gates: list[str], differing_in: str) -> list["PoolIndex"]:
    from gatecal.stages.index import PoolIndex

    workspace = session.workspace
    variants = {getattr(settings, differing_in): settings for settings in map(workspace.project.settings, gates)}
    rows, space = workspace.pool(pool).snapshot().rows, workspace.pool_model(pool)
    return [PoolIndex(workspace.engine, rows, space, settings) for settings in variants.values()]


def _built(variants: dict[str, Artifact]) -> Built:
    if len(variants) == 1:
        (artifact,) = variants.values()
        return Built(artifact.key, artifact.meta)
    return Built(
        digest([artifact.key for artifact in variants.values()]), {name: found.meta for name, found in variants.items()}
    )
