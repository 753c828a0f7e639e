"""Statistics and models side by side, at one target. Nothing here makes a record."""

import timeit
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gatecal.base.digests import Json
from gatecal.base.sections import suggest
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.calibration.figures import calibrate
from gatecal.encoders.backends import model_settings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.project.workspace import Workspace
from gatecal.record.settings import LEARNED
from gatecal.scoring.statistics import STATISTICS, available
from gatecal.stages.inputs import GateInputs
from gatecal.stages.record import check_rows
from gatecal.stages.scores import first_scores
from gatecal.stages.snapshots import load_rows

_PRECISIONS = ["float32", "int8"]
_TEXTS_TIMED = 200
_SHARES = ("coverage", "ambiguity_fraction", "error_rate")
_SHOWN = ("statistic", "verdict", "auc", "auc_interval", *_SHARES, "floor", "eer")


def compare(
    workspace: Workspace,
    gate: str,
    statistics: list[str],
    models: list[str],
    backend: str | None,
    by_default: list[str],
    precisions: Sequence[str] = (),
) -> list[Json]:
    """Return a row for each model and statistic, with the first stage alone. With `precisions`, each is timed."""
    today = workspace.inputs(gate)
    rows = []
    KINDS[today.settings.kind].check_it_can("be compared", gate)
    if not can_grade_other_scores(today.settings):
        raise InputError(
            f"The labels of gate '{gate}' were picked by one score, so they cannot compare it with others."
        )
    names = _statistics(today, statistics or by_default)
    variants = {name: _with_model(workspace, today, name, backend) for name in models}
    variants = variants or {workspace.project.gate_model(gate) or "": today}
    for model, inputs, costs in _in_each_precision(workspace, variants, precisions):
        for name in names:
            variant = inputs.using(replace(today.settings, statistic=name, second_stage=None, headroom=False))
            check_rows(variant, workspace.population(gate).rows().snapshot().source)
            figures = calibrate(first_scores(variant), variant.settings)
            point = figures.operating_point
            shown = figures.to_json() | dict(zip(_SHARES, figures.in_traffic, strict=True))
            cuts = {"decimals": figures.decimals, "t_low": point.t_low, "t_high": point.t_high}
            learned = {"statistic": LEARNED, "learned_is_used": figures.learned.used} if figures.learned else {}
            rows.append({"model": model, **{field: shown[field] for field in _SHOWN}, **cuts, **learned, **costs})
    return rows


def _in_each_precision(
    workspace: Workspace, variants: dict[str, GateInputs], asked: Sequence[str]
) -> Iterator[tuple[str, GateInputs, Json]]:
    """Float32 is always among them, as what the others are held against."""
    for name in set(asked) - set(_PRECISIONS):
        raise InputError(f"There is no precision '{name}'. {suggest(name, _PRECISIONS)}")
    for name, inputs in variants.items():
        if not asked:
            yield name, inputs, {}
            continue
        if not (inputs.has("model") and isinstance(inputs.model.settings, OnnxSettings)):
            raise InputError("Precisions can be compared only for a model with the onnx backend.")
        for precision in dict.fromkeys(["float32", *asked]):
            settings = inputs.model.settings.model_copy(update={"precision": precision})
            variant = inputs.using(model=workspace.models.identified(settings.locate(workspace.project.folder)))
            yield name, variant, {"precision": precision, "texts_per_second": _texts_per_second(variant)}


def _texts_per_second(inputs: GateInputs) -> float:
    role = KINDS[inputs.settings.kind].texts[0]
    texts = [inputs.prefix + text for text in load_rows(inputs.artifact("labels"), role)[role][:_TEXTS_TIMED] if text]
    encoder = inputs.model.load()
    return round(len(texts) / min(timeit.repeat(lambda: encoder.encode(texts), number=1, repeat=2)), 1)


def _statistics(today: GateInputs, asked: list[str]) -> list[str]:
    settings = today.settings
    kind = KINDS[settings.kind]
    if not kind.searches_pool or settings.metric != "cosine":
        known = (
            [LEARNED] if settings.signals else ["top1", *[LEARNED] * (kind.has_pairs and settings.metric == "cosine")]
        )
        if set(asked) - {*known, "all"}:
            raise InputError(
                f"This gate has only {' and '.join(known)} to compare. Others need a pool gate with cosines."
            )
        return [name for name in known if "all" in asked or name in (known[0], *(asked or [settings.statistic]))]
    for name in set(asked) - {*STATISTICS, "all"}:
        raise InputError(f"There is no statistic '{name}'. {suggest(name, [*STATISTICS, 'all'])}")
    if "all" in asked:
        return available(has_answers="answer" in today.artifact("pool").meta["roles"])
    return [name for name in STATISTICS if name in ("top1", *(asked or [settings.statistic]))]


def _with_model(workspace: Workspace, today: GateInputs, name: str, backend: str | None) -> GateInputs:
    """Return a model of the project file, or else a hub id or a folder."""
    if backend not in (None, "onnx", "sentence-transformers"):
        raise InputError("--backend is onnx or sentence-transformers. Describe other models in the project file.")
    model = workspace.project.models.get(name) or model_settings({"name": name, "backend": backend or "onnx"})
    if not (today.has("model") and today.model.settings.embeds_texts and model.embeds_texts):
        raise InputError("Models can be compared only on a gate whose texts gatecal embeds.")
    return today.using(model=workspace.models.identified(model.locate(workspace.project.folder)))
