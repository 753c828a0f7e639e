"""The runtime: a record applied in a service. Deciding a score loads only the standard library."""

import json
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.base.paths import is_url
from gatecal.errors import GatecalError, InputError, SourceError, UnavailableError
from gatecal.kinds.base import ScorerInput
from gatecal.kinds.registry import KINDS, PAIRS
from gatecal.record.learning import NO_LOG
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.serving import log as logs
from gatecal.serving.deadlines import Deadlines
from gatecal.serving.deciding import Stated, actions_on, decision_on, flattened, warn_of_omissions
from gatecal.serving.feedback import NOT_GIVEN, checked_scope, feedback_line, request_of_a_score, requests_of
from gatecal.serving.following import Follower
from gatecal.serving.health import Health
from gatecal.serving.on_stale import OnStale, StaleRule
from gatecal.serving.outcomes import STALE_SINCE, Decision, Outcome, Passage
from gatecal.serving.places import OneRelease, Place, PublishedPlace, Release, RemotePlace, open_place
from gatecal.serving.served import Served
from gatecal.store.records import parse_record, read_record

if TYPE_CHECKING:
    from gatecal.scoring.decider import Decider
    from gatecal.serving.learning import Learning, Process
    from gatecal.serving.log import DecisionLog

_ASK_NEEDS = ("numpy", "pydantic", "tokenizers")
_BEGINNING_TO_LEARN = PerProcess(threading.Lock)


class LiveState(TypedDict, total=False):
    """What a service can state about itself. Whatever it leaves out is not checked."""

    space_version: str
    embed: Callable[[list[str]], Any]  # embeds queries as the service does, prefix included
    corpus_snapshot: str
    pool_size: int
    metric: str
    query_type: str
    second_model: str


