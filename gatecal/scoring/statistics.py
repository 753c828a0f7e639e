"""The pool statistics: each turns a query's nearest items into one number."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # the runtime knows the statistics without loading NumPy
    from gatecal.base.arrays import Floats
    from gatecal.stats.attention import Neighbourhood


class Statistic(NamedTuple):
    formula: str  # This is its key in the FORMULAS of stats/attention.py.
    uses_beta: bool = False
    uses_vectors: bool = False
    uses_answers: bool = False  # It does so only where the pool has them.
    needs_answers: bool = False
    reads: str = "all"  # of the k neighbours; or "first", or "to the rival": up to the first with another answer
    automatic: bool = False  # whether "auto" may pick it; changing this takes a new version of the scores stage

    def compute(self, near: "Neighbourhood", beta: "float | Floats") -> "Floats":
        """Return the statistic of each query, or NaN for one that has no neighbour."""
        import numpy as np

        from gatecal.stats.attention import FORMULAS

        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(np.isfinite(near.similarities[:, 0]), FORMULAS[self.formula](near, beta), np.nan)


STATISTICS = {
    "top1": Statistic("top1", reads="first", automatic=True),
    "first_contact": Statistic("first_contact", uses_beta=True, uses_vectors=True, automatic=True),
    "entropy": Statistic("entropy", uses_beta=True, automatic=True),
    "ratio": Statistic("ratio", uses_answers=True, reads="to the rival", automatic=True),
    "support": Statistic("support", uses_beta=True, uses_answers=True, needs_answers=True, automatic=True),
    "settled": Statistic("settled", uses_beta=True, uses_vectors=True),
    # It has no formula: it is fitted on labels, and scoring/learned.py applies it.
    "learned": Statistic("", uses_beta=True, uses_vectors=True, uses_answers=True),
}


def uses_beta(name: str | None) -> bool:
    return name in STATISTICS and STATISTICS[name].uses_beta


def available(has_answers: bool) -> list[str]:
    return [name for name, statistic in STATISTICS.items() if has_answers or not statistic.needs_answers]
