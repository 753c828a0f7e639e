"""What a policy does to all rows, which depends on how many of them are positives."""

from typing import NamedTuple, Self


class Shares(NamedTuple):
    accepted: float
    escalated: float
    error_rate: float  # among the accepted

    @property
    def rejected(self) -> float:
        return max(1 - self.accepted - self.escalated, 0)

    @classmethod
    def at(
        cls, prevalence: float, accepted: tuple[float, float], rejected: tuple[float, float], wrong_answers: float
    ) -> Self:
        """Mix the shares of the positives and of the negatives. `wrong_answers` is a share of the positives."""

        def of_all(positives: float, negatives: float) -> float:
            return prevalence * positives + (1 - prevalence) * negatives

        share = of_all(*accepted)
        errors = of_all(wrong_answers, accepted[1])
        return cls(share, max(1 - share - of_all(*rejected), 0), errors / share if share else 0)
