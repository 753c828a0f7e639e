"""The situations that a gate can be in. A verdict names the gravest one that applies."""

from enum import Enum, auto


class Situation(Enum):
    DAMAGED = auto()
    AUDIT_FAILED = auto()
    NO_LOG = auto()
    STOPPED = auto()
    MODEL_UNAVAILABLE = auto()
    FEEDBACK_MISSING = auto()
    BUDGET_EMPTY = auto()
    SURE_OF_NOTHING = auto()
    AUDIT_ABOVE_TARGET = auto()
    PROMISE_BROKEN = auto()
    UNCHECKED = auto()
    STOPPED_ACCEPTING = auto()

    UNREADABLE_INPUTS = auto()
    UNPUBLISHED = auto()
    PINNED = auto()
    HOLDING = auto()
    RUN_FAILED = auto()
    CANDIDATE_WAITS = auto()
    MISSING = auto()
    RUN_DUE = auto()
    BEHIND = auto()
    FEEDBACK_LATE = auto()
    FALLBACK_TOO_NOISY = auto()
    COSTS_MORE = auto()
    LEARNING = auto()
    NOT_BEGUN = auto()
    ACCEPTS_NOTHING = auto()
    PROVISIONAL = auto()
    MOSTLY_WRONG = auto()
    BREAKS_REQUIRE = auto()
    REGRESSED = auto()
    AUDIT_INCONCLUSIVE = auto()
    TRAFFIC_SHIFTED = auto()
    DAEMON_STOPPED = auto()

    OK = auto()

    @property
    def health(self) -> str:
        if self is Situation.OK:
            return "ok"
        return "broken" if self.value <= Situation.STOPPED_ACCEPTING.value else "attention"
