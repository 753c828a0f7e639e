"""The formulas of the error budget.

Let W be the wrong answers served, and C the cost of the wrong checks. A wrong request multiplies e^(λ(W - C)) by e^λ
if it is served and by e^(-λ cost) if it is checked, and the cost is set so that this is 1 on average. By Ville's
inequality, W <= C + ln(1/δ) / λ from any given moment on. Only the draws are random, so the traffic may do anything.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from gatecal.record.learning import CHECK_SHARE, FEEDBACK_MINUTES
from gatecal.record.parts import not_none
from gatecal.record.settings import Settings

_MOST_PRICED = 0.9  # With a higher share, a full budget would be under 1. More checks are always safe.
# The cut aims at these shares of the target.
AIM_WHEN_FULL = 0.8
AIM_WHEN_EMPTY = 0.55


@dataclass(frozen=True)
class Terms:
    """A gate's settings, and what follows from them. As an event, it changes the settings of a budget."""

    error: float = 0.05
    risk: float = 0.05
    check_share: float = CHECK_SHARE
    feedback_minutes: float = FEEDBACK_MINUTES

    def __post_init__(self) -> None:
        is_possible = {"error": 0 < self.error < 1, "risk": 0 < self.risk < 1, "check_share": 0 < self.check_share <= 1}
        for name in (name for name in is_possible if not is_possible[name]):
            raise ValueError(f"{name} is {getattr(self, name)}. Give a share above 0 and below 1.")

    @classmethod
    def of(cls, settings: Settings) -> "Terms":
        return cls(not_none(settings.target.error), round(1 - settings.target.confidence, 12), **settings.budget)

    @cached_property
    def rate(self) -> float:
        """This is λ."""
        share = min(self.check_share, _MOST_PRICED)
        return math.log((1 - share * math.exp(-0.4)) / (1 - share))

    @cached_property
    def full(self) -> float:
        return 2 / self.rate

    @cached_property
    def slack(self) -> float:
        """By how many the wrong answers may pass the cost of the wrong checks, through bad luck."""
        return -math.log(self.risk) / self.rate

    def allowance(self, processes: int = 1) -> float:
        """The wrong answers on top of the target. Between two looks, each process can spend the budget once."""
        return processes * self.full + self.slack

    def cost(self, chance: float) -> float:
        """What a wrong check costs, if it was drawn with this chance."""
        return -math.log((1 - (1 - chance) * math.exp(self.rate)) / chance) / self.rate

    def chance(self, balance: float) -> float:
        """The least chance of a check at which a wrong one costs at most a third of the balance."""
        if balance < 1:
            return 1.0
        growth = math.exp(self.rate)
        return max(self.check_share, (growth - 1) / (growth - math.exp(-self.rate * balance / 3)))

    def aim(self, balance: float) -> float:
        """The expected error that the cut is set for."""
        return self.error * (AIM_WHEN_EMPTY + (AIM_WHEN_FULL - AIM_WHEN_EMPTY) * max(balance, 0) / self.full)
