"""The keys of each kind of gate, and the project file that holds such gates."""

from typing import Annotated, Literal, Self

from pydantic import Field, SerializeAsAny, create_model, model_validator

from gatecal.base.digests import Json
from gatecal.base.roles import RELEVANT
from gatecal.base.sections import ONE_OR_MORE, Count, Rate, Section, Text, one_of, suggest
from gatecal.base.texts import plain
from gatecal.encoders.backends import AnyModel
from gatecal.errors import InputError
from gatecal.kinds.base import GateKind
from gatecal.kinds.registry import KINDS
from gatecal.project.settings import GateTable, PoolTable, ProjectOptions, TargetTable
from gatecal.record.learning import MAX_MEMORY
from gatecal.record.sampling import QUESTION_QUEUE, QUESTIONS
from gatecal.record.settings import LEARNED, Metric
from gatecal.scoring.statistics import STATISTICS
from gatecal.sources.settings import OneOrSeveral, TableSettings
from gatecal.sources.spec import RowSource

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

FieldNames = Annotated[list[Annotated[str, Field(min_length=1)]], ONE_OR_MORE, Field(max_length=MOST_FIELDS)]


class PairGate(GateTable):
    statistic: Literal["learned"] | None = None
    """Learns a score from the labels, in place of the cosine."""
    model: str | None = None
    """The name of its `[models.NAME]` table, if there are several."""
    pool: str | None = None
    """The pool that its pairs come from. Changes to that then make the gate stale."""
    snapshot: Text | None = None
    """Your own name for the corpus that its pairs come from."""

    def _conflicts(self) -> dict[str, object]:
        return {
            "give 'snapshot' or 'pool', not both.": self.snapshot and self.pool,
            'learned needs metric = "cosine".': self.statistic and self.metric != "cosine",
        }


class PoolGate(GateTable):
    pool: str = ""
    """The name of its `[pools.NAME]` table. Only a gate that learns from its fallback may have none."""
    statistic: str = "top1"
    """How a query's nearest items become one score."""
    k: Annotated[int, Field(ge=2, le=1000)] = 20
    """How many nearest items the statistic reads."""
    beta: Annotated[float, Field(gt=0)] | Literal["auto", "per-query"] = "auto"
    """The temperature of the statistic's softmax: a number, `"auto"` or `"per-query"`."""
    per_answer: bool = False
    """Whether each served answer gets an offset to the cut."""
    in_pool: Literal["drop", "mask"] = "drop"
    """Whether a query that is in the pool is left out, or is kept and hidden from itself."""
    headroom: bool = False
    """Whether the FAR target should still hold once the pool has grown by `growth_factor`."""
    model: str | None = None
    """The name of its `[models.NAME]` table, if it has no pool."""
    remember: bool = True
    """With `labels_from`, whether it also searches the requests that the fallback has answered."""
    max_memory: Count = MAX_MEMORY
    """With `labels_from`, the most requests that it remembers."""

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
    metric: Metric | None = None
    """The metric of your scores, if you want their range checked or a threshold exported."""
    lower_is_better: bool = False
    """Whether the scores are distances."""
    statistic: Literal["learned"] | None = None
    """Learns a score from `signals`."""
    signals: Annotated[list[Annotated[str, Field(min_length=1)]], ONE_OR_MORE, Field(max_length=200)] = []
    """The columns to learn from, the best first."""
    space_version: Text | None = None
    """Your own name for the model behind the scores. A new name makes the gate stale."""
    snapshot: Text | None = None
    """Your own name for the corpus behind the scores. A new name makes the gate stale."""
    pool_size: Count | None = None
    """The size of that corpus, whose growth makes the gate stale."""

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
    """The table to merge: a file or a live store, or a list or a table of several."""
    fields: FieldNames = []
    """The columns to compare. By default these are all but the id."""
    must_agree: FieldNames = []
    """The fields in which the rows of one cluster never differ."""
    against: str | TableSettings | None = None
    """Another table, whose rows are matched with these."""
    against_columns: dict[str, str] | list[str] = {}
    """That table's names for the id and the fields, where they differ."""
    one_to_one: bool | None = None
    """Whether each row of `against` is matched at most once. By default it is."""
    model: str | None = None
    """The name of a `[models.NAME]` table, with which running text is embedded."""
    embed: bool | None = None
    """Whether running text is embedded. By default it is where the training labels show a gain."""
    metric: Metric | None = None
    target: TargetTable = Field(default_factory=lambda: TargetTable(error=0.05))
    """The share of the merged rows that may be wrong."""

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
    """The name of the pool of passages. Leave it out for the candidates of your own retriever."""
    model: str | None = None
    """The name of its `[models.NAME]` table, if it has no pool."""
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many of the pool's passages are a question's candidates."""
    lower_is_better: bool = False
    """Whether your own retriever's scores are distances."""
    target: ContextTarget = Field(default_factory=ContextTarget)
    """The share of the questions that may lose their passage."""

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
