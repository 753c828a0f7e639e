"""The tables of gatecal.toml."""

import difflib
from datetime import date
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from gatecal.record.settings import Kind, Metric, Settings
from gatecal.store.layout import DEFAULT_STORE

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

Statistic = Literal["top1", "first_contact", "entropy", "ratio", "support", "settled", "auto"]
Rate = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(gt=0)]
# TOML reads an unquoted 2026-12-01 as a date and 3 as a number; both are fine names.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float | date) else value)]


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_set(values: list[str]) -> list[str]:
    return sorted(set(values))


Labels = Annotated[list[Text], BeforeValidator(_listed)]


def suggest(word: str, known: list[str]) -> str:
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Known: {', '.join(known) or 'none'}."


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, list(cls.model_fields))}")
        return values


class Limits(Section):
    file_bytes: Count = 20 * 10**9
    rows: Count = 100_000_000
    text_length: Count = 1_000_000


class ProjectOptions(Section):
    store: str = DEFAULT_STORE
    schedule: str = "0 3 * * *"
    timezone: str = "UTC"
    sensor_interval: Count = 30
    notify: Annotated[str, Field(pattern=r"^https?://")] | None = None
    dask: str | None = None
    limits: Limits = Field(default_factory=Limits)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError(f"'{name}' is no time zone. Use a name such as Europe/Berlin.") from None
        return name


class Model(Section):
    backend: Literal["onnx", "sentence-transformers", "openai", "vectors"] = "onnx"
    name: Annotated[str, Field(min_length=1)]
    revision: Text | None = None
    query_prefix: str = ""
    document_prefix: str = ""
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    pooling: Literal["mean", "cls", "max", "last"] | None = None
    normalize: bool | None = None
    device: str | None = None
    base_url: str | None = None

    @model_validator(mode="after")
    def _keys_fit_backend(self) -> Self:
        local = {"query_prefix", "document_prefix", "max_tokens", "pooling"}
        allowed = {"backend", "name", "revision", "normalize"} | {
            "onnx": local | ({"device"} if self.device == "cpu" else set()),
            "sentence-transformers": local | {"device"},
            "openai": {"query_prefix", "document_prefix", "base_url"},
            "vectors": set(),
        }[self.backend]
        for key in sorted(set(self.model_dump(exclude_defaults=True)) - allowed):
            raise ValueError(f"the {self.backend} backend has no use for '{key}'. Remove it, or change the backend.")
        return self


class Source(Section):
    """A file, folder or glob, and how to read it."""

    data: Annotated[str, Field(min_length=1)]
    columns: dict[str, Annotated[int, Field(gt=0, strict=True)] | str] = {}
    header: bool | None = None  # by default there is one, unless the first row is plainly data
    encoding: str | None = None


class Pool(Source):
    model: str | None = None
    snapshot: Text | None = None
    index: str = "Flat"
    search: str | None = None
    churn: Annotated[float, Field(ge=0, le=1)] = 0.0


class Target(Section):
    far: Rate | None = 0.05
    frr: Rate = 0.05
    error: Rate | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95

    @model_validator(mode="before")
    @classmethod
    def _error_drops_default_far(cls, values: Any) -> Any:
        return {"far": None, **values} if isinstance(values, dict) and values.get("error") else values


class SecondStage(Section):
    model: str | None = None
    revision: Text | None = None
    label: str | None = None
    column: Annotated[int, Field(gt=0, strict=True)] | str | None = None

    @model_validator(mode="after")
    def _one_signal(self) -> Self:
        if (self.model is None) == (self.column is None):
            raise ValueError("give either 'model' (a cross-encoder) or 'column' (a score of your own).")
        return self


