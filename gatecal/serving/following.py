"""Following a place's promotions. All that a service answers from is one value, which is swapped whole."""

import os
import threading
import time
import warnings
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess, keep_torch_off_lost_threads
from gatecal.errors import InputError, StaleGateWarning, needs_ask
from gatecal.record.facts import DAMAGED
from gatecal.release.verdict import is_overdue
from gatecal.serving.deadlines import Deadlines
from gatecal.serving.places import Place, Release
from gatecal.serving.served import Served, scoring_changes, served
from gatecal.wording.verdict import expired

if TYPE_CHECKING:
    from gatecal.scoring.decider import Decider
    from gatecal.serving.loading import Loader

_SECONDS_BETWEEN_TRIES = 30


class State(NamedTuple):
    """Each way to call a gate follows the promotions as far as it can, so each has a record of its own."""

    stated: Json
    latest: Release
    unused: Served  # the latest release as `ask` would serve it, until the service has shown how it calls the gate
    scores: Served  # the service computes these, so it follows only while they mean the same
    signals: Served | None = None  # the gate scores these itself, so it follows a new fit too
    texts: Served | None = None  # the newest release whose parts have loaded
    decider: "Decider | None" = None
    loaded: object = None  # the version of the release that the decider is for
    why_not_loaded: str | None = None