class Gate:
    """Decides scores and texts. Make one with `Gate.open` or `Gate.load`; it is safe to share between threads."""

    _deadlines = Deadlines()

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
        deadline: float | None = None,
        **live: Unpack[LiveState],
    ) -> None:
        place = record if isinstance(record, Place) else OneRelease(Release.of(_as_record(record)))
        first = place.release.record
        if first.verdict == "uninformative":
            raise InputError(f"Record {first.id} is uninformative, so it cannot be served. Use another record.")
        self._log: DecisionLog | None = None
        if log is not None:
            self._log = logs.DecisionLog(log, log_texts, log_share)
        self._logs_to_its_traffic = partial(logs.DecisionLog, texts=log_texts, share=log_share) if log is None else None
        self._learning: Learning | None = None
        self._follower = Follower(place, encoder, search, _as_stated(first, live), self._deadlines.unless_set(deadline))
        self._when_stale = StaleRule(on_stale, self._follower)
        self._when_stale.holds_back(self._follower.in_use())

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
        deadline: float | None = None,
        **live: Unpack[LiveState],
    ) -> "Gate":
        """Serve one record, from a JSON file or a dict."""
        if not isinstance(path, str | os.PathLike | dict):
            raise InputError(f"Gate.load takes a record's file or the record as a dict, not a {type(path).__name__}.")
        record = (
            parse_record(json.dumps(path).encode(), "The dict") if isinstance(path, dict) else read_record(Path(path))
        )
        return cls(
            record,
            on_stale,
            encoder=encoder,
            search=search,
            log=log,
            log_texts=log_texts,
            log_share=log_share,
            deadline=deadline,
            **live,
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
        deadline: float | None = None,
        refresh: float = 5,
        **live: Unpack[LiveState],
    ) -> Self:
        """Serve a project's gate, or one that was saved or published to a folder or a URL, and follow its promotions.

        `encoder` and `search` are the service's own, for `ask`. A URL is looked at every `refresh` seconds.
        `log` is a folder or a bucket's URL for the decisions: a share of them, with or without their texts.
        `deadline` is how many seconds a call of an endpoint or a function may take, before the gate escalates.
        """
        place = open_place(project_file, name, refresh)
        gate = cls(
            place,
            on_stale,
            encoder=encoder,
            search=search,
            log=log,
            log_texts=log_texts,
            log_share=log_share,
            deadline=deadline,
            **live,
        )
        source = place.inner if isinstance(place, RemotePlace) else place
        if isinstance(source, PublishedPlace) and "model" in source.release.parts and all(map(find_spec, _ASK_NEEDS)):
            source.downloads_early = True
            source.release.files()
        if isinstance(place, RemotePlace):
            place.after_refresh = weakref.WeakMethod(gate._prepare)
        return gate

    @property
    def record(self) -> Json:
        """The record being served: by `ask` once that has been used, else by `decide`. Do not change it."""
        return self._follower.in_use().record.json

    @property
    def stale(self) -> list[str]:
        """Why the record does not match what the service has stated or the daemon has found; empty when it does."""
        return list(self.serving().verdict.reasons)

    @property
    def health(self) -> Health:
        """The word "ok", "attention" or "broken". It also has a `summary` and a `next_step`."""
        return Health.of(self.serving().verdict)

    @property
    def looked_at(self) -> datetime | None:
        """When the daemon last held the gate against the live system; None if it never has."""
        moment = self._follower.in_use().release.facts.looked_at
        return None if moment is None else datetime.fromtimestamp(moment, UTC)

    def serving(self) -> Served:
        """Return the record that is being served, with its facts and its verdict."""
        serving = self._follower.in_use()
        if outage := self.outage:
            serving = serving.given(outage=outage)
        return self._learning_for(serving).seen_from_here(serving) if serving.learns else serving

    @property
    def outage(self) -> str | None:
        """Why its model, its judge or its store cannot be called just now; None while they answer."""
        return self._follower.outage

    @property
    def is_damaged(self) -> bool:
        """Whether what is known about the gate cannot be read."""
        return self._follower.is_damaged

    @property
    def dropped_rows(self) -> int:
        """How many rows its log has lost."""
        return sum(log.dropped for log in (self._log, self._learning) if log)

    def update(self, **live: Unpack[LiveState]) -> None:
        """State what is live now. What was stated before and is not named again still stands."""
        self._follower.state_what_is_live(_as_stated(self._follower.in_use().record, live))
        self._when_stale.holds_back(self._follower.in_use())

    def ask(
        self,
        text: Any,
        other: Any = None,
        *,
        slice: object = None,
        second: float | None = None,
        scope: str | None = None,
    ) -> Outcome:
        """Decide a query, or a pair whose sides are texts or lists of fields.

        `second` is your own score for a second stage that is a column. A gate that learns finds what it has
        remembered under a `scope` only under that scope.
        """
        return self.ask_many(
            [text if other is None else (text, other)],
            slices=None if slice is None else [slice],
            second=second,
            scope=[scope],
        )[0]

    def ask_many(
        self, texts: Iterable[Any], *, slices: Any = None, second: Any = None, scope: Any = None
    ) -> list[Outcome]:
        """An outcome for each query, or for each (text_a, text_b). `scope` is one for all, or a list."""
        serving, decider = self._follower.for_texts()
        from gatecal.serving.asking import as_columns, outcomes

        columns = as_columns(decider, texts, slices, second)
        if serving.learns:
            return self._under_the_budget(serving, decider, columns, scope)
        if scope is not None and (not isinstance(scope, list) or any(one is not None for one in scope)):
            raise InputError(
                f"Gate '{serving.record.gate}' remembers no request, so it has no scopes. Leave out scope."
            )
        found = self._when_stale.applied_to(serving, outcomes(decider, columns))
        return self._logged(serving, found, columns)

    def ask_about(self, query: str, documents: Sequence[str]) -> list[Outcome]:
        """An outcome for each document that your own search found for the query. They are scored again here."""
        serving, decider = self._follower.for_texts()
        from gatecal.serving.asking import as_columns, judged

        if decider.scorer.kind.selects_passages:
            record, passages = self.judge_passages(query, documents)
            passages.sort(key=lambda one: one.index or 0)
            return [Outcome(one.action, one.reason, record, one.score) for one in passages]
        if serving.learns and not decider.scorer.kind.has_pairs:
            raise InputError(
                f"Gate '{serving.record.gate}' learns from what it finds in its own pool, and judges no other "
                "documents. Use ask, or a pair gate."
            )
        if serving.learns:
            return self._under_the_budget(serving, decider, as_columns(decider, [(query, one) for one in documents]))
        prefix = self._follower.loader.document_prefix(serving.release) if decider.encoder else ""
        serving = serving if decider.scorer.kind.has_pairs else serving.for_the_live_pool()
        found = self._when_stale.applied_to(serving, judged(decider, query, documents, prefix))
        if decider.scorer.kind.has_pairs or not found:
            return self._logged(serving, found, {"text_a": [query] * len(found), "text_b": list(documents)})
        best = max(found, key=lambda one: (one.action == ACCEPT, one.score is not None))
        self._logged(serving, [best], {"text": [query]})  # a pool gate's traffic is its queries
        return found

    def select(self, question: str, documents: Iterable[Any] | None = None, *, scores: Any = None) -> list[Passage]:
        """The passages to keep for a question, best first: of the gate's pool, or of your own retriever's `documents`.

        `scores` are that retriever's, for a gate that was calibrated with them. A stale gate keeps every candidate.
        So does one whose model is unavailable. Without `documents`, any outage raises UnavailableError.
        """
        return [one for one in self.judge_passages(question, documents, scores=scores)[1] if one.action != REJECT]

    async def select_async(self, question: str, documents: Any = None, *, scores: Any = None) -> list[Passage]:
        """`select` on a worker thread, so that the event loop goes on."""
        import asyncio

        return await asyncio.to_thread(self.select, question, documents, scores=scores)

    def judge_passages(self, question: str, documents: Any = None, *, scores: Any = None) -> tuple[str, list[Passage]]:
        """The record's id, and every candidate of `select`, with the rejected ones."""
        serving, decider = self._follower.for_texts()
        serving = serving if documents is None else serving.for_the_live_pool()
        found = decider.judge(question, documents, scores, serving.verdict.withdrawn)
        if self._when_stale.holds_back(serving):
            found = [replace(one, action=ESCALATE, reason="stale") for one in found]
        if self._log:
            kept = [one for one in found if one.action != REJECT]
            best = Outcome(kept[0].action if kept else REJECT, "", serving.record.id, found[0].score if found else None)
            self._log.asked([best], {"text": [question], "kept": [len(kept)]})
        return serving.record.id, found

    def feedback(self, id: str | None, *, answer: object = NOT_GIVEN, right: bool | None = None) -> None:
        """Tell the gate what its fallback made of a request: its own `answer`, or whether the gate's was `right`.

        `answer=None` says that no answer of the pool would do. It may come from any process that shares the log.
        """
        serving, process = self._taking_feedback()
        if answer is not NOT_GIVEN and not (self._log and self._log.keeps_texts):
            raise InputError("With log_texts=False, no answer is logged. Give right=, or open it with log_texts=True.")
        process.feedback(feedback_line(serving.record, id, answer, right))

    def forget(self, *, scope: str | None) -> None:
        """Remove for good what is remembered under a scope: here at once, and everywhere at the next look."""
        serving, process = self._taking_feedback()
        process.forget(checked_scope(scope))
        if process.problem:
            raise SourceError(f"Gate '{serving.record.gate}' could not log that, so call it again: {process.problem}")

    @property
    def takes_feedback(self) -> bool:
        """Whether it learns from its fallback, and so needs `feedback` on what it escalates."""
        return self._follower.learns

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
        serving = self._deciding(score)
        if serving.learns:
            return self._decided_under_the_budget(serving, score, about)
        value = _as_a_number(self._scored(serving, score))
        stated = Stated(slice, answer, second, truncated, unreadable)
        if self._log is None:
            return self._decided(serving, value, stated)
        logged = {"slice": slice, "answer": answer, **(score if isinstance(score, Mapping) else {})}
        decision = self._decided(serving, value, stated)
        self._log.decided_one(serving.record, value, decision.action, logged, about)
        return decision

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

        serving = self._deciding(scores)
        record = serving.record
        if serving.learns:
            raise InputError(f"Gate '{record.gate}' needs feedback, and decide_many gives no ids for that. Use decide.")
        given = self._scored(serving, scores)
        values = np.array(given, dtype=np.float64)
        if self._when_stale.holds_back(serving):
            actions = np.full(values.size, ESCALATE)
        else:
            stated = Stated(slices, answers, second, truncated, unreadable)
            warn_of_omissions(self._follower, record, stated)
            actions = actions_on(serving, values, stated)
        if self._log:
            signals = {name: scores[name] for name in record.settings.signals if given is not scores}
            logged = {"slice": slices, "answer": answers, **signals}
            columns = {
                name: flattened(cells, object, values.shape) for name, cells in logged.items() if cells is not None
            }
            self._log.decided(record, values.ravel(), actions.copy(), columns, about)
        return actions.reshape(values.shape)

    def flush(self) -> None:
        """Wait until the decisions so far are in the log. A process does that by itself when it ends."""
        if self._log:
            self._log.flush()
        if self._learning:
            self._learning.flush()

    def score_pair(self, a: Any, b: Any) -> Any:
        """The record's metric for two vectors, or for the rows of two matrices. NaN where a vector is zero."""
        from gatecal.scoring.scorer import Scorer
        from gatecal.serving.neighbourhood import as_vectors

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
        from gatecal.serving.neighbourhood import score_of

        return score_of(self._plain_record(), similarities, answers, query, vectors)

    def _prepare(self) -> None:
        """Load a new release and catch up with a look, before any request needs that."""
        self._follower.prepare()
        if self._learning and self._learning.has_begun:
            with suppress(GatecalError, OSError):  # The next request meets it again.
                self._learning.process(*self._follower.as_loaded())

    def _learning_for(self, serving: Served) -> "Learning":
        from gatecal.serving.learning import Learning

        budget = serving.release.facts.budget
        if (
            self._logs_to_its_traffic
            and budget
            and budget.log
            and not (self._log and str(self._log.place) == budget.log)
        ):
            with suppress(InputError):  # It has no client for that bucket.
                if is_url(budget.log) or Path(budget.log).is_dir():
                    self._log = self._logs_to_its_traffic(budget.log)
        place = self._log.place if self._log else None
        with _BEGINNING_TO_LEARN.get():
            if self._learning is None or self._learning.place != place:
                self._learning = Learning(place, serving.record.gate)
            return self._learning

    def _process_for(self, serving: Served, decider: "Decider | None") -> "Process":
        process = self._learning_for(serving).process(serving, decider)
        if problem := process.problem:
            self._follower.warn_once(NO_LOG, f"accepts nothing while its checks cannot be logged: {problem}")
        return process

    def _taking_feedback(self) -> tuple[Served, "Process"]:
        serving = self._follower.in_use()
        if not serving.learns:
            raise InputError(f"Gate '{serving.record.gate}' takes no feedback. Give it labels_from = \"fallback\".")
        if (learning := self._learning_for(serving)).place is None:
            raise InputError("Feedback goes through the log. Open the gate with log=, the place that `traffic` names.")
        if not learning.has_begun:  # A process that only gives feedback needs no model and no memory.
            return serving, learning.here
        return serving, learning.process(*self._follower.as_loaded())

    def _under_the_budget(self, serving: Served, decider: "Decider", columns: Json, scope: Any = None) -> list[Outcome]:
        from gatecal.serving.asking import outcomes

        record = serving.record
        process = self._process_for(serving, decider)
        if self._log and not self._log.keeps_texts:
            raise InputError(f"Gate '{record.gate}' learns from the texts of its requests, so it needs log_texts=True.")
        if not (requests := requests_of(record, columns, scope)):
            return []
        if record.learning:
            try:
                found = process.ask(serving, requests, "stale" if self._when_stale.holds_back(serving) else None)
            except UnavailableError:
                found = process.pass_on(requests)
        else:
            found = process.vouch_for(self._when_stale.applied_to(serving, outcomes(decider, columns)), requests)
        return self._logged(serving, found, columns)

    def _decided_under_the_budget(self, serving: Served, score: Any, about: Mapping[str, Any] | None) -> Decision:
        record = serving.record
        if KINDS[record.kind].texts:
            raise InputError(f"Gate '{record.gate}' learns from the texts of its requests. Use ask.")
        request = request_of_a_score(record, score)
        process = self._process_for(serving, None)
        if record.learning:
            stops = "; ".join(serving.verdict.stops.values())
            (outcome,) = process.ask(
                serving, [request], STALE_SINCE + stops if self._when_stale.holds_back(serving) else None
            )
        else:
            value = _as_a_number(self._scored(serving, score))
            decided = self._decided(serving, value, Stated(None, None, None, None, None))
            (outcome,) = process.vouch_for([Outcome(decided.action, decided.reason, record.id, None)], [request])
        if self._log:
            logged = {"request": outcome.id, **(score if isinstance(score, Mapping) else {})}
            self._log.decided_one(
                record, outcome.score if record.settings.signals else score, outcome.action, logged, about
            )
        return Decision(outcome.action, outcome.reason, outcome.record, outcome.id)

    def _logged(self, serving: Served, found: list[Outcome], columns: Mapping[str, Any]) -> list[Outcome]:
        if self._log and found:
            self._log.asked(found, columns, with_matches=serving.record.settings.turnover)
        return found

    def _decided(self, serving: Served, value: float, stated: Stated) -> Decision:
        if self._when_stale.holds_back(serving):
            return Decision(ESCALATE, f"{STALE_SINCE}{'; '.join(serving.verdict.stops.values())}", serving.record.id)
        warn_of_omissions(self._follower, serving.record, stated)
        return decision_on(serving, value, stated)

    def _plain_record(self) -> Record:
        if (record := self._deciding(None).record).statistic == LEARNED or record.learning:
            raise InputError(f"Gate '{record.gate}' has a learned score, which vectors alone do not give. Use ask.")
        return record

    def _are_signals(self, given: Any) -> bool:
        return isinstance(given, Mapping) or (hasattr(given, "columns") and self._follower.takes_signals)

    def _deciding(self, given: Any) -> Served:
        serving = self._follower.for_signals() if self._are_signals(given) else self._follower.for_scores()
        record = serving.release.record
        KINDS[record.kind].check_it_can("decide scores", record.gate)
        return serving

    def _scored(self, serving: Served, given: Any) -> Any:
        """The gate scores a dict or a frame of signals itself."""
        if not self._are_signals(given):
            return given
        from gatecal.serving.signals import scored_signals

        return scored_signals(serving.record, given)[0]


def _as_a_number(score: Any) -> float:
    return math.nan if score is None else float(score.item() if hasattr(score, "item") else score)


def _as_record(record: Json | Record) -> Record:
    return record if isinstance(record, Record) else Record.of(record)


def _as_stated(record: Record, live: LiveState) -> Json:
    """A function that embeds is tried on the probe texts here, once."""
    if unknown := set(live) - set(LiveState.__annotations__):
        raise TypeError(f"unknown live state {min(unknown)!r}; known: {', '.join(LiveState.__annotations__)}")
    stated: Json = dict(live)
    if embed := stated.pop("embed", None):
        if not record.probes:
            raise InputError("This record has no probe vectors, as gatecal did not embed for it. State space_version.")
        stated["probed"] = dict(zip(record.probes.texts, embed(list(record.probes.texts)), strict=False))
    return stated
