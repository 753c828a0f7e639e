"""The tables of gatecal.toml. Those of models and sources are defined beside their backends.

The sentence under each key is its entry in the manual.
"""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, field_validator, model_validator

from gatecal.base.digests import Json
from gatecal.base.sections import ONE_OR_MORE, Column, Count, Rate, Section, Text
from gatecal.encoders.base import EmbeddingModel
from gatecal.encoders.judge.settings import JudgeSettings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.encoders.transformer.settings import TransformerSettings
from gatecal.kinds.registry import KINDS
from gatecal.record.learning import CHECK_SHARE, FEEDBACK_MINUTES
from gatecal.record.sampling import FALLBACK, FIXED_SAMPLE, QUEUE, TABLE
from gatecal.record.settings import Metric, Settings
from gatecal.sources.settings import Source, TableSettings
from gatecal.sources.spec import Limits, RowSource
from gatecal.store.layout import DEFAULT_STORE

_JUDGE_KEYS = {"base_url", "api_key_env", "api_version", "prompt", "max_calls"}

Share = Annotated[float, Field(ge=0, le=1)]


def _asset_key(key: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", key, re.ASCII):
        raise ValueError(f'{key!r} is no Dagster asset key. Write one like "warehouse/faq".')
    return key


AssetKeys = Annotated[list[Annotated[str, AfterValidator(_asset_key)]], ONE_OR_MORE]


class ProjectOptions(Section):
    store: str = DEFAULT_STORE
    """The folder, or the bucket's URL, that holds records, labels and artifacts."""
    schedule: str = "0 3 * * *"
    """When `serve` recalibrates every gate, as a cron line."""
    timezone: str = "UTC"
    """The time zone of `schedule`."""
    sensor_interval: Count = 30
    """The seconds between the daemon's looks for changes."""
    max_runs: Count = 2
    """How many runs of the sensors and schedules work at once."""
    keep_records: Count = 30
    """How many of a gate's last records keep their artifacts when only its pool changes."""
    notify: Annotated[str, Field(pattern=r"^(https?://|\$\{)")] | None = None
    """A webhook's URL, to which events are posted."""
    notify_format: Literal["json", "slack", "discord", "teams"] | None = None
    """The webhook's format. By default its address tells."""
    dask: str | None = None
    """A Dask scheduler's address, or `"local"` for a worker on each core."""
    publish: Annotated[str, Field(min_length=1)] | None = None
    """A folder or a URL to which each promoted gate is copied."""
    limits: Limits = Field(default_factory=Limits)
    """The largest input that is read."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError(f"'{name}' is no time zone. Use a name such as Europe/Berlin.") from None
        return name


class PoolTable(TableSettings):
    model: str | None = None
    """The name of its `[models.NAME]` table, if there are several."""
    snapshot: Text | None = None
    """Your own name for this version of the pool. A new name makes its gates stale."""
    index: str = "Flat"
    """The FAISS index that production uses, such as `"IVF1024,Flat"`; or `"store"` for the store's own."""
    search: str | None = None
    """That index's settings, such as `"nprobe=16"`."""
    churn: Share = 0.0
    """The share of the rows that may be edited or removed before a gate is stale."""
    turnover: bool = False
    """Whether its items come and go all the time, as in a cache."""
    expectations: str | None = None
    """The file of a Great Expectations suite that the items must meet."""
    deps: AssetKeys = []
    """The keys of your own Dagster assets that write its data."""


class TargetTable(Section):
    far: Rate | None = 0.05
    """The share of the negatives that may be accepted. Naming `error` drops this default."""
    frr: Rate = 0.05
    """The share of the positives that may be rejected."""
    error: Rate | None = None
    """The share of the accepted rows that may be wrong."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """The chance that each bound holds."""

    @model_validator(mode="before")
    @classmethod
    def _error_drops_default_far(cls, values: Any) -> Any:
        return {"far": None, **values} if isinstance(values, dict) and values.get("error") else values


class RequireTable(Section):
    max_escalated: Share | None = None
    """The largest share of the rows that it may escalate, after any second stage."""
    min_coverage: Share | None = None
    """The least share of the rows that it must accept."""
    max_coverage_drop: Share | None = None
    """How far the share that it accepts may fall below the current record's."""
    max_auc_drop: Share | None = None
    """How far its AUC may fall below the current record's."""


class SecondStageTable(Section):
    model: str | None = None
    """A cross-encoder's hub id or folder."""
    revision: Text | None = None
    """The cross-encoder's branch, tag or commit; or your own version of the judge."""
    label: str | None = None
    """Which of the cross-encoder's outputs is the score."""
    activation: Literal["sigmoid", "softmax"] | None = None
    """A function to apply in place of the cross-encoder's own."""
    precision: Literal["float32", "int8"] | None = None
    """With either value, the cross-encoder's ONNX export is run, and PyTorch is not needed."""
    column: Column | None = None
    """A column with a second score of your own, higher being better."""
    judge: Annotated[str, Field(min_length=1)] | None = None
    """The name of an LLM at an OpenAI-compatible endpoint."""
    base_url: str | None = None
    """The judge's endpoint. By default it is OpenAI's."""
    api_key_env: str | None = None
    """The variable that holds the judge's key. By default it is `OPENAI_API_KEY`."""
    api_version: Text | None = None
    """The API version, for a judge on Azure."""
    prompt: str | None = None
    """Your own question to the judge."""
    max_calls: Count | None = None
    """The most calls of the judge in one run, or in one hour of a service. By default it is 1,000."""

    @model_validator(mode="before")
    @classmethod
    def _judge_may_be_a_table(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("judge"), dict)):
            return values
        return values | {"judge" if key in ("model", "name") else key: value for key, value in values["judge"].items()}

    @model_validator(mode="after")
    def _one_signal(self) -> Self:
        if sum(source is not None for source in (self.model, self.judge, self.column)) != 1:
            raise ValueError(
                "give either 'model' (a cross-encoder), 'judge' (an LLM) or 'column' (a score of your own)."
            )
        for key in sorted(_JUDGE_KEYS & self.model_fields_set) if not self.judge else ():
            raise ValueError(f"'{key}' is for a 'judge'. Remove it.")
        for key in ("activation", "precision"):
            if getattr(self, key) and not self.model:
                raise ValueError(f"'{key}' is for a cross-encoder. Remove it.")
        return self

    def locate(self, base: Path) -> EmbeddingModel | None:
        if self.judge:
            keys = self.model_dump(include={"revision", *_JUDGE_KEYS}, exclude_none=True)
            return EmbeddingModel(JudgeSettings(name=self.judge, **keys), output="")
        if self.model is None:
            return None
        backend = OnnxSettings if self.precision else TransformerSettings
        stated = self.model_dump(include={"revision", "precision"}, exclude_none=True)
        located = backend(name=self.model, **stated).locate(base)
        wanted = {"activation": self.activation} if self.activation else {}
        return EmbeddingModel(located.settings, folder=located.folder, output=self.label or "", traits=wanted)


