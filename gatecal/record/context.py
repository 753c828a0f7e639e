"""What a record holds of a context gate: its score, and how many passages that keeps for how many questions."""

from gatecal.record.context_model import ContextModel
from gatecal.record.parts import Part, Share, Tally


class Keeping(Part):
    """A candidate is kept unless its score is below the cut."""

    model: ContextModel
    cut: float
    mean_kept: float
    mean_kept_bound: float
    """The most that the mean can be. It rests on the normal approximation."""


class LowerBounded(Part):
    questions: Tally
    share: Share
    bound: Share
    """The least that the share can be."""


class Context(Keeping):
    """A record's positives are the questions whose candidates hold a relevant passage. Its negatives have no answer."""

    mean_candidates: float
    answerable: LowerBounded | None
    """Of all questions that a passage answers, those that keep such a passage. A queue's labels cannot give it."""
    unanswerable: LowerBounded | None
    """Of the questions that no passage answers, those that keep nothing."""
    fixed_k: int | None
    """The least fixed number of candidates that the same questions certify; null if they are too few."""
    without_scores: Keeping | None
    """Where the score reads the retriever's own, this is certified for a caller who passes none."""
    training_share: Share
    """A question of a file has trained if its seeded draw is below this."""
    gone_questions: Tally
    """How many questions name a relevant id that the pool lacks."""
    gone_ids: list[str]
    """The first of those ids."""
