"""The tables of gatecal.toml. Those of models and sources are defined beside their backends."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, SerializeAsAny, create_model, field_validator, model_validator

from gatecal.base.digests import Json
from gatecal.base.roles import RELEVANT
from gatecal.base.sections import ONE_OR_MORE, Column, Count, Rate, Section, Text, one_of, suggest
from gatecal.base.texts import plain
from gatecal.encoders.backends import AnyModel
from gatecal.encoders.base import EmbeddingModel
from gatecal.encoders.judge.settings import JudgeSettings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.encoders.transformer.settings import TransformerSettings
from gatecal.errors import InputError
from gatecal.kinds.base import GateKind
from gatecal.kinds.registry import KINDS
from gatecal.record.learning import CHECK_SHARE, FEEDBACK_MINUTES, MAX_MEMORY
from gatecal.record.sampling import FALLBACK, FIXED_SAMPLE, QUESTION_QUEUE, QUESTIONS, QUEUE, TABLE
from gatecal.record.settings import LEARNED, Metric, Settings
from gatecal.scoring.statistics import STATISTICS
from gatecal.sources.settings import OneOrSeveral, Source, TableSettings
from gatecal.sources.spec import Limits, RowSource
from gatecal.store.layout import DEFAULT_STORE

_JUDGE_KEYS = {"base_url", "api_key_env", "api_version", "prompt", "max_calls"}

_KEYS_OF_A_TABLE = {
    *("kind", "columns", "header", "encoding", "table", "target", "seed", "positive", "negative"),
    *("require_certified", "require", "deps", "promotion"),
}
_KEYS_OF_A_CONTEXT = {
    *("kind", "data", "columns", "header", "encoding", "table", "join", "target", "seed", "positive", "negative"),
    *("repeats", "growth_factor", "query_type", "require_certified", "expectations", "deps", "promotion"),
    *("traffic", "second_stage"),
}
MOST_FIELDS = 50

Share = Annotated[float, Field(ge=0, le=1)]
FieldNames = Annotated[list[Annotated[str, Field(min_length=1)]], ONE_OR_MORE, Field(max_length=MOST_FIELDS)]


def _asset_key(key: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", key, re.ASCII):
        raise ValueError(f'{key!r} is no Dagster asset key. Write one like "warehouse/faq".')
    return key


AssetKeys = Annotated[list[Annotated[str, AfterValidator(_asset_key)]], ONE_OR_MORE]


class ProjectOptions(Section):
    store: str = DEFAULT_STORE
    schedule: str = "0 3 * * *"
    timezone: str = "UTC"
    sensor_interval: Count = 30
    max_runs: Count = 2
    keep_records: Count = 30
    notify: Annotated[str, Field(pattern=r"^(https?://|\$\{)")] | None = None
    notify_format: Literal["json", "slack", "discord", "teams"] | None = None
    dask: str | None = None
    publish: Annotated[str, Field(min_length=1)] | None = None
    limits: Limits = Field(default_factory=Limits)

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
    snapshot: Text | None = None
    index: str = "Flat"
    search: str | None = None
    churn: Share = 0.0
    turnover: bool = False
    expectations: str | None = None
    deps: AssetKeys = []


class TargetTable(Section):
    far: Rate | None = 0.05
    frr: Rate = 0.05
    error: Rate | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95

    @model_validator(mode="before")
    @classmethod
    def _error_drops_default_far(cls, values: Any) -> Any:
        return {"far": None, **values} if isinstance(values, dict) and values.get("error") else values


class RequireTable(Section):
    max_escalated: Share | None = None
    min_coverage: Share | None = None
    max_coverage_drop: Share | None = None
    max_auc_drop: Share | None = None


class SecondStageTable(Section):
    model: str | None = None
    revision: Text | None = None
    label: str | None = None
    activation: Literal["sigmoid", "softmax"] | None = None
    precision: Literal["float32", "int8"] | None = None  # With either, the model's ONNX export is run.
    column: Column | None = None
    judge: Annotated[str, Field(min_length=1)] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_version: Text | None = None
    prompt: str | None = None
    max_calls: Count | None = None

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
    data: Source | None = None  # type: ignore[assignment] # without it, the labels come from a queue
    target: TargetTable = Field(default_factory=TargetTable)
    prevalence: Rate | None = None
    metric: Metric | None = "cosine"
    empirical: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    repeats: Literal["drop", "keep"] = "drop"
    certify_on: Annotated[
        list[Literal["mined", "escalated"]], ONE_OR_MORE, AfterValidator(lambda v: sorted(set(v)))
    ] = []
    growth_factor: Annotated[float, Field(gt=1)] = 1.25
    per_slice: bool = False
    allow_truncated: bool = False
    query_type: str | None = None
    escalation: Literal["human", "reranker", "cross-encoder", "second-signal"] = "human"
    negatives: str | None = None
    positive: Annotated[list[Text], ONE_OR_MORE] = []
    negative: Annotated[list[Text], ONE_OR_MORE] = []
    require_certified: bool = False
    require: RequireTable | None = None
    expectations: str | None = None
    deps: AssetKeys = []
    promotion: Literal["auto", "manual"] = "auto"
    traffic: str | TableSettings | None = None
    audit: str | TableSettings | None = None
    second_stage: SecondStageTable | None = None
    labels_from: Literal["fallback"] | None = None
    check_share: Annotated[float, Field(gt=0, le=1)] = CHECK_SHARE
    feedback_minutes: Annotated[float, Field(ge=0, allow_inf_nan=False)] = FEEDBACK_MINUTES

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


class PairGate(GateTable):
    statistic: Literal["learned"] | None = None
    model: str | None = None
    pool: str | None = None
    snapshot: Text | None = None

    def _conflicts(self) -> dict[str, object]:
        return {
            "give 'snapshot' or 'pool', not both.": self.snapshot and self.pool,
            'learned needs metric = "cosine".': self.statistic and self.metric != "cosine",
        }


class PoolGate(GateTable):
    pool: str = ""
    statistic: str = "top1"
    k: Annotated[int, Field(ge=2, le=1000)] = 20
    beta: Annotated[float, Field(gt=0)] | Literal["auto", "per-query"] = "auto"
    per_answer: bool = False
    in_pool: Literal["drop", "mask"] = "drop"
    headroom: bool = False
    model: str | None = None
    remember: bool = True
    max_memory: Count = MAX_MEMORY

    def _derived(self, pool: PoolTable | None) -> Json:
        if self.labels_from:  # It searches its own copy of the pool, exactly.
            return {"max_memory": self.max_memory if self.remember else 0}
        return {"max_memory": 0, **(pool.model_dump(include={"index", "search"}) if pool else {})}

    def _conflicts(self) -> dict[str, object]:
        name = self.statistic
        known = [*STATISTICS, "auto"]
        return {
            "a pool gate needs 'pool', the name of a [pools.NAME] table.": not (
                self.pool or (self.labels_from and self.remember)
            ),
            "a pool gate uses the model of its pool. Remove 'model'.": self.model and self.pool,
            f"there is no statistic '{name}'. {suggest(name, known)}": name not in known,
            f'{name} needs metric = "cosine".': name != "top1" and self.metric != "cosine",
            "headroom needs the top1 statistic and a far target. Remove it.": self.headroom
            and (name != "top1" or self.target.far is None),
            "give per_slice or per_answer, not both.": self.per_slice and self.per_answer,
            "only a pair gate has mined rows: for a pool gate, `mine` draws from traffic, and such rows certify by "
            "themselves. Remove 'mined'.": "mined" in self.certify_on,
        }


class ScoresGate(GateTable):
    metric: Metric | None = None  # scores from another engine have one only where their owner declares it
    lower_is_better: bool = False
    statistic: Literal["learned"] | None = None
    signals: Annotated[list[Annotated[str, Field(min_length=1)]], ONE_OR_MORE, Field(max_length=200)] = []
    space_version: Text | None = None
    snapshot: Text | None = None
    pool_size: Count | None = None

    def _derived(self, pool: PoolTable | None) -> Json:
        declared = {"declared_space": self.space_version, "declared_pool_size": self.pool_size}
        learned = {"statistic": LEARNED, "signals": list(dict.fromkeys(self.signals))} if self.signals else {}
        return {**declared, **learned, "has_pool": bool(self.pool_size)}

    def _conflicts(self) -> dict[str, object]:
        cross_encoder = self.second_stage and not self.second_stage.column
        return {
            "a scores gate has no texts for a cross-encoder or a judge. Use 'column'.": cross_encoder,
            'learned needs the columns to learn from, such as signals = ["bm25", "cosine"].': self.statistic
            and not self.signals,
            "the label cannot be a signal. Remove it from 'signals'.": self.columns.get("label", "label")
            in self.signals,
        }


class TableGate(GateTable):
    rows: SerializeAsAny[OneOrSeveral]
    fields: FieldNames = []
    must_agree: FieldNames = []
    against: str | TableSettings | None = None
    against_columns: dict[str, str] | list[str] = {}
    one_to_one: bool | None = None
    model: str | None = None
    embed: bool | None = None
    metric: Metric | None = None
    target: TargetTable = Field(default_factory=lambda: TargetTable(error=0.05))

    @model_validator(mode="after")
    def _what_must_agree_is_compared(self) -> Self:
        if self.fields:
            self.fields.extend(name for name in self.must_agree if plain(name) not in map(plain, self.fields))
        return self

    @property
    def sources(self) -> list[RowSource]:
        return [self.rows, *([other.data] if (other := self.other_table) else [])]

    @property
    def other_table(self) -> TableSettings | None:
        return TableSettings.model_validate({"data": self.against}) if isinstance(self.against, str) else self.against

    def _derived(self, pool: PoolTable | None) -> Json:
        keys = {"fields", "must_agree", "against_columns", "model", "embed"}
        matching = self.model_dump(include=keys, exclude_defaults=True)
        matching["one_to_one"] = bool(self.against) and self.one_to_one is not False
        return {"statistic": LEARNED, "matching": matching}

    def _queue_conflicts(self) -> dict[str, object]:
        return {}

    def _conflicts(self) -> dict[str, object]:
        own = set(TableGate.model_fields) - set(GateTable.model_fields)
        unused = sorted(self.model_fields_set - own - _KEYS_OF_A_TABLE)
        return {
            **{f"a table gate cannot use '{key}'. Remove it.": True for key in unused},
            "a table gate bounds the share of merged rows that are wrong, and no other rate. Set "
            "target = { error = 0.05 }.": not self.target.error
            or self.target.far
            or "frr" in self.target.model_fields_set,
            "`columns` names only the id of a table. List the columns to compare in 'fields'.": set(self.columns)
            - {"id"},
            "a field is named twice. Remove one.": len(set(self.fields)) < len(self.fields),
            "'against_columns' and 'one_to_one' are for a gate with 'against'.": not self.against
            and (self.against_columns or self.one_to_one is not None),
        }


class ContextTarget(TargetTable):
    far: Rate | None = None


class ContextGate(GateTable):
    pool: str | None = None
    model: str | None = None
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    lower_is_better: bool = False
    target: ContextTarget = Field(default_factory=ContextTarget)

    @property
    def sampling(self) -> str:
        return QUESTION_QUEUE if self.data is None else QUESTIONS

    def roles(self, given_vectors: bool, labelled: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        if given_vectors:
            raise InputError("a context gate needs a model that embeds texts, since it is asked with a question's.")
        if not labelled:
            return ("text",), ("group",)
        return (
            (("text", RELEVANT), ("group", "grade"))
            if self.pool
            else (("text", "document", "label"), ("group", "score"))
        )

    def _derived(self, pool: PoolTable | None) -> Json:
        if pool and pool.turnover:
            raise InputError("a context gate's labels name passages, so its pool cannot have `turnover`. Set `churn`.")
        matching = {"scores_are_distances": True} if self.lower_is_better else {}
        own = {"statistic": None, "lower_is_better": False, "allow_truncated": True, "matching": matching}
        return own | (pool.model_dump(include={"index", "search"}) if pool else {})

    def _queue_conflicts(self) -> dict[str, object]:
        return {"data is missing. Add it; or to label a log, give 'traffic'.": self.data is None and not self.traffic}

    def _conflicts(self) -> dict[str, object]:
        own = set(ContextGate.model_fields) - set(GateTable.model_fields)
        unused = sorted(self.model_fields_set - own - _KEYS_OF_A_CONTEXT)
        return {
            **{f"a context gate cannot use '{key}'. Remove it.": True for key in unused},
            "a context gate bounds the share of questions that lose their passage, and no other rate. Set "
            "target = { frr = 0.05 }.": self.target.far or self.target.error,
            "a context gate uses the model of its pool. Remove 'model'.": self.model and self.pool,
            "'traffic' needs a 'pool' in which to find each question's candidates.": self.traffic and not self.pool,
            "'lower_is_better' is about the `score` of your own retriever. Remove it, or 'pool'.": self.pool
            and self.lower_is_better,
            "a context gate's second stage is a cross-encoder: give its 'model'.": self.second_stage
            and not self.second_stage.model,
        }


_OWN_KEYS: dict[str, type[GateTable]] = {"table": TableGate, "context": ContextGate}


def _table_of(name: str, kind: GateKind) -> type[GateTable]:
    """A kind of gate takes the keys that suit what it reads."""
    keys: type[GateTable] = PoolGate if kind.searches_pool else PairGate if kind.texts else ScoresGate
    keys = _OWN_KEYS.get(name, keys)
    return create_model(keys.__name__, __base__=keys, kind=(str, name))


GATES = [_table_of(name, kind) for name, kind in KINDS.items()]


class ProjectTables(Section):
    project: ProjectOptions = Field(default_factory=ProjectOptions)
    models: dict[str, AnyModel] = {}
    pools: dict[str, PoolTable] = {}
    gates: dict[str, Annotated[GateTable, one_of(GATES, "kind")]] = {}