class Follower:
    """`encoder` and `search` are the service's own, where it has given them."""

    def __init__(self, place: Place, encoder: Any, search: Any, stated: Json, deadlines: Deadlines) -> None:
        self._place = place
        self._deadlines = deadlines
        self._encoder = encoder
        self._search = search
        self._swapping = PerProcess(threading.RLock)
        self._loading = PerProcess(threading.Lock)
        self._loader: Loader | None = None
        self._models_ran_in: int | None = None
        self._failed: tuple[object, float] = (None, 0.0)  # a release's version, and when to try to load it again
        self._warned: dict[object, object] = {}
        self._has_decided = False
        latest = place.latest()
        self._state = State(stated, latest, self._served(latest, stated, search is None), self._served(latest, stated))

    @property
    def is_damaged(self) -> bool:
        """Whether the gate's facts are lost. Asking this loads no model."""
        return DAMAGED in self._place.latest().facts.stale

    @property
    def outage(self) -> str | None:
        """Why a model or a store that `ask` uses cannot be called. Asking this loads no model."""
        decider = self._state.decider
        return decider.outage if decider else None

    @property
    def has_been_asked(self) -> bool:
        return self._state.decider is not None

    @property
    def learns(self) -> bool:
        return self.as_loaded()[0].learns

    @property
    def takes_signals(self) -> bool:
        return bool(self._state.scores.record.settings.signals)

    @property
    def loader(self) -> "Loader":
        with self._swapping.get():
            if self._loader is None:
                with needs_ask():
                    from gatecal.serving.loading import Loader
                self._loader = Loader(self._encoder, self._search, self._deadlines)
            self._enter_this_process()
            return self._loader

    def state_what_is_live(self, stated: Json) -> None:
        with self._swapping.get():
            self._state = self._renewed(self._state._replace(stated=self._state.stated | stated))

    def in_use(self) -> Served:
        """Return the record as it is served to the kind of call that this service makes."""
        if self.has_been_asked:
            return self.for_texts()[0]
        if self._state.signals:
            return self.for_signals()
        state = self._current()
        is_behind = state.scores.record.id != state.latest.record.id
        return self._for_scores(state) if self._has_decided or is_behind else self._noted(state.unused)

    def for_scores(self) -> Served:
        self._has_decided = True
        return self._for_scores(self._current())

    def _for_scores(self, state: State) -> Served:
        record = state.scores.record
        promoted = state.latest.record
        if promoted.id != record.id and promoted.id not in self._warned:
            self.warn_once(
                promoted.id,
                f"keeps serving record {record.id}: {state.scores.release.problem}. "
                "Deploy that change in the service, and open the gate again.",
            )
        return self._noted(state.scores)

    def for_signals(self) -> Served:
        state = self._current()
        if state.signals is None:
            with self._swapping.get():
                state = self._state = self._renewed(self._state._replace(signals=self._state.scores))
        assert state.signals
        if state.signals.record.id != state.latest.record.id:
            self._for_scores(state)  # which says why it stays behind
        return self._noted(state.signals)

    def for_texts(self) -> tuple[Served, "Decider"]:
        """One thread loads a new release's parts while the others go on with the old. Then all switch at once."""
        self._enter_this_process()
        state = self._current()
        must_wait = state.decider is None or self._has_passing_items(state)
        if self._needs_loading(state) and self._loading.get().acquire(blocking=must_wait):
            try:
                if self._needs_loading(self._state):
                    self._load(self._state.latest)
            finally:
                self._loading.get().release()
            state = self._state
        assert state.texts
        assert state.decider
        if (why := state.why_not_loaded) and state.texts.record.id != state.latest.record.id:
            self.warn_once(why, f"keeps its record, since {why}")
        return self._noted(state.texts), state.decider

    def prepare(self) -> None:
        """Load a new release before any request needs it. Warnings are left for the next request to give."""
        with self._loading.get():
            if self.has_been_asked and self._needs_loading(state := self._caught_up()):
                self._load(state.latest)

    def as_loaded(self) -> tuple[Served, "Decider | None"]:
        """Return what requests are served by now. It loads nothing, and warns of nothing."""
        state = self._caught_up()
        return state.texts or state.signals or state.scores, state.decider

    def warn_once(self, about: object, message: str) -> None:
        if about not in self._warned and self._warned.setdefault(about, mark := object()) is mark:
            warnings.warn(f"Gate '{self._state.scores.record.gate}' {message}", StaleGateWarning, stacklevel=4)

    def _current(self) -> State:
        state = self._caught_up()
        if (problem := state.latest.problem) and DAMAGED not in state.latest.facts.stale:
            self.warn_once(problem, f"keeps serving record {state.latest.record.id}: {problem}")
        return state

    def _caught_up(self) -> State:
        state = self._state
        if self._place.latest() is not state.latest or time.time() > state.unused.expires_at:
            with self._swapping.get():
                self._state = self._renewed(self._state._replace(latest=self._place.release))
        return self._state

    def _renewed(self, state: State) -> State:
        """Return the state with each record held against the latest release, and against what has been stated."""
        stated = state.stated
        latest = state.latest
        signals = state.signals
        texts = state.texts
        changes = scoring_changes(state.scores.record, latest.record)
        why = f"record {latest.record.id} has another {', '.join(changes)}"
        scores = self._served(state.scores.release.as_of(latest, why) if changes else latest, stated)
        if signals:
            old = signals.record
            new = latest.record
            follows = (old.space_version, old.settings.signals) == (new.space_version, new.settings.signals)
            signals = self._served(latest if follows else signals.release.as_of(latest, why), stated)
        if texts:
            has_expired = self._has_passing_items(state) and (state.loaded != latest.version or latest.problem)
            mismatches = {"corpus": expired("today's pool cannot be loaded")} if has_expired else {}
            release = texts.release.as_of(latest, state.why_not_loaded)
            texts = self._served(release, stated, self._search is None, mismatches)
        unused = self._served(latest, stated, self._search is None)
        return state._replace(unused=unused, scores=scores, signals=signals, texts=texts)

    def _served(
        self, release: Release, stated: Json, has_its_pool: bool = False, mismatches: Mapping[str, str] = {}
    ) -> Served:
        can_be_probed = self._encoder is not None and release.record.probes
        matches = self.loader.own_prefix(release) is not None if can_be_probed else None
        return served(release, stated, matches, has_its_pool, mismatches)

    def _needs_loading(self, state: State) -> bool:
        if state.texts is None:
            return True
        wanted = state.latest.version
        has_just_failed = self._failed[0] == wanted and time.monotonic() < self._failed[1]
        is_loaded = state.texts.record.id == wanted[0] if self._search else state.loaded == wanted
        return not (is_loaded or has_just_failed)

    def _has_passing_items(self, state: State) -> bool:
        """Whether `ask` searches a copy of a pool with turnover. Then only the latest copy may be served."""
        return bool(state.texts and state.texts.release.facts.pool and self._search is None)

    def _load(self, release: Release) -> None:
        try:
            if self.has_been_asked and self.loader.own_prefix(release) is None:
                raise InputError("it has another model than the service's encoder")
            with needs_ask():
                decider = self.loader.load(release)
        except Exception as error:  # whatever it is, the gate that works goes on serving
            if not self.has_been_asked:
                raise
            self._failed = (release.version, time.monotonic() + _SECONDS_BETWEEN_TRIES)
            with self._swapping.get():
                why = f"record {release.record.id} cannot be loaded: {error}"
                self._state = self._renewed(self._state._replace(why_not_loaded=why))
            return
        with self._swapping.get():
            texts = self._served(release, self._state.stated)
            loaded = self._state._replace(texts=texts, decider=decider, loaded=release.version, why_not_loaded=None)
            self._state = self._renewed(loaded)

    def _noted(self, serving: Served) -> Served:
        """Tell the service, once, of each thing that leaves the record in use."""
        record = serving.record
        facts = serving.release.facts
        verdict = serving.verdict
        if record.verdict == "provisional" and not serving.learns:
            self.warn_once(
                (record.id, "provisional"),
                f"serves the provisional record {record.id}, which carries no guarantee. "
                f"`gatecal status {record.gate}` says how many labels would certify it.",
            )
        if len(verdict.reasons) > len(verdict.stops):
            details = "; ".join(detail for reason, detail in verdict.reasons.items() if reason not in verdict.stops)
            self.warn_once((record.id, details), f"is due for recalibration: {details}.")
        if facts.looked_at and is_overdue(facts, serving.caller.now):
            moment = datetime.fromtimestamp(facts.looked_at, UTC)
            self.warn_once(
                facts.looked_at,
                f"was last looked at by its daemon at {moment:%Y-%m-%d %H:%M} UTC, so it may be stale without "
                "anyone knowing. Check that `gatecal serve` is running.",
            )
        return serving

    def _enter_this_process(self) -> None:
        if self._models_ran_in not in (None, os.getpid()):
            keep_torch_off_lost_threads()
        self._models_ran_in = os.getpid()
