"""The runtime: a record applied in a service. It loads the standard library, and NumPy only when given arrays."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from gatecal.base.digests import Json
from gatecal.errors import GatecalError, InputError, StaleGateError, StaleGateWarning
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT, Cuts, Policy, is_score, slice_named
from gatecal.record.schema import Record, printed_cut
from gatecal.record.staleness import Live, stale_reasons
from gatecal.scoring.statistics import uses_beta
from gatecal.store.layout import store_of
from gatecal.store.records import GateRecords, read_record

OnStale = Literal["escalate", "warn", "raise"]


class Decision(NamedTuple):
    action: str  # "accept", "reject" or "escalate"
    reason: str  # for people; its wording may change
    record: str  # the id of the record that decided


class LiveState(TypedDict, total=False):
    """What a service can state about itself. Whatever it leaves out is not checked."""

    space_version: str
    embed: Callable[[list[str]], Any]  # embeds queries as the service does, prefix included
    corpus_snapshot: str
    pool_size: int
    metric: str
    query_type: str
    second_model: str


class _Serving(NamedTuple):
    record: Record
    policy: Policy
    stale: dict[str, str]


class Gate:
    """Turns scores into decisions. Make one with `Gate.load` or `Gate.open`; it is safe to share between threads."""

    def __init__(self, record: Json | Record, on_stale: OnStale = "escalate", **live: Unpack[LiveState]) -> None:
        if on_stale not in ("escalate", "warn", "raise"):
            raise ValueError(f'on_stale must be "escalate", "warn" or "raise", not {on_stale!r}')
        record = record if isinstance(record, Record) else Record.of(record)
        if record.verdict == "uninformative":
            raise InputError(f"Record {record.id} is uninformative, so it cannot be served. Use another record.")
        self._on_stale, self._lock, self._warned = on_stale, threading.RLock(), set[object]()
        self._serving, self._live = _Serving(record, Policy.of(record), {}), Json()
        self._followed: GateRecords | None = None
        self._log_state: object = None
        self.update(**live)

    @classmethod
    def load(cls, path: str | Path, *, on_stale: OnStale = "escalate", **live: Unpack[LiveState]) -> "Gate":
        """Serve the record in a JSON file."""
        return cls(read_record(Path(path)), on_stale, **live)

    @classmethod
    def open(
        cls, project_file: str | Path, name: str, *, on_stale: OnStale = "escalate", **live: Unpack[LiveState]
    ) -> "Gate":
        """Serve a gate's current record, and follow promotions for as long as the score means the same."""
        records = GateRecords(store_of(Path(project_file)), name)
        gate = cls(records.find(), on_stale, **live)
        gate._followed = records
        return gate

    @property
    def record(self) -> Json:
        """The record being served. Do not change it."""
        return self._current().record.json

    @property
    def stale(self) -> list[str]:
        """Why the record does not match what the service has stated; empty when it does."""
        return list(self._current().stale)

    def update(self, **live: Unpack[LiveState]) -> None:
        """State what is live now. What was stated before and is not named again still stands."""
        if unknown := set(live) - set(LiveState.__annotations__):
            raise TypeError(f"unknown live state {min(unknown)!r}; known: {', '.join(LiveState.__annotations__)}")
        stated: Json = dict(live)
        if embed := stated.pop("embed", None):
            if not self._serving.record.probes:
                raise InputError(
                    "This record has no probe vectors, as gatecal did not embed for it. State space_version."
                )
            stated["probed"] = embed(list(self._serving.record.probes.texts))
        with self._lock:
            self._live = {**self._live, **stated}
            self._serve(self._serving.record)
        self._guard(self._serving)

    def decide(
        self,
        score: float | None,
        *,
        slice: object = None,
        second: float | Callable[[], float] | None = None,
        truncated: bool | None = None,
        unreadable: bool | None = None,
    ) -> Decision:
        """`second` is the second stage's score, or a function that is called only if that score is needed.

        `truncated` and `unreadable` say that the model cut a text short, or saw mostly unknown tokens in it.
        """
        record, policy, _ = serving = self._current()
        if self._guard(serving):
            return Decision(ESCALATE, f"the gate is stale: {'; '.join(serving.stale.values())}", record.id)
        self._expect_flags(record, truncated, unreadable)
        value, name = math.nan if score is None else float(score), slice_named(slice, record.slices)
        cuts, opinion = policy.cuts_for(name), None
        if second is not None and cuts.sends(value) and not unreadable:
            opinion = float(second() if callable(second) else second)
        accepted, rejected = policy.decide(value, opinion, name, bool(truncated), bool(unreadable))
        action = ACCEPT if accepted else REJECT if rejected else ESCALATE
        if action == ESCALATE and (
            cause := _held_back(record, policy, value, any(cuts.decide(value, opinion)), unreadable)
        ):
            return Decision(ESCALATE, cause, record.id)
        reason = _reason(action, value, opinion, cuts, record.decimals)
        return Decision(action, reason + _whose_cuts(record, policy, name), record.id)

    def decide_many(
        self, scores: Any, *, slices: Any = None, second: Any = None, truncated: Any = None, unreadable: Any = None
    ) -> Any:
        """A NumPy array of actions. `second` is an array, or a function of the positions whose score is needed."""
        import numpy as np

        record, policy, _ = serving = self._current()
        shape, scores = np.shape(scores), np.asarray(scores, dtype=np.float64).ravel()
        if self._guard(serving):
            return np.full(shape, ESCALATE)
        self._expect_flags(record, truncated, unreadable)

        def flat(values: Any, kind: type, default: object = None) -> Any:
            return default if values is None else np.broadcast_to(np.asarray(values, dtype=kind), shape).ravel()

        if callable(second):
            needed, opinions = np.flatnonzero(policy.cuts.sends(scores)), np.full(len(scores), np.nan)
            opinions[needed] = second(needed) if len(needed) else []
        else:
            opinions = flat(second, float)
        flags = (flat(flag, bool, False) for flag in (truncated, unreadable))
        return policy.actions(scores, opinions, flat(slices, object), *flags).reshape(shape)

    def score_pair(self, a: Any, b: Any) -> Any:
        """The record's metric for two vectors, or for the rows of two matrices. NaN where a vector is zero."""
        from gatecal.scoring.kinds import PAIRS
        from gatecal.scoring.scorer import Scorer, ScorerInput

        if (metric := self._current().record.metric) is None:
            raise InputError("This record names no metric, so its scores must come from your own engine.")
        return Scorer(PAIRS, metric).score(ScorerInput([a, b]))[()]

    def score_neighbours(
        self,
        similarities: Sequence[float],
        *,
        answers: Sequence[object] | None = None,
        query: Any = None,
        vectors: Any = None,
    ) -> float:
        """A pool gate's statistic, from what a search for one query returned, in the units of the record's metric."""
        from gatecal.runtime.neighbourhood import score_of

        return score_of(self._current().record, similarities, answers, query, vectors)

    def _current(self) -> _Serving:
        if self._followed and _state_of(self._followed.log) != self._log_state:
            with self._lock:
                if (state := _state_of(self._followed.log)) != self._log_state:
                    self._follow(self._followed)
                    self._log_state = state
        return self._serving

    def _follow(self, records: GateRecords) -> None:
        served = self._serving.record
        try:
            promoted = records.find()
        except (GatecalError, OSError) as error:
            return self._warn_once(str(error), f"keeps serving record {served.id}: {error}")
        old, new = _scoring(served), _scoring(promoted)
        if changed := [name for name in old if old[name] != new[name]]:
            return self._warn_once(
                promoted.id,
                f"keeps serving record {served.id}: record {promoted.id} has another {', '.join(changed)}. "
                "Deploy that change in the service, and open the gate again.",
            )
        self._serve(promoted)

    def _serve(self, record: Record) -> None:
        live, probes_match = self._live, None
        if "probed" in live and record.probes:
            from gatecal.record import probes

            probes_match = probes.agree(probes.unpack(vars(record.probes)), live["probed"], record.metric != "cosine")
        state = Live(
            space_version=live.get("space_version"),
            probes_match=probes_match,
            second_model=live.get("second_model"),
            snapshot=live.get("corpus_snapshot"),
            pool_size=live.get("pool_size"),
            settings={name: live[name] for name in ("metric", "query_type") if live.get(name) is not None},
        )
        self._serving = _Serving(record, Policy.of(record), stale_reasons(record, state))

    def _guard(self, serving: _Serving) -> bool:
        """Whether everything must be escalated."""
        if not serving.stale:
            return False
        problem = f"is stale: {'; '.join(serving.stale.values())}."
        if self._on_stale == "raise":
            raise StaleGateError(f"Gate '{serving.record.gate}' {problem}")
        escalating = self._on_stale == "escalate"
        self._warn_once((serving.record.id, *serving.stale), problem + " It escalates everything." * escalating)
        return escalating

    def _expect_flags(self, record: Record, truncated: object, unreadable: object) -> None:
        if truncated is None and unreadable is None and record.operating_point.needs_guards:
            self._warn_once(
                (record.id, "guards"),
                "meets its target only if rows that the model truncated or could not read are escalated. "
                "Pass truncated= and unreadable=.",
            )

    def _warn_once(self, about: object, message: str) -> None:
        with self._lock:
            if about in self._warned:
                return
            self._warned.add(about)
        warnings.warn(f"Gate '{self._serving.record.gate}' {message}", StaleGateWarning, stacklevel=4)


