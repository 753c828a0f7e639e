"""What Prometheus sees. No label holds anything that a request brought."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gatecal.http.catalogue import Entry
from gatecal.learning.lines import CHECK
from gatecal.serving.outcomes import STALE_SINCE, Decision, Outcome, Passage

_SCORES = [-10, -1, *(step / 20 for step in range(21)), 2, 5, 10, 100]
_KEPT = [0, 1, 2, 3, 4, 5, 7, 10, 20, 50]
_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]
_SAVINGS = {
    "requests": "The requests that a cache has had, in all its processes.",
    "answered": "Those that needed no call of their own.",
    "checks": "Those that it has checked.",
    "judge_calls": "The calls of its judge.",
    "calls_saved": "The calls avoided, less the judge's.",
    "tokens_avoided": "The tokens of the calls avoided.",
    "judge_tokens": "The tokens of the judge's calls.",
    "tokens_saved": "The tokens avoided, less the judge's.",
    "error": "The estimated share of its answers that differ from the fallback's.",
    "error_bound": "The bound on that share.",
}


class Metrics(Collector):
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._registry = registry = CollectorRegistry()
        self._decisions = Counter("gatecal_decisions", "Decisions.", ["gate", "action", "reason"], registry=registry)
        self._scores = Histogram("gatecal_score", "Their scores.", ["gate"], buckets=_SCORES, registry=registry)
        self._kept = Histogram(
            "gatecal_passages_kept", "For each question.", ["gate"], buckets=_KEPT, registry=registry
        )
        self._seconds = Histogram(
            "gatecal_request_seconds", "Requests.", ["route", "status"], buckets=_SECONDS, registry=registry
        )
        self._decisions_of = cache(self._decisions.labels)
        self._scores_of = cache(self._scores.labels)
        self._seconds_of = cache(self._seconds.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def asked(self, gate: str, outcomes: Iterable[Outcome | Passage]) -> None:
        for outcome in outcomes:
            self.count(gate, outcome.action, outcome.reason, outcome.score)

    def selected(self, gate: str, candidates: Iterable[Passage], kept: int) -> None:
        self.asked(gate, candidates)
        self._kept.labels(gate).observe(kept)

    def decided(self, gate: str, decision: Decision, score: object) -> None:
        """A decision's own reason quotes its score and its slice."""
        reason = CHECK if decision.reason == CHECK else "stale" if decision.reason.startswith(STALE_SINCE) else "score"
        self.count(gate, decision.action, reason, score)

    def timing(self, app: ASGIApp) -> ASGIApp:
        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "name", "none")
                    self._seconds_of(route, message["status"]).observe(time.perf_counter() - started)
                await send(message)

            await app(scope, receive, noting)

        return timed

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        state = GaugeMetricFamily("gatecal_gate_state", "1 for the state that a gate is in.", labels=["gate", "state"])
        certified = GaugeMetricFamily("gatecal_gate_certified", "1 if its record is certified.", labels=["gate"])
        age = GaugeMetricFamily("gatecal_record_age_seconds", "Since its record was made.", labels=["gate"])
        look = GaugeMetricFamily("gatecal_last_look_timestamp_seconds", "When the daemon last looked.", labels=["gate"])
        dropped = CounterMetricFamily("gatecal_log_dropped_rows", "Rows that its log has lost.", labels=["gate"])
        health = GaugeMetricFamily("gatecal_gate_health", "1 for a gate's health.", labels=["gate", "health"])
        for name, entry in self._entries.items():
            verdict = entry.verdict()
            for one in ("fresh", "due", "holding", "stale", "missing"):
                state.add_metric([name, one], one == verdict.service_state)
            for one in ("ok", "attention", "broken"):
                health.add_metric([name, one], one == verdict.health)
            if entry.gate:
                release = entry.gate.serving().release
                certified.add_metric([name], verdict.called(release.record) == "certified")
                age.add_metric([name], time.time() - datetime.fromisoformat(release.record.created_at).timestamp())
                dropped.add_metric([name], entry.gate.dropped_rows)
                if release.facts.looked_at:
                    look.add_metric([name], release.facts.looked_at)
        yield from (health, state, certified, age, look, dropped)
        yield from self._savings()

    def _savings(self) -> Iterator[Metric]:
        found = {gate: figures for gate, entry in self._entries.items() if (figures := entry.savings())}
        for name, meaning in _SAVINGS.items() if found else ():
            family = GaugeMetricFamily(f"gatecal_cache_{name}", meaning, labels=["gate"])
            for gate, figures in found.items():
                family.add_metric([gate], math.nan if figures[name] is None else figures[name])
            yield family

    def count(self, gate: str, action: str, reason: str, score: object = None) -> None:
        self._decisions_of(gate, action, reason).inc()
        if isinstance(score, float):
            self._scores_of(gate).observe(score)
