"""What a record holds of a context gate's score. It is data, which any language can apply."""

from dataclasses import field

from gatecal.record.parts import Interval, Part, Tally


class TermStatistics(Part):
    """What BM25 knows of a pool."""

    passages: Tally
    mean_length: float
    """The mean number of terms in a passage."""
    frequencies: dict[str, Tally]
    """How many passages hold each term."""


class Line(Part):
    """The log-odds are the intercept, plus each signal times its weight."""

    intercept: float
    weights: dict[str, float]


class ContextModel(Part):
    """The score of a candidate passage."""

    questions: Tally
    """How many questions with a relevant candidate it was fitted on; 0 if there were too few."""
    first: Line | None
    """Null if there were too few. The score is then e to the power of the cosine's gap to the best."""
    doubt: Interval = field(default_factory=lambda: [0.01, 1.0])
    """A candidate whose first score lies within these goes to the cross-encoder, if the gate has one."""
    second: Line | None = None
    """It scores the candidates that the cross-encoder has read. Null if none is to be run."""

    @property
    def reads_retriever(self) -> bool:
        """Return whether the score needs that of the user's own retriever."""
        return self.first is not None and any(name.startswith("retriever") for name in self.first.weights)