class GateTable(TableSettings):
    """It holds the keys that every kind of gate has."""

    kind: str
    """`"pair"`, `"pool"`, `"scores"`, `"table"` or `"context"`."""
    data: Source | None = None  # type: ignore[assignment]
    """Its labelled rows. Without them, the labels come from a queue on `traffic`."""
    target: TargetTable = Field(default_factory=TargetTable)
    """The rates that it promises."""
    prevalence: Rate | None = None
    """The share of positives in real traffic, at which an `error` target is bounded."""
    metric: Metric | None = "cosine"
    """How two vectors are compared."""
    empirical: bool = False
    """Whether to cut at the observed rates, which gives up the guarantee."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of its splits and samples."""
    repeats: Literal["drop", "keep"] = "drop"
    """Whether a row that recurs in `data` counts again."""
    certify_on: Annotated[
        list[Literal["mined", "escalated"]], ONE_OR_MORE, AfterValidator(lambda v: sorted(set(v)))
    ] = []
    """Certify on these rows of review sheets alone, in place of rows that are drawn like traffic."""
    growth_factor: Annotated[float, Field(gt=1)] = 1.25
    """By how much the pool may grow before the gate is stale."""
    per_slice: bool = False
    """Whether each slice is served cuts of its own."""
    allow_truncated: bool = False
    """Whether a row may be accepted although the model has cut its text short."""
    query_type: str | None = None
    """Your name for what the queries are like. A service can state its own, to have it checked."""
    escalation: Literal["human", "reranker", "cross-encoder", "second-signal"] = "human"
    """Where escalated rows go. This is only noted in the record."""
    negatives: str | None = None
    """How the negatives were made. This is only noted in the record."""
    positive: Annotated[list[Text], ONE_OR_MORE] = []
    """The labels that mean yes, in place of 1, true and yes; or a comparison such as `">=4"`."""
    negative: Annotated[list[Text], ONE_OR_MORE] = []
    """The labels that mean no, in place of 0, false and no; or a comparison such as `"<=2"`."""
    require_certified: bool = False
    """Whether a provisional record is refused."""
    require: RequireTable | None = None
    """Limits that a new record must keep to."""
    expectations: str | None = None
    """The file of a Great Expectations suite that `data` must meet."""
    deps: AssetKeys = []
    """The keys of your own Dagster assets that write its labels or its log."""
    promotion: Literal["auto", "manual"] = "auto"
    """With `"manual"`, a new record waits until you promote it."""
    traffic: str | TableSettings | None = None
    """Its log of real requests, for labelling and for the drift checks."""
    audit: str | TableSettings | None = None
    """A file of freshly labelled rows, which the `audit` check reads."""
    second_stage: SecondStageTable | None = None
    """A second opinion on the rows that would be escalated."""
    labels_from: Literal["fallback"] | None = None
    """Makes the gate learn from its fallback's answers."""
    check_share: Annotated[float, Field(gt=0, le=1)] = CHECK_SHARE
    """With `labels_from`, the least chance that a request which would be accepted is checked."""
    feedback_minutes: Annotated[float, Field(ge=0, allow_inf_nan=False)] = FEEDBACK_MINUTES
    """With `labels_from`, how long a check waits for its feedback."""

    @property
    def sources(self) -> list[RowSource]:
        """Return where its own rows lie, if not in a queue."""
        return [self.data] if self.data else []

    @property
    def starts_with_nothing(self) -> bool:
        """Return whether it has a record, and so opens, before its log has a row."""
        return self.labels_from is not None

    @property
    def pool_name(self) -> str | None:
        return getattr(self, "pool", None) or None

    @property
    def sampling(self) -> str | None:
        """The keys that the gate has a value for say how its rows are drawn."""
        keys = {key for key, value in self if value is not None}
        if "rows" in keys:
            return TABLE
        if "labels_from" in keys:
            return FALLBACK
        return FIXED_SAMPLE if "data" in keys else QUEUE

    @property
    def traffic_shows_its_mix(self) -> bool:
        """Return whether the traffic can check the share of positives at which the error rate is bounded."""
        return bool(self.sampling is FIXED_SAMPLE and self.traffic and self.target.error and not self.certify_on)

    @property
    def takes_its_mix_from_traffic(self) -> bool:
        return self.traffic_shows_its_mix and not self.prevalence

    def roles(self, given_vectors: bool, labelled: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the required and the optional columns of its rows."""
        return KINDS[self.kind].roles(given_vectors, labelled)

    def settings(self, pool: PoolTable | None) -> Settings:
        values = self.model_dump(include={field.name for field in fields(Settings)}) | self._derived(pool)
        values["statistic"] = values["statistic"] or "top1"
        values |= {"has_pool": True, "snapshot": pool.snapshot, "turnover": pool.turnover} if pool else {}
        values["sampling"] = self.sampling
        if self.data is None and KINDS[self.kind].texts:
            values["repeats"] = "keep"  # a log counts requests
        values["rejects"] = self.data is None and "frr" in self.target.model_fields_set
        if self.labels_from:
            values["budget"] = self.model_dump(include={"check_share", "feedback_minutes"})
        second = self.second_stage
        return Settings.of({**values, "second_stage": second and ("column" if second.column else "model")})

    def _derived(self, pool: PoolTable | None) -> Json:
        return {}

    def _conflicts(self) -> dict[str, object]:
        """Return a message for each set of keys that do not fit together, and whether this table has it."""
        return {}

    def _queue_conflicts(self) -> dict[str, object]:
        if self.data is not None:
            return {}
        keys = ("prevalence", "certify_on", "empirical", "expectations")
        return {
            "data is missing. Add it; or to label a log, give 'traffic' and an error target.": not self.traffic,
            "without 'data', labels come from a queue, which certifies an error rate and no FAR. "
            "Set target = { error = 0.05 }.": self.target.far or not self.target.error,
            "a queue's labels give no AUC of the log. Remove 'max_auc_drop'.": self.require
            and self.require.max_auc_drop is not None,
            **{f"a gate with no 'data' cannot use '{key}'. Remove it.": getattr(self, key, None) for key in keys},
        }

    def _fallback_conflicts(self) -> dict[str, object]:
        if not self.labels_from:
            keys = sorted({"check_share", "feedback_minutes", "remember", "max_memory"} & self.model_fields_set)
            return {f"'{key}' is for labels_from = \"fallback\". Add that, or remove it.": True for key in keys}
        is_a_folder = isinstance(self.traffic, str) and not re.search(
            r"^https?://|[*?]|\.(csv|jsonl|parquet)$", self.traffic
        )
        return {
            "give 'data' or 'labels_from', not both.": self.data is not None,
            'labels_from needs the place that the service logs to, such as traffic = "log".': not is_a_folder,
            "a gate with labels_from rejects nothing. Remove 'frr' from its target.": "frr"
            in self.target.model_fields_set,
            **{
                f"a gate with labels_from keeps its promise by its checks, and cannot use '{key}'. Remove it.": getattr(
                    self, key
                )
                for key in ("require_certified", "require", "audit", "second_stage", "per_slice")
            },
        }

    @model_validator(mode="before")
    @classmethod
    def _prevalence_may_stand_in_the_target(cls, values: Any) -> Any:
        target = values.get("target") if isinstance(values, dict) else None
        if not (isinstance(target, dict) and "prevalence" in target):
            return values
        if "prevalence" in values:
            raise ValueError("'prevalence' is given twice. Remove it from the target.")
        target = dict(target)
        return {**values, "prevalence": target.pop("prevalence"), "target": target}

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        labels = {"name both the positive and the negative labels.": bool(self.positive) != bool(self.negative)}
        for message, applies in (
            self._fallback_conflicts() | self._queue_conflicts() | self._conflicts() | labels
        ).items():
            if applies:
                raise ValueError(message)
        return self
