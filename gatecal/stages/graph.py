"""Every stage from a gate's rows to its scores. Cache keys, Dagster's assets and lineage all follow from this."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from gatecal.base.digests import Json
from gatecal.encoders.base import DOCUMENT
from gatecal.errors import DamagedError
from gatecal.kinds.registry import KINDS
from gatecal.record.sampling import FIXED_SAMPLE
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.store.artifacts import Artifact, Store
from gatecal.store.layout import artifact_key

if TYPE_CHECKING:
    from gatecal.stages.inputs import GateInputs

SCRIPTS_RULE = "scripts"


class Stage(NamedTuple):
    folder: str  # under artifacts/ in the store
    asset: str  # its Dagster asset, which the first stage that names it describes
    description: str = ""
    applies: Callable[["GateInputs"], object] = lambda _: True
    inputs: Mapping[str, str] = {}  # the stages that it reads, under the names that its manifest gives them
    settings: tuple[str, ...] = ()  # its builder sees these and its inputs' settings; all others have their defaults
    extra: Callable[["GateInputs"], Json] = lambda _: {}  # further parameters
    is_built: bool = True  # The engine builds it. Otherwise the project gives it.
    version: str = ""  # its entry in VERSIONS, where that is not its own name


def _searches(gate: "GateInputs") -> bool:
    return KINDS[gate.settings.kind].searches_pool


def _has_a_pool(gate: "GateInputs") -> bool:
    return _searches(gate) and gate.has("pool")


def _learns(gate: "GateInputs") -> bool:
    return gate.settings.statistic == LEARNED and not KINDS[gate.settings.kind].trains_its_own_score


def _comes_with_labels(gate: "GateInputs") -> bool:
    """Only then can a stage train on them. Labels that are given later are no input of any stage."""
    return gate.settings.sampling is FIXED_SAMPLE


def _starts_from_its_pool(gate: "GateInputs") -> bool:
    """A labelled file can choose among the plain statistics by itself."""
    chooses = gate.settings.statistic == "auto" and not _comes_with_labels(gate)
    return _searches(gate) and (_learns(gate) or chooses)


def _scripts_rule(gate: "GateInputs") -> Json:
    """Return the version of the rule for texts that are spelled out. Rows in Latin script keep their keys."""
    return {SCRIPTS_RULE: 1} if gate.has_other_scripts else {}


def _named(*stages: str) -> dict[str, str]:
    return {name: name for name in stages}


STAGES = {
    "labels": Stage(
        "snapshots",
        "gates/labels",
        "A validated copy of the gate's labelled rows, keyed by their content.",
        is_built=False,
    ),
    "judgements": Stage(
        "judgements",
        "gates/labels",
        "The labels that the queue's rows have been given so far.",
        applies=lambda gate: gate.has("judgements"),
        inputs=_named("labels"),
        is_built=False,
    ),
    "against": Stage("snapshots", "gates/rows", applies=lambda gate: gate.has("against"), is_built=False),
    "candidates": Stage(
        "candidates",
        "gates/candidates",
        "The pairs of rows that may be the same thing, with their signals. Only new and edited rows are scored.",
        applies=lambda gate: gate.has("candidates"),
        inputs=_named("labels", "against"),
        is_built=False,
    ),
    "teaching": Stage("judgements", "gates/labels", applies=lambda gate: gate.has("teaching"), is_built=False),
    "model": Stage(
        "models",
        "models/",
        "The embedding model at its resolved revision, with all that shapes its vectors.",
        applies=lambda gate: gate.has("model"),
        is_built=False,
    ),
    "label_embeddings": Stage(
        "embeddings",
        "gates/embeddings",
        "A vector for each text of the gate's rows. Those that the model has seen before come from the cache.",
        applies=lambda gate: gate.has("model"),
        inputs={"snapshot": "labels", "model": "model"},
        extra=lambda gate: {"prefix": gate.prefix},
        version="embeddings",
    ),
    "readability": Stage(
        "readability",
        "gates/embeddings",
        applies=lambda gate: gate.checks_readability,
        inputs={"snapshot": "labels", "model": "model"},
        extra=_scripts_rule,
    ),
    "pool": Stage(
        "snapshots",
        "pools/snapshot",
        "A validated copy of the pool's items, keyed by their content. It stores only the rows that are new.",
        applies=_has_a_pool,
        is_built=False,
    ),
    "pool_embeddings": Stage(
        "embeddings",
        "pools/embeddings",
        "A vector for each item. A grown pool embeds only its new rows.",
        applies=_has_a_pool,
        inputs={"snapshot": "pool", "model": "model"},
        extra=lambda gate: {"prefix": gate.model.prefix(DOCUMENT)},
        version="embeddings",
    ),
    "index": Stage(
        "indexes",
        "pools/index",
        "The index as configured, since that is what production searches.",
        applies=_has_a_pool,
        inputs=_named("pool_embeddings"),
        settings=("index", "search", "metric"),
        extra=lambda gate: (
            {"store": [gate.store_index.settings, gate.store_index.answers]} if gate.asks_the_store else {}
        ),
    ),
    "passages": Stage(
        "passages",
        "pools/passages",
        "The pool's term statistics, and a vector for each window of a passage that is too long for the model.",
        applies=lambda gate: _has_a_pool(gate) and KINDS[gate.settings.kind].selects_passages,
        inputs=_named("pool", "model", "pool_embeddings"),
    ),
    "temperature": Stage(
        "temperatures",
        "pools/temperature",
        "The attention temperature at which the pool's items predict each other best. It needs no labels.",
        applies=lambda gate: _searches(gate) and gate.settings.derives_a_temperature,
        inputs=_named("pool_embeddings"),
        settings=("k",),
    ),
    "answer_space": Stage(
        "answer_spaces",
        "pools/answer_space",
        "What the pool's own answers teach a learned score: a whitening, each answer's centre and a probe.",
        # A masked query's own item would be among what this is fitted on, and give its answer away.
        applies=lambda gate: _searches(gate) and _learns(gate) and gate.settings.in_pool != "mask",
        inputs=_named("pool_embeddings"),
    ),
    "lesson": Stage(
        "lessons",
        "pools/lesson",
        "The score that the pool's own items teach when some are held out. It needs no labels.",
        applies=_starts_from_its_pool,
        inputs=_named("pool_embeddings", "temperature"),
        settings=("k", "beta", "in_pool"),
    ),
    "scores": Stage(
        "scores",
        "gates/scores",
        "A score for each of the gate's rows, and which of them may certify.",
        inputs=_named(
            "labels",
            "model",
            "label_embeddings",
            "readability",
            "pool",
            "pool_embeddings",
            "index",
            "temperature",
            "answer_space",
            "candidates",
            "teaching",
        ),
        settings=(
            "kind",
            "metric",
            "statistic",
            "k",
            "beta",
            "seed",
            "repeats",
            "in_pool",
            "certify_on",
            "second_stage",
            "signals",
            "per_answer",
            "matching",
        ),
    ),
    "learned": Stage(
        "learned",
        "gates/learned",
        "A score that is fitted on the signals of the rows that do not certify.",
        applies=lambda gate: _learns(gate) and _comes_with_labels(gate),
        inputs=_named("scores", "lesson"),
    ),
    "signals": Stage(
        "signals",
        "gates/signals",
        "What the words of each row of the queue tell a learned score.",
        applies=lambda gate: _learns(gate) and not _comes_with_labels(gate),
        inputs=_named("scores", "lesson"),
    ),
    "second_model": Stage(
        "models", "gates/second_stage", applies=lambda gate: gate.has("second_model"), is_built=False
    ),
    "second_scores": Stage(
        "scores",
        "gates/second_stage",
        "The second stage's score for each row that the first stage escalates.",
        applies=lambda gate: gate.settings.second_stage and not KINDS[gate.settings.kind].trains_its_own_score,
        inputs=_named("scores", "learned", "second_model"),
        settings=(
            "target",
            "empirical",
            "headroom",
            "growth_factor",
            "lower_is_better",
            "prevalence",
            "allow_truncated",
            "sampling",
        ),
        extra=lambda gate: _scripts_rule(gate) if gate.has("second_model") else {},
    ),
    "feedback": Stage(
        "feedback",
        "gates/feedback",
        "The fallback's answers: the stretch of the gate's ledger that a record is fitted on.",
        applies=lambda gate: gate.has("feedback"),
        is_built=False,
    ),
    "features": Stage(
        "features",
        "gates/features",
        "A vector, or a row of signals, for each piece of feedback. Only new pieces are embedded.",
        applies=lambda gate: gate.has("feedback"),
        inputs=_named("feedback", "model"),
        settings=("kind", "metric", "statistic", "signals", "allow_truncated", "lower_is_better", "declared_space"),
    ),
    "memory": Stage(
        "memories",
        "gates/memory",
        "The requests that the gate remembers beside its pool, and its probability that an answer is right.",
        applies=lambda gate: gate.has("feedback"),
        inputs=_named("model", "feedback", "features", "pool", "pool_embeddings"),
        settings=("max_memory",),
    ),
}

# What else a record names: where the snapshots' rows stood, and the traffic at calibration.
PROVENANCE = {f"{name}_source": "sources" for name in ("labels", "pool", "log", "against")} | {"traffic": "snapshots"}
FOLDERS = {name: stage.folder for name, stage in STAGES.items()} | PROVENANCE


def stage_of(kind: str, name: str) -> Stage:
    """Return a stage as a kind of gate takes it."""
    stage = STAGES[name]
    if name != "scores":
        return stage
    own = KINDS[kind]
    inputs = {**stage.inputs, **_named(*own.further_inputs)}
    return stage._replace(inputs=inputs, settings=(*stage.settings, *own.further_settings))


def stored(store: Store, name: str, key: str) -> Artifact:
    """Return an artifact that a record names, and that cannot be done without."""
    if artifact := store.find(FOLDERS[name], key):
        return artifact
    raise DamagedError(
        f"{store.storage.name(artifact_key(FOLDERS[name], key))} is missing or damaged. "
        "`gatecal verify` names the file, and `gatecal run` rebuilds what today's inputs give."
    )


def stored_inputs(store: Store, record: Record) -> dict[str, Artifact]:
    return {name: stored(store, name, key) for name, key in record.inputs.items()}


def queue_folder_of(store: Store, record: Record) -> str:
    """Return the name of the folder with the queue that a record was made from."""
    source = stored(store, "labels_source", record.provenance.labels_source)
    return PurePosixPath(source.meta["files"][0]["path"]).parent.name
