"""Statistics and models side by side, at one target. Nothing here makes a record."""

from dataclasses import replace

from gatecal.base.digests import Json
from gatecal.calibration.figures import calibrate
from gatecal.encoders.model import EmbeddingModel
from gatecal.errors import InputError
from gatecal.project.settings import Model, suggest
from gatecal.project.workspace import Workspace
from gatecal.stages.inputs import GateInputs
from gatecal.stages.record import check_rows
from gatecal.stages.scores import build_scores, load_scored_rows
from gatecal.stats.names import STATISTICS


def compare(
    workspace: Workspace, gate: str, statistics: list[str], models: list[str], backend: str | None
) -> list[Json]:
    """A row for each model and statistic, with the first stage alone."""
    recipe, rows = workspace.recipe(gate), []
    names = _statistics(recipe, statistics or ([] if models else ["all"]))
    spaces: dict[str, EmbeddingModel | None] = {name: _space(workspace, recipe, name, backend) for name in models} or {
        workspace.project.gate_model(gate) or "": recipe.space
    }
    for model, space in spaces.items():
        for name in names:
            settings = replace(recipe.settings, statistic=name, second_stage=None, headroom=False)
            variant = replace(recipe, settings=settings, space=space, second=None)
            scores = build_scores(workspace.engine, variant)
            check_rows(variant, scores, workspace.labels(gate).snapshot().source)
            figures = calibrate(load_scored_rows(settings, scores), settings).to_json()
            wanted = (
                "statistic",
                "verdict",
                "auc",
                "auc_interval",
                "coverage",
                "ambiguity_fraction",
                "error_rate",
                "floor",
                "eer",
                "decimals",
            )
            cuts = {cut: figures["operating_point"][cut] for cut in ("t_low", "t_high")}
            rows.append({"model": model, **{field: figures[field] for field in wanted}, **cuts})
    return rows


def _statistics(recipe: GateInputs, asked: list[str]) -> list[str]:
    settings = recipe.settings
    if settings.kind != "pool" or settings.metric != "cosine":
        if set(asked) - {"top1"}:
            raise InputError("Only a pool gate with the cosine metric has statistics to compare. Use --models A,B.")
        return ["top1"]
    for name in set(asked) - {*STATISTICS, "all"}:
        raise InputError(f"There is no statistic '{name}'. {suggest(name, [*STATISTICS, 'all'])}")
    if "all" in asked:
        has_answers = recipe.pool is not None and "answer" in recipe.pool.meta["roles"]
        return [name for name in STATISTICS if name != "support" or has_answers]
    return [name for name in STATISTICS if name in ("top1", *(asked or [settings.statistic]))]


def _space(workspace: Workspace, recipe: GateInputs, name: str, backend: str | None) -> EmbeddingModel:
    """A model of the project file, or else a hub id or a folder."""
    if backend not in (None, "onnx", "sentence-transformers"):
        raise InputError("--backend is onnx or sentence-transformers. Describe other models in the project file.")
    model = workspace.project.models.get(name) or Model.model_validate({"name": name, "backend": backend or "onnx"})
    if recipe.space is None or "vectors" in (recipe.space.model.backend, model.backend):
        raise InputError("Models can be compared only on a gate whose texts gatecal embeds.")
    return workspace.space(model)
