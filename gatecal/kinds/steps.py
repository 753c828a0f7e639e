"""The steps that a kind of gate takes in its own way. They are loaded on first use, since they need pandas."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gatecal.base.digests import Json
from gatecal.kinds.base import GateKind
from gatecal.kinds.registry import Contexts, Tables
from gatecal.labels.judgements import Judgements
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.stages.inputs import GateInputs
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:
    from gatecal.scoring.decider import Decider
    from gatecal.scoring.scored_rows import ScoredRows

Builder = Callable[[GateInputs, Path], Json]


class OwnSteps(NamedTuple):
    builders: Mapping[str, Builder] = {}  # by the name of their stage
    labelled_rows: Callable[[Artifact, Settings, Judgements], "ScoredRows"] | None = None  # from its `scores`
    served_files: Callable[[Store, Record, Path], dict[str, Path]] | None = None  # what `ask` needs of a record
    scored_as: Callable[[GateInputs, Record], "ScoredRows"] | None = None  # its rows, with a record's own score
    decider: Callable[[GateInputs, "Decider"], "Decider"] | None = None  # from the plain one


def _of_a_table() -> OwnSteps:
    from gatecal.kinds.table.published_files import table_files
    from gatecal.kinds.table.scores_stage import labelled_table, score_table

    return OwnSteps({"scores": score_table}, labelled_table, table_files)


def _of_a_context() -> OwnSteps:
    from gatecal.kinds.context import stages

    builders = {"passages": stages.read_passages, "scores": stages.score_questions}
    return OwnSteps(builders, stages.labelled_questions, stages.context_files, stages.scored_as, stages.context_decider)


_LOADERS: dict[type[GateKind], Callable[[], OwnSteps]] = {Tables: _of_a_table, Contexts: _of_a_context}


def own_steps(kind: GateKind) -> OwnSteps:
    return _LOADERS.get(type(kind), OwnSteps)()
