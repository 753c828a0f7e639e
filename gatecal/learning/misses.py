"""Runs of wrong proposals, which show that the fallback no longer gives an answer."""

import math
from typing import NamedTuple

_STRIKES = 3
_SUSPECT_AT = math.log(20)
_GONE_AT = math.log(1000)


class Misses(NamedTuple):
    """How an answer has fared since it was last right.

    Unsure misses count too. The new answer's first items make the old one unsure, so that it could otherwise split the
    vote for good without a third strike.
    """

    strikes: int = 0  # the times that it was sure and wrong
    evidence: float = 0.0  # minus the log of the chance of all its misses, were it still in use

    def after(self, probability: float, was_sure: bool) -> "Misses":
        """No one miss gives more than a third of the evidence that removes an answer."""
        surprise = -math.log(1 - min(probability, 0.9))
        return Misses(self.strikes + was_sure, self.evidence + surprise)

    @property
    def is_suspect(self) -> bool:
        return self.strikes > 0 or self.evidence >= _SUSPECT_AT

    @property
    def is_gone(self) -> bool:
        return self.strikes >= _STRIKES or self.evidence >= _GONE_AT
