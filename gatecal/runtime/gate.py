"""The runtime: a record applied in a service. Deciding a score loads only the standard library."""

import json
import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

from gatecal.base.digests import Json
from gatecal.errors import InputError, StaleGateError, StaleGateWarning, needs_ask
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT, Policy, slice_named
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, PER_QUERY
from gatecal.record.staleness import Live, stale_reasons
from gatecal.runtime.outcomes import Decision, Outcome, whose_cuts, why_decided, why_held_back
from gatecal.runtime.places import OneRelease, Place, PublishedPlace, Release, RemotePlace, open_place
from gatecal.scoring.statistics import uses_beta
from gatecal.store.records import parse_record, read_record

if TYPE_CHECKING:
    from gatecal.runtime.asking import Asker
    from gatecal.runtime.log import DecisionLog
    from gatecal.scoring.decider import Decider

_ASK_NEEDS = ("numpy", "pydantic", "tokenizers")

OnStale = Literal["escalate", "warn", "raise"]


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
    """Decides scores and texts. Make one with `Gate.open` or `Gate.load`; it is safe to share between threads."""

    def __init__(
        self,
        record: Json | Record | Place,
        on_stale: OnStale = "escalate",
        *,
        encoder: Any = None,
        search: Any = None,
        log: str | Path | None = None,
        log_texts: bool = True,
        log_share: float = 1,
        **live: Unpack[LiveState],
    ) -> None:
        if on_stale not in ("escalate", "warn", "raise"):
            raise ValueError(f'on_stale must be "escalate", "warn" or "raise", not {on_stale!r}')
        self._place = record if isinstance(record, Place) else OneRelease(Release(_as_record(record)))
        self._seen = release = self._place.latest()
        if release.record.verdict == "uninformative":
            raise InputError(
                f"Record {release.record.id} is uninformative, so it cannot be served. Use another record."
            )
        self._on_stale, self._lock, self._warned = on_stale, threading.RLock(), set[object]()
        self._live, self._own = Json(), (encoder, search)
        self._log: DecisionLog | None = None
        if log is not None:
            from gatecal.runtime import log as logs

            self._log = logs.DecisionLog(log, log_texts, log_share)
        self._asker: Asker | None = None
        self._asked: tuple[Release, _Serving] | None = None
        self._scores_release, self._serving = release, _Serving(release.record, Policy.of(release.record), {})
        self.update(**live)

    @classmethod
    def load(
        cls,
        path: str | Path | Json,
        *,
        on_stale: OnStale = "escalate",
        encoder: Any = None,
        search: Any = None,
        log: str | Path | None = None,
        log_texts: bool = True,
        log_share: float = 1,
        **live: Unpack[LiveState],
    ) -> "Gate":
        """Serve one record, from a JSON file or a dict."""
        if not isinstance(path, str | os.PathLike | dict):
            raise InputError(f"Gate.load takes a record's file or the record as a dict, not a {type(path).__name__}.")
        record = (
            parse_record(json.dumps(path).encode(), "The dict") if isinstance(path, dict) else read_record(Path(path))
        )
        return cls(
            record, on_stale, encoder=encoder, search=search, log=log, log_texts=log_texts, log_share=log_share, **live
        )

    @classmethod
    def open(
        cls,
        project_file: str | Path,
        name: str | None = None,
        *,
        on_stale: OnStale = "escalate",
        encoder: Any = None,
        search: Any = None,
        log: str | Path | None = None,
        log_texts: bool = True,
        log_share: float = 1,
        refresh: float = 5,
        **live: Unpack[LiveState],
    ) -> "Gate":
        """Serve a project's gate, or one that was saved or published to a folder or a URL, and follow its promotions.

        `encoder` and `search` are the service's own, for `ask`. A URL is looked at every `refresh` seconds.
        `log` is a folder for the decisions: a share of them, with or without their texts.
        """
        place = open_place(project_file, name, refresh)
        gate = cls(
            place, on_stale, encoder=encoder, search=search, log=log, log_texts=log_texts, log_share=log_share, **live
        )
        if isinstance(place, PublishedPlace) and "model" in place.release.parts and all(map(find_spec, _ASK_NEEDS)):
            place.downloads_early = True
            place.release.files()
        if isinstance(place, RemotePlace):
            place.after_refresh = weakref.WeakMethod(gate._prepare)
        return gate

    @property
    def record(self) -> Json:
        """The record being served: by `ask` once that has been used, else by `decide`. Do not change it."""
        return self._in_use().record.json

    @property
    def stale(self) -> list[str]:
        """Why the record does not match what the service has stated or the daemon has found; empty when it does."""
        serving, latest = self._in_use(), self._place.release
        return list({**serving.stale, **(latest.stale if latest.record.id == serving.record.id else {})})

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
            texts = self._serving.record.probes.texts
            stated["probed"] = dict(zip(texts, embed(list(texts)), strict=False))
        with self._lock:
            self._live, self._asked = {**self._live, **stated}, None
            self._serving = self._serve(self._scores_release)
        self._guard(self._serving)

    def ask(self, text: Any, other: Any = None, *, slice: object = None, second: float | None = None) -> Outcome:
        """Decide a query, or a pair whose sides are texts or lists of fields.

        `second` is your own score for a second stage that is a column.
        """
        return self.ask_many(
            [text if other is None else (text, other)], slices=None if slice is None else [slice], second=second
        )[0]

    def ask_many(self, texts: Iterable[Any], *, slices: Any = None, second: Any = None) -> list[Outcome]:
        """An outcome for each query, or for each (text_a, text_b)."""
        _, decider, serving = self._asking()
        from gatecal.runtime.asking import as_columns, outcomes

        columns = as_columns(decider, texts, slices, second)
        found = self._unless_stale(serving, outcomes(decider, columns))
        if self._log:
            self._log.asked(found, columns)
        return found

    def ask_about(self, query: str, documents: Sequence[str]) -> list[Outcome]:
        """An outcome for each document that your own search found for the query. They are scored again here."""
        release, decider, serving = self._asking()
        from gatecal.runtime.asking import judged

        found = self._unless_stale(
            serving, judged(decider, query, documents, self._loaded().loader.document_prefix(release))
        )
        if self._log and found and decider.scorer.kind.has_pairs:
            self._log.asked(found, {"text_a": [query] * len(found), "text_b": list(documents)})
        elif self._log and found:  # a pool gate's traffic is its queries
            self._log.asked([max(found, key=lambda one: one.action == ACCEPT)], {"text": [query]})
        return found

    async def ask_async(self, text: Any, other: Any = None, **options: Any) -> Outcome:
        """`ask` on a worker thread, so that the event loop goes on."""
        import asyncio

        return await asyncio.to_thread(self.ask, text, other, **options)

    def decide(
        self,
        score: float | Mapping[str, Any] | None,
        *,
        slice: object = None,
        answer: object = None,
        second: float | Callable[[], float] | None = None,
        truncated: bool | None = None,
        unreadable: bool | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> Decision:
        """`second` is the second stage's score, or a function that is called only if that score is needed.

        `truncated` and `unreadable` say that the model cut a text short, or saw mostly unknown tokens in it.
        A gate with `signals` takes a dict of them, and one with `per_answer` the `answer` that would be served.
        `about` holds texts or ids for the log, by which someone can label the row.
        """
        serving, given = self._with_scores(score)
        value = math.nan if given is None else float(given.item() if hasattr(given, "item") else given)
        decision = self._decided(serving, value, slice, answer, second, truncated, unreadable)
        if self._log:
            stated = {"slice": slice, "answer": answer, **(score if isinstance(score, Mapping) else {})}
            columns = {name: [cell] for name, cell in stated.items()}
            self._log.decided(
                serving.record,
                [value],
                [decision.action],
                columns,
                about and {name: [cell] for name, cell in about.items()},
            )
        return decision

    def _decided(
        self,
        serving: _Serving,
        value: float,
        slice: object,
        answer: object,
        second: Any,
        truncated: Any,
        unreadable: Any,
    ) -> Decision:
        record, policy, _ = serving
        if self._guard(serving):
            return Decision(ESCALATE, f"the gate is stale: {'; '.join(serving.stale.values())}", record.id)
        self._expect(record, truncated, unreadable, answer)
        name = slice_named(slice, record.slices)
        served = slice_named(answer, record.per_answer.offsets) if record.per_answer else None
        cuts, opinion, shifted = policy.cuts_for(name), None, policy.shifted(value, served)
        if second is not None and cuts.sends(shifted) and not unreadable:
            opinion = float(second() if callable(second) else second)
        accepted, rejected = policy.decide(value, opinion, name, bool(truncated), bool(unreadable), served)
        action = ACCEPT if accepted else REJECT if rejected else ESCALATE
        past_a_cut = any(policy.decide(value, opinion, name, answers=served))
        if action == ESCALATE and (cause := why_held_back(record, policy, value, past_a_cut, unreadable)):
            return Decision(ESCALATE, cause, record.id)
        reason = why_decided(action, shifted, opinion, cuts, record.decimals)
        return Decision(action, reason + whose_cuts(record, policy, name, served), record.id)

    def decide_many(
        self,
        scores: Any,
        *,
        slices: Any = None,
        answers: Any = None,
        second: Any = None,
        truncated: Any = None,
        unreadable: Any = None,
        about: Any = None,
    ) -> Any:
        """A NumPy array of actions. `second` is an array, or a function of the positions whose score is needed."""
        import numpy as np

        serving, given = self._with_scores(scores)
        (record, policy, _), shape, values = serving, np.shape(given), np.array(given, dtype=np.float64).ravel()

        def flat(values: Any, kind: type, default: object = None) -> Any:
            return default if values is None else np.broadcast_to(np.array(values, dtype=kind), shape).ravel()

        if self._guard(serving):
            actions = np.full(len(values), ESCALATE)
        else:
            self._expect(record, truncated, unreadable, answers)
            served, opinions = (
                policy.answers_named(flat(answers, object)),
                None if callable(second) else flat(second, float),
            )
            if callable(second):
                needed, opinions = (
                    np.flatnonzero(policy.cuts.sends(policy.shifted(values, served))),
                    np.full(len(values), np.nan),
                )
                opinions[needed] = second(needed) if len(needed) else []
            cut_short, lost = (flat(flag, bool, False) for flag in (truncated, unreadable))
            actions = policy.actions(values, opinions, flat(slices, object), cut_short, lost, served)
        if self._log:
            stated = {
                "slice": slices,
                "answer": answers,
                **{name: scores[name] for name in record.settings.signals if given is not scores},
            }
            columns = {name: flat(cells, object) for name, cells in stated.items() if cells is not None}
            self._log.decided(record, values, actions.copy(), columns, about)
        return actions.reshape(shape)

    def flush(self) -> None:
        """Wait until the decisions so far are in the log. A process does that by itself when it ends."""
        if self._log:
            self._log.flush()

    def score_pair(self, a: Any, b: Any) -> Any:
        """The record's metric for two vectors, or for the rows of two matrices. NaN where a vector is zero."""
        from gatecal.runtime.neighbourhood import as_vectors
        from gatecal.scoring.kinds import PAIRS
        from gatecal.scoring.scorer import Scorer, ScorerInput

        if (metric := self._plain_record().metric) is None:
            raise InputError("This record names no metric, so its scores must come from your own engine.")
        return Scorer(PAIRS, metric).score(ScorerInput(as_vectors(a, b)))[()]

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

        return score_of(self._plain_record(), similarities, answers, query, vectors)

    def _plain_record(self) -> Record:
        if (record := self._current().record).statistic == LEARNED:
            raise InputError(f"Gate '{record.gate}' has a learned score, which vectors alone do not give. Use ask.")
        return record

    def _with_scores(self, given: Any) -> tuple[_Serving, Any]:
        """The gate scores a dict or a frame of signals itself, so for those it follows a new fit too."""
        signals = self._serving.record.settings.signals
        if not (isinstance(given, Mapping) or (signals and hasattr(given, "columns"))):
            return self._current(), given
        from gatecal.runtime.signals import scored_signals

        release = self._latest()
        follows = (
            release.record.space_version == self._serving.record.space_version
            and release.record.settings.signals == signals
        )
        serving = self._serving_of(release) if follows else self._current()
        return serving, scored_signals(serving.record, given)[0]

    def _serving_of(self, release: Release) -> _Serving:
        if (asked := self._asked) is None or asked[0] is not release:
            asked = self._asked = release, self._serve(release)
        return asked[1]

    def _latest(self) -> Release:
        release = self._place.latest()
        if self._place.problem:
            self._warn_once(self._place.problem, f"keeps serving record {release.record.id}: {self._place.problem}")
        return release

    def _in_use(self) -> _Serving:
        if self._asker and self._asker.ready:
            return self._asking()[2]
        return self._asked[1] if self._asked else self._current()

    def _current(self) -> _Serving:
        """What `decide` serves. The service computes those scores, so it follows only while they mean the same."""
        if (release := self._latest()) is not self._seen:
            with self._lock:
                old, new = _scoring(self._serving.record), _scoring(release.record)
                if not any(old[name] != new[name] for name in old):
                    self._scores_release, self._serving = release, self._serve(release)
                self._seen = release
        if (promoted := self._seen.record) is not (served := self._serving.record) and promoted.id not in self._warned:
            changed = [name for name, was in _scoring(served).items() if was != _scoring(promoted)[name]]
            if changed:
                self._warn_once(
                    promoted.id,
                    f"keeps serving record {served.id}: record {promoted.id} has another {', '.join(changed)}. "
                    "Deploy that change in the service, and open the gate again.",
                )
        return self._serving

    def _loaded(self) -> "Asker":
        with self._lock:
            if self._asker is None:
                with needs_ask():
                    from gatecal.runtime.asking import Asker

                self._asker = Asker(*self._own)
            return self._asker

    def _asking(self) -> tuple[Release, "Decider", _Serving]:
        latest, asker = self._latest(), self._asker or self._loaded()
        with needs_ask():
            release, decider = asker.follow(latest, lambda why: self._warn_once(why, f"keeps its record, since {why}"))
        # The same record may have been found stale since its parts were loaded.
        release = latest if latest.record.id == release.record.id else release
        return release, decider, self._serving_of(release)

    def _prepare(self) -> None:
        if self._asker and self._asker.ready:
            with suppress(StaleGateWarning):  # raised where warnings are errors, and this thread must go on
                self._asking()

    def _unless_stale(self, serving: _Serving, outcomes: list[Outcome]) -> list[Outcome]:
        return [one._replace(action=ESCALATE, reason="stale") for one in outcomes] if self._guard(serving) else outcomes

    def _serve(self, release: Release) -> _Serving:
        record = release.record
        live, probes_match = self._live, None
        if "probed" in live and record.probes:
            from gatecal.record import probes

            known = dict(zip(record.probes.texts, probes.unpack(vars(record.probes)), strict=True))
            shared = [text for text in known if text in live["probed"]]  # an older record has fewer
            sides = ([side[text] for text in shared] for side in (known, live["probed"]))
            probes_match = len(shared) >= len(probes.TEXTS) and probes.agree(
                next(sides), next(sides), record.metric != "cosine", record.probes.tolerance
            )
        if self._own[0] is not None and record.probes and probes_match is not False:
            probes_match = self._loaded().loader.own_prefix(release) is not None
        state = Live(
            space_version=live.get("space_version"),
            probes_match=probes_match,
            second_model=live.get("second_model"),
            snapshot=live.get("corpus_snapshot"),
            pool_size=live.get("pool_size"),
            settings={name: live[name] for name in ("metric", "query_type") if live.get(name) is not None},
        )
        # New labels or settings leave a record usable, and a service knows its own model better than the daemon does.
        usable = {"labels", "settings", *["model"] * bool(probes_match or state.space_version)}
        if noted := [detail for reason, detail in release.stale.items() if reason in usable]:
            self._warn_once((record.id, *noted), f"is due for recalibration: {'; '.join(noted)}.")
        found = {reason: detail for reason, detail in release.stale.items() if reason not in usable}
        return _Serving(record, Policy.of(record), found | stale_reasons(record, state))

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

    def _expect(self, record: Record, truncated: object, unreadable: object, answer: object) -> None:
        if answer is None and record.per_answer:
            self._warn_once(
                (record.id, "answer"), "has cuts for each answer, and uses the strictest until you pass it."
            )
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


def _as_record(record: Json | Record) -> Record:
    return record if isinstance(record, Record) else Record.of(record)


def _scoring(record: Record) -> Json:
    """All that a service must compute alike for two records' cuts to be on one scale."""
    beta = PER_QUERY if record.settings.beta == PER_QUERY else record.attention and record.attention.beta
    return {
        **{name: getattr(record, name) for name in ("kind", "space_version", "metric", "statistic", "lower_is_better")},
        "beta": beta if uses_beta(record.statistic) else None,
        "learned score": record.id if record.statistic == LEARNED else None,
        "per_answer": record.settings.per_answer,
        "k": record.settings.k if record.statistic not in (None, "top1") else None,
        "second stage": record.second_stage and record.second_stage.model_version,
    }
