"""The guards and the time to live, as objections to the answer that the gate proposes."""

from gatecal.caching.replies import Replies, Stored
from gatecal.learning.lines import UNCOMPARED, UNTESTED
from gatecal.serving.learning import Objection
from gatecal.serving.reuse import Prompt

_GUARDED = Objection("guarded", UNCOMPARED)  # The answer may well be right for its own prompts.
_EXPIRED = Objection("expired", UNTESTED)  # The answer may have changed since, which is no fault of the score.
_UNSURE = Objection("unsure", {})
_MOST_DOUBT = 2.5  # times the target, for one free text. The judge's own slips come on top, and no check sees those.


class Guard:
    """It is for one request, and keeps the reply that may be `shown` for it."""

    def __init__(self, replies: Replies, scope: str, prompt: Prompt, is_named: bool) -> None:
        self.shown: Stored | None = None
        self._replies = replies
        self._scope = scope
        self._prompt = prompt
        self._is_named = is_named

    def objection_to(self, target: float, answer: str, probability: float) -> Objection | None:
        self.shown = self._replies.allowed(self._scope, answer, self._prompt, self._is_named)
        if self.shown:
            return None if self._is_named or 1 - probability <= _MOST_DOUBT * target else _UNSURE
        return _GUARDED if self._replies.earliest(self._scope, answer) else _EXPIRED