class _Calibration(Section):
    """The keys of a gate that go into its record."""

    kind: Kind
    statistic: Statistic = "top1"
    target: Target = Field(default_factory=Target)
    empirical: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    repeats: Literal["drop", "keep"] = "drop"
    in_pool: Literal["drop", "mask"] = "drop"
    k: Annotated[int, Field(ge=2, le=1000)] = 20
    beta: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    headroom: bool = False
    growth_factor: Annotated[float, Field(gt=1)] = 1.25
    per_slice: bool = False
    allow_truncated: bool = False
    lower_is_better: bool = False
    query_type: str | None = None
    escalation: Literal["human", "reranker", "cross-encoder", "second-signal"] = "human"
    negatives: str | None = None
    snapshot: Text | None = None
    prevalence: Rate | None = None
    certify_on: Annotated[list[Literal["mined", "escalated"]], BeforeValidator(_listed), AfterValidator(_as_set)] = []


_KINDS_OF_KEY = {
    **dict.fromkeys(("statistic", "k", "beta", "in_pool", "headroom"), ("pool",)),
    **dict.fromkeys(("lower_is_better", "space_version", "pool_size"), ("scores",)),
    "pool": ("pool", "pair"),
    "model": ("pair",),
    "snapshot": ("pair", "scores"),
}


class GateConfig(Source, _Calibration):
    metric: Metric = "cosine"
    model: str | None = None
    pool: str | None = None
    positive: Labels = []
    negative: Labels = []
    require_certified: bool = False
    promotion: Literal["auto", "manual"] = "auto"
    traffic: str | Source | None = None
    audit: str | Source | None = None
    second_stage: SecondStage | None = None
    space_version: Text | None = None
    pool_size: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _prevalence_may_stand_in_the_target(cls, values: Any) -> Any:
        if not (
            isinstance(values, dict) and isinstance(values.get("target"), dict) and "prevalence" in values["target"]
        ):
            return values
        if "prevalence" in values:
            raise ValueError("'prevalence' is given twice. Remove it from the target.")
        target = dict(values["target"])
        return {**values, "prevalence": target.pop("prevalence"), "target": target}

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        for key in sorted(self.model_fields_set):
            if self.kind not in _KINDS_OF_KEY.get(key, (self.kind,)):
                raise ValueError(f"'{key}' is for {' and '.join(_KINDS_OF_KEY[key])} gates only. Remove it.")
        cross_encoder = self.second_stage and self.second_stage.model
        conflicts = {
            "a pool gate needs 'pool', the name of a [pools.NAME] table.": self.kind == "pool" and not self.pool,
            "give 'snapshot' or 'pool', not both.": self.snapshot and self.pool,
            "name both the positive and the negative labels.": bool(self.positive) != bool(self.negative),
            f'{self.statistic} needs metric = "cosine".': self.statistic != "top1" and self.metric != "cosine",
            "headroom needs the top1 statistic and a far target. Remove it.": self.headroom
            and (self.statistic != "top1" or self.target.far is None),
            "only a pair gate has mined rows: for a pool gate, `mine` draws from traffic, and such rows certify by "
            "themselves. Remove 'mined'.": self.kind == "pool" and "mined" in self.certify_on,
            "a scores gate has no texts for a cross-encoder. Use 'column'.": self.kind == "scores" and cross_encoder,
        }
        for message, applies in conflicts.items():
            if applies:
                raise ValueError(message)
        return self

    def settings(self, pool: Pool | None) -> Settings:
        values = self.model_dump(include=set(_Calibration.model_fields))
        # Scores from another engine have a metric only where their owner declares one.
        values["metric"] = self.metric if self.kind != "scores" or "metric" in self.model_fields_set else None
        values["has_pool"] = bool(pool or self.pool_size)
        if pool:
            values["snapshot"] = pool.snapshot
        if pool and self.kind == "pool":
            values |= {"index": pool.index, "search": pool.search}
        if self.second_stage:
            values["second_stage"] = "model" if self.second_stage.model else "column"
        return Settings.of({**values, "declared_space": self.space_version, "declared_pool_size": self.pool_size})


class ProjectTables(Section):
    project: ProjectOptions = Field(default_factory=ProjectOptions)
    models: dict[str, Model] = {}
    pools: dict[str, Pool] = {}
    gates: dict[str, GateConfig] = {}
