"""What a gate has served in a period, its estimated error, and the bound on it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields


@dataclass(slots=True)
class Tally:
    """A check that was drawn with the chance p stands for (1 - p) / p served answers."""

    slack: float = 0.0
    served: int = 0
    checks: int = 0
    verdicts: int = 0  # the checks that stand for served answers and have their feedback
    wrong: float = 0.0  # the answers that the wrong checks stand for
    unchecked: float = 0.0  # the answers that the overdue checks stand for
    cost: float = 0.0  # of every check that is not known to be right

    @classmethod
    def of(cls, parts: Iterable["Tally"]) -> "Tally":
        """The sum. The largest slack is that of the least λ, whose bound holds for the costs of any larger one too."""
        parts = list(parts)
        sums = (sum(getattr(part, field.name) for part in parts) for field in fields(cls)[1:])
        return cls(max((part.slack for part in parts), default=0.0), *sums)

    @property
    def error(self) -> float | None:
        """The estimated share of wrong answers, if any check speaks for them."""
        return min(self.wrong / self.served, 1.0) if self.served and self.verdicts else None

    @property
    def error_bound(self) -> float | None:
        """The bound on that share. It counts the unchecked answers in full."""
        return min((self.cost + self.slack) / self.served, 1.0) if self.served else None
