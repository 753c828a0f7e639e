"""The seam for kinds of gate: which columns one has, and how its rows become scores. Each is listed in registry.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from gatecal.base.roles import SHEET_MARK, required_and_optional
from gatecal.errors import InputError

if TYPE_CHECKING:  # a project file is read without loading NumPy
    from gatecal.base.arrays import Floats
    from gatecal.stats.attention import Neighbourhood


class ScorerInput(NamedTuple):
    """It holds what is known about some rows. Each kind of gate reads one field."""

    sides: Sequence["Floats"] = ()  # the vectors of a pair's two texts
    near: "Neighbourhood | None" = None  # a query's nearest pool items
    given: "Floats | None" = None  # another engine's scores


PoolStatistic = Callable[["Neighbourhood"], "Floats"]


class GateKind:
    texts: ClassVar[tuple[str, ...]] = ()  # the roles of a row's texts; they also tell whether two rows are one
    searches_pool: ClassVar[bool] = False
    merges_rows: ClassVar[bool] = False
    selects_passages: ClassVar[bool] = False  # Then it is called with `select`, and reads each passage to its end.
    can_hold: ClassVar[bool] = True  # Then a record may go on with its own inputs after those have changed.
    may_accept_nothing: ClassVar[bool] = False  # Then a certified record that accepts no row is healthy.
    trains_its_own_score: ClassVar[bool] = False  # Then the stages of a learned score do not apply to it.
    # Records that share these inputs are versions of one calibration, and only the pool or the table has changed.
    lasting_inputs: ClassVar[tuple[str, ...]] = ("labels", "judgements", "model", "second_model")
    # Its scores depend on these stages and settings too.
    further_inputs: ClassVar[tuple[str, ...]] = ()
    further_settings: ClassVar[tuple[str, ...]] = ()
    sheet_label: ClassVar[str] = "1 if accepting is right, or 0"  # what a labeller writes
    refusals: ClassVar[Mapping[str, str]] = {}  # For each thing that it cannot do, this has a message about {gate}.

    def check_it_can(self, action: str, gate: str) -> None:
        if action in self.refusals:
            raise InputError(self.refusals[action].format(gate=gate))

    @property
    def has_pairs(self) -> bool:
        return len(self.texts) == 2

    @property
    def task(self) -> str:
        """Return what its texts are embedded as."""
        return "query" if self.searches_pool else "pair"

    def roles(self, given_vectors: bool, labelled: bool = False) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the required and the optional columns of its rows."""
        required, optional = required_and_optional(self.texts, given_vectors) if self.texts else (("score",), ())
        about = ("negative_type", "group", SHEET_MARK, *["answer"] * self.searches_pool)
        return ((*required, "label"), (*optional, "slice", *about)) if labelled else (required, (*optional, "slice"))

    def score(self, rows: ScorerInput, metric: str, statistic: PoolStatistic) -> "Floats":
        raise NotImplementedError
