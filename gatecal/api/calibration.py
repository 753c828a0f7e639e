"""Calibrating with no project: the same stages as `run`, in a store that is thrown away."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from gatecal.api.arguments import as_model, as_source
from gatecal.api.calibrated import GATE, Result
from gatecal.base.digests import Json
from gatecal.base.paths import local_path
from gatecal.base.roles import RELEVANT, TRIPLET_ROLES
from gatecal.base.sections import explain_invalid, suggest
from gatecal.encoders.backends import BACKENDS, DEFAULT_MODEL
from gatecal.encoders.base import EmbeddingModel
from gatecal.encoders.cache import MemoryCache, VectorCache
from gatecal.errors import GatecalWarning, InputError
from gatecal.project.file import ProjectFile
from gatecal.project.kind_settings import GATES, ProjectTables
from gatecal.project.settings import TargetTable
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run, build_record
from gatecal.release.expectations import require_expectations
from gatecal.release.regression import broken_requirements
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.joins import with_beir_layout
from gatecal.sources.read import read_batches
from gatecal.store.artifacts import Store
from gatecal.store.layout import PROJECT_FILE

_MODEL_KEYS = {key for backend in BACKENDS for key in backend.model_fields} - {"name", "function", "folder"}
_POOL_KEYS = {
    "pool_columns": "columns",
    "pool_table": "table",
    "pool_expectations": "expectations",
    "index": "index",
    "search": "search",
    "churn": "churn",
    "snapshot": "snapshot",
}
_KEYS = {"limits", "qrels", *_MODEL_KEYS, *_POOL_KEYS, *TargetTable.model_fields}.union(
    *(gate.model_fields for gate in GATES)
)


def calibrate(
    data: Any,
    *,
    pool: Any = None,
    embed: Any = None,
    model: Any = None,
    cache: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Find the cuts for labelled scores, pairs, queries against a `pool`, or questions with `relevant` passages.

    `data` and `pool` are paths or frames. `model` is a hub id or a folder, and `embed` your own function from a list
    of texts to their vectors. Other arguments are the keys of a gate, its target, its model and its pool, such as
    `far=0.01` or `statistic="auto"`. Vectors are cached in memory, or in the folder `cache`.
    """
    with _workspace(data, pool, embed, model, cache, settings) as (workspace, document):
        workspace.preflight(GATE)
        record = build_record(workspace, GATE, Run(None, "calibrate"))
        for check in require_expectations(workspace, GATE):
            warnings.warn(check.message, GatecalWarning, stacklevel=2)
        require = workspace.project.gates[GATE].require
        for problem in broken_requirements(require, None, record) if require else ():
            warnings.warn(problem, GatecalWarning, stacklevel=2)
        return Result(workspace, record, document, data)


def compare(
    data: Any,
    *,
    models: Iterable[Any] | Mapping[str, Any] = (),
    statistics: Iterable[str] | str = (),
    precisions: Iterable[str] | str = (),
    **options: Any,
) -> Any:
    """Return a DataFrame with a row for each model and statistic, at one target. It takes `calibrate`'s arguments too.

    `models` holds hub ids or your own functions; a dict names them. Picking the best row uses the labels twice.
    `precisions="int8"` shows what that saves and costs.
    """
    from gatecal.api import comparing

    names = [statistics] if isinstance(statistics, str) else list(statistics)
    timed = [precisions] if isinstance(precisions, str) else list(precisions)
    listed = [models] if isinstance(models, str) or not isinstance(models, Iterable) else list(models)
    named = (
        list(models.items())
        if isinstance(models, Mapping)
        else [(as_model(model).get("name"), model) for model in listed]
    )
    given = [options.pop(key, None) for key in ("pool", "embed", "model", "cache")]
    rows = []
    for name, model in named or [(None, given[2])]:
        with _workspace(data, given[0], None if named else given[1], model, given[3], options) as (workspace, _):
            workspace.preflight(GATE)
            used = workspace.models.of_gate(GATE)
            found = comparing.compare(workspace, GATE, names, [], None, [] if named or timed else ["all"], timed)
            rows += [{**row, "model": name or (used and used.name)} for row in found]
    return pd.DataFrame(rows).drop(columns=["floor", "eer", "decimals"])


