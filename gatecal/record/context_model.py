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


class Choice(Part):
    """Gives the probability that some candidate answers the question, and each candidate's share of it."""

    utility: dict[str, float]
    """A candidate's utility is the sum of its signals times these weights."""
    rank_weight: float
    """The shares are the softmax of: utility - rank_weight * ln(rank by utility, from 1)."""
    answerable: dict[str, float]
    """The log-odds of an answer weigh the candidates' mean signals, each candidate counting by its share."""
    intercept: float


class ContextModel(Part):
    """The score of a candidate passage."""

    questions: Tally
    """How many questions with a relevant candidate it was fitted on; 0 if there were too few."""
    first: Choice | None
    """Null if there were too few. The score is then e to the power of the cosine's gap to the best."""
    opening_cost: float = 20.0
    """Keeping anything for a question that no candidate answers costs as much as so many passages."""
    retriever_mean: float | None = None
    """It stands in for a missing score of the user's retriever. Null if the model reads none."""
    doubt: Interval = field(default_factory=lambda: [0.01, 0.95])
    """A cross-encoder reads the candidates with at least the first share, unless one has the second probability."""
    second: Choice | None = None
    """It chooses among those that were read, by `cross` and the two sums of `first`. Null if none is to be read."""
    cross_is_probability: bool = False
    """Whether the cross-encoder's scores are turned into log-odds first."""

    @property
    def reads_retriever(self) -> bool:
        """Return whether the score needs that of the user's own retriever."""
        return self.retriever_mean is not None
