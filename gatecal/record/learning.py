"""What a record and the facts say of a gate that learns from its fallback."""

from gatecal.base.digests import Json
from gatecal.record.parts import Part, Share, Tally

CHECK_SHARE = 0.05  # by default
FEEDBACK_MINUTES = 60
MAX_MEMORY = 100_000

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
