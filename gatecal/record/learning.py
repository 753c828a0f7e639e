"""What a record and the facts say of a gate that learns from its fallback."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import field

from gatecal.base.digests import Json
from gatecal.record.parts import IF_SET, Part, Share, Tally

CHECK_SHARE = 0.05  # by default
FEEDBACK_MINUTES = 60
MAX_MEMORY = 100_000
_JUDGE_CALLS_TO_BEGIN = 1000  # A cache has to learn before it can save anything.

MEMORY = "memory"  # It is a reason for a run, and never makes the gate stale.
NO_LOG = "no log"

MEMORY_FILE = "memory.npz"
ITEMS_FILE = "items.json"
CURSOR_FILE = "cursor.json"


class FallbackNoise(Part):
    """The share of the fallback's answers that differ from its usual one, with a 95% interval."""

    rate: Share
    low: Share
    high: Share
    is_too_high: bool
    workable_error: Share
    """A target that such a fallback allows."""


class Learning(Part):
    """What a gate that learns was fitted on. Its cut moves with its budget, so the record has none."""

    position: Tally
    """How many pieces of feedback its ledger had taken in."""
    forgettings: Tally
    """How often a scope had been forgotten by then."""
    tested: Tally
    """The pieces of feedback that its probability is fitted on."""
    remembered: Tally
    learned_answers: Tally
    """How many of its answers the pool lacks."""
    has_answers: bool
    noise: FallbackNoise | None


class Savings(Part):
    """What a cache has done in some period."""

    requests: Tally = 0
    answered: Tally = 0
    """The requests that needed no call of their own."""
    unchecked: Tally = 0
    """The exact repeats among those that were served outside the budget."""
    checks: Tally = 0
    judge_calls: Tally = 0
    tokens_avoided: Tally = 0
    judge_tokens: Tally = 0

    @classmethod
    def total(cls, counts: Iterable[Mapping[str, int]]) -> "Savings":
        return cls.of(sum(map(Counter, counts), Counter[str]()))

    @property
    def calls_saved(self) -> int:
        return self.answered - self.judge_calls

    @property
    def tokens_saved(self) -> int:
        return self.tokens_avoided - self.judge_tokens

    @property
    def judging_ratio(self) -> float:
        """The judge's calls for each that is avoided. Above 1, it costs more than it saves."""
        return self.judge_calls / (self.answered + _JUDGE_CALLS_TO_BEGIN)


class BudgetFacts(Part):
    """The shared budget as of the last look. A service adds what the log holds beyond it."""

    state: Json
    read: dict[str, int]
    """The bytes of each of the log's files that the state covers."""
    looks: int
    """How often the ledger had been written, which shows when it has gone backward."""
    log: str | None
    """The gate's `traffic`, unless that address may hold a key."""
    has_served: bool
    is_sure_of_nothing: bool
    """Whether a long run of requests has passed without one that reached the cut."""
    lacks_feedback: bool
    run_is_due: str | None
    """Why the memory calls for a new record."""
    savings: Savings | None = field(default=None, metadata=IF_SET)
    """For a cache, those of all time."""
    recent_savings: Savings | None = field(default=None, metadata=IF_SET)
    """Those of its last week."""
    log_in_project: str | None = field(default=None, metadata=IF_SET)
    """The log's path within the project's folder, if it lies there. A copy of the project has a log of its own."""