def _state_of(log: Path) -> object:
    try:
        status = os.stat(log)  # noqa: PTH116 - this runs for every decision
    except OSError:
        return "unreadable"
    return status.st_ino, status.st_size, status.st_mtime_ns


def _scoring(record: Record) -> Json:
    """All that a service must compute alike for two records' cuts to be on one scale."""
    return {
        **{name: getattr(record, name) for name in ("kind", "space_version", "metric", "statistic", "lower_is_better")},
        "beta": record.attention and record.attention.beta if uses_beta(record.statistic) else None,
        "k": record.settings.k if record.statistic not in (None, "top1") else None,
        "second stage": record.second_stage and record.second_stage.model_version,
    }


def _held_back(record: Record, policy: Policy, score: float, past_a_cut: bool, unreadable: bool | None) -> str | None:
    """Why a row was escalated, where it was not for its score's place between the cuts."""
    if unreadable:
        return "unreadable: a text is mostly unknown tokens to the model, so its score means nothing"
    if not is_score(score):
        return "there is no score: NaN, a zero vector or a missing neighbour"
    if policy.guards.is_impossible(score):
        return f"score {score!r} is out of range: the {record.metric} metric cannot give it"
    return "the model truncated the text, so its score ignores the end" if past_a_cut else None


def _reason(action: str, score: float, opinion: float | None, cuts: Cuts, decimals: int | None) -> str:
    shown = printed_cut(score, decimals and decimals + 2)
    if opinion is not None:
        return f"score {score:.6g} is in the band, and the second score {opinion:.6g} " + (
            "does not settle it" if action == ESCALATE else f"says {action}"
        )
    if action == ESCALATE:
        return f"score {shown} is between the cuts {' and '.join(printed_cut(cut, decimals) for cut in cuts[:2])}"
    signs = {ACCEPT: ("<=", cuts.t_low), REJECT: (">", cuts.t_high)}
    sign, cut = (signs if cuts.lower_is_better else {ACCEPT: (">=", cuts.t_high), REJECT: ("<", cuts.t_low)})[action]
    return f"score {shown} {sign} {printed_cut(cut, decimals)}"


def _whose_cuts(record: Record, policy: Policy, name: str | None) -> str:
    if name is None:
        return ""
    if name in policy.slices:
        return f" (the cuts of slice {name!r})"
    if not record.settings.per_slice:
        return " (global cuts: per_slice is off)"
    return f" (global cuts: slice {name!r} is {'too small' if name in record.slices else 'unknown'})"