@contextmanager
def _workspace(
    data: Any, pool: Any, embed: Any, model: Any, cache: Any, settings: Json
) -> Iterator[tuple[Workspace, Json]]:
    if embed is not None and (model is not None or isinstance(embed, str)):
        raise InputError("Give either embed=, a function or a model object, or model=, a hub id or a folder.")
    for key in sorted(set(settings) - _KEYS):
        raise InputError(f"There is no setting '{key}'. {suggest(key, sorted(_KEYS))}")
    gate = {key: _plain(value) for key, value in settings.items()}

    def take(keys: Iterable[str]) -> Json:
        return {key: gate.pop(key) for key in list(keys) if key in gate}

    described = as_model(model if embed is None else embed) | take(_MODEL_KEYS)
    limits = gate.pop("limits", {})
    gate |= {"data": as_source(data), "target": {**gate.get("target", {}), **take(TargetTable.model_fields)}}
    if "qrels" in gate:
        gate |= {"qrels": as_source(gate["qrels"]), "kind": gate.get("kind", "context")}
    pools: Json = {}
    if pool is not None:
        pools = {
            "pool": {"data": as_source(pool), **{_POOL_KEYS[key]: value for key, value in take(_POOL_KEYS).items()}}
        }
        gate |= {"pool": "pool"}
    store = Store.temporary()
    readings = _readings(gate, described)
    if "kind" not in gate:  # Rows that have the columns of another kind of gate keep that.
        readings.append(("context", described))
    documents = [
        {
            "project": {"store": str(store.local), "limits": limits},
            "models": {"model": {"name": "given" if keys.get("backend") == "vectors" else DEFAULT_MODEL, **keys}},
            "pools": pools,
            "gates": {GATE: {**gate, "kind": kind}},
        }
        for kind, keys in readings
    ]
    project, document = _fitting(documents)
    with Workspace(project, store=store) as workspace:
        workspace.engine.cache_for = partial(_cache_in, local_path(cache, "`cache`")) if cache else MemoryCache.of
        yield workspace, document


def _cache_in(folder: Path, model: EmbeddingModel) -> VectorCache:
    return VectorCache(folder / "cache" / "vectors" / model.key)


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value  # a NumPy number


def _readings(gate: Json, model: Json) -> list[tuple[str, Json]]:
    """Return the kinds and models to try. What the rows have computed already comes first, unless a model is named."""
    named = set(gate.get("columns") or ())
    is_beir = "pool" in gate and not gate.get("join") and "join" in with_beir_layout(gate | {"kind": "context"}, Path())
    has_questions = is_beir or named & {RELEVANT, "document"}
    kind = gate.get("kind") or ("context" if has_questions else "pool" if "pool" in gate else "pair")
    scores = ("scores", model)
    texts = (kind, model)
    vectors = (kind, {**model, "backend": "vectors"})
    if kind == "context":
        return [texts]
    if kind == "scores" or "score" in named or gate.get("lower_is_better") or gate.get("signals"):
        return [scores]
    if named & {"vector", "vector_a", "vector_b"}:
        is_named = {"name", "backend"} & set(model) and model.get("backend") != "vectors"
        return [texts, vectors] if is_named else [vectors]
    if {"name", "backend"} & set(model):
        return [texts]
    is_stated = "kind" in gate or "pool" in gate or named & {"text_a", "text_b"}
    if (
        gate.get("join")
        or named & set(TRIPLET_ROLES)
        or (kind == "pair" and "join" in with_beir_layout({**gate, "kind": kind}, Path()))
    ):
        return [texts]
    return [vectors, texts] if is_stated else [scores, vectors, texts]


def _fitting(documents: list[Json]) -> tuple[ProjectFile, Json]:
    """Return the first of these projects whose columns the rows have."""
    errors = []
    for document in documents:
        try:
            ProjectTables.model_validate(
                {**document, "gates": {GATE: with_beir_layout(document["gates"][GATE], Path())}}
            )
        except ValidationError as error:  # a key may suit a later reading
            errors.append(InputError(explain_invalid(error).removeprefix(f"gates.{GATE}").lstrip(".: ")))
            continue
        try:
            project = ProjectFile.parse(document, Path.cwd() / PROJECT_FILE)
        except InputError as error:
            if not (errors and document is documents[-1]):  # The last reading is a guess, which `columns` may not suit.
                raise
            errors.append(error)
            continue
        try:
            for table in (project.labels_table(GATE), *map(project.pool_table, project.pools)):
                next(read_batches(table), None)
            return project, document
        except InputError as error:
            if not lacks_columns(error):
                raise
            errors.append(error)

    def fit(i: int) -> tuple[int, bool]:
        found = sum((check.figures or {}).get("found", 0) for check in errors[i].checks)
        return found, documents[i]["models"]["model"].get("backend") != "vectors"

    likeliest = errors[max(range(len(errors)), key=fit)]
    if not errors[-1].checks and f"'{RELEVANT}'" in str(likeliest):  # The columns suit a context, and a key does not.
        raise errors[-1]
    needs = (
        " Scores need score and label; pairs text_a, text_b and label; queries text, label and a pool; "
        "questions text, relevant and a pool."
    )
    raise InputError(f"{likeliest}{needs * bool(likeliest.checks)}")
