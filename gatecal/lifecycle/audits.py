"""The `audit` check: what freshly labelled rows say about a record's targets."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.errors import Check
from gatecal.labels.entries import Audited
from gatecal.lifecycle.findings import BROKEN
from gatecal.record.policy import Policy
from gatecal.record.sampling import FALLBACK
from gatecal.record.schema import Record
from gatecal.stats import binomial
from gatecal.stats.rise import rate_has_risen
from gatecal.wording.numbers import above_their_targets, percent, rates_in_words
from gatecal.wording.promise import how_to_label_afresh

_SORTED = 0.9  # the rank correlation of the scores with their order in the file
RECENT_DAYS = 30
_RECENT_ROWS = 200


class RecentRate(NamedTuple):
    rows: int
    rate: float
    interval: tuple[float, float]  # Clopper-Pearson, at 95%

    @property
    def sentence(self) -> str:
        low, high = self.interval
        return (
            f"Of the last {self.rows:,} accepted rows that were audited, {self.rate:.1%} are wrong "
            f"(95% interval {low:.1%} to {high:.1%})."
        )


class AuditFile(NamedTuple):
    rows: int
    rates: dict[str, float]
    streams: dict[str, list[bool]]


class Audit(NamedTuple):
    gate: str
    record: Record
    requests: Sequence[Audited]  # those that `label --audit` drew

    def check(self, file: AuditFile | None = None) -> Check:
        targets = self.record.settings.target.rates
        drawn = [request.is_wrong for request in self.requests]
        figures: Json = {"error": float(np.mean(drawn)), "rows": len(drawn)} if drawn else {}
        sentences = []
        broken = self._risen({"error": drawn})
        if file:
            sentences.append(f"On {file.rows:,} audited rows: {rates_in_words(file.rates)}.")
            figures |= {**file.rates, "rows": file.rows + len(drawn)}
            if risen := self._risen(file.streams):
                figures[BROKEN] = risen
                broken = sorted({*broken, *risen})
        if recent := self._recent(file):
            sentences.append(recent.sentence)
            figures |= {"recent_error": recent.rate, "recent_interval": list(recent.interval)}
        if broken:
            remedy = how_to_label_afresh(self.record, self.gate)
            sentences.append(
                f"That shows {above_their_targets(broken, targets)}, so services accept nothing. {remedy}."
            )
            return Check("audit", False, " ".join(sentences), True, figures)
        if recent and recent.interval[0] > targets["error"]:
            sentences.append(f"That is above the target of {percent(targets['error'])}.{self._how_to_audit}")
            return Check("audit", False, " ".join(sentences), False, figures)
        if not sentences:
            since = f"in the last {RECENT_DAYS} days" if drawn else "yet"
            unmeasured = f"Not measured: no row has been audited {since}.{self._how_to_audit}"
            return Check.open("audit", unmeasured, "not measured", figures)
        observed = {**(file.rates if file else {}), **({"error": recent.rate} if recent else {})}
        if any(observed.get(name, 0) > rate for name, rate in targets.items()):
            sentences.append("That is above the target, which chance may explain. More rows would tell.")
            return Check.open("audit", " ".join(sentences), "inconclusive", figures)
        return Check("audit", True, " ".join(sentences), True, figures)

    @property
    def _how_to_audit(self) -> str:
        return "" if self.record.sampling == FALLBACK else f" Run `gatecal label {self.gate} --audit`."

    def _recent(self, file: AuditFile | None) -> RecentRate | None:
        if not self.record.settings.target.error:
            return None
        oldest = datetime.now(UTC) - timedelta(days=RECENT_DAYS)
        lately = [request.is_wrong for request in self.requests if datetime.fromisoformat(request.drawn_at) > oldest]
        return recent_rate(lately or (file.streams["error"] if file else []))

    def _risen(self, streams: dict[str, list[bool]]) -> list[str]:
        target = self.record.settings.target
        return sorted(
            name
            for name, rate in target.rates.items()
            if rate_has_risen(streams.get(name, ()), rate, target.confidence)
        )


def recent_rate(errors: Sequence[bool]) -> RecentRate | None:
    if not (last := errors[-_RECENT_ROWS:]):
        return None
    wrong = sum(last)
    interval = binomial.lower_bound(wrong, len(last), 0.975), binomial.upper_bound(wrong, len(last), 0.975)
    return RecentRate(len(last), wrong / len(last), interval)


def error_streams(scored: ScoredRows, places: Any, policy: Policy) -> dict[str, list[bool]]:
    """For each rate, which of the rows that it is a share of are errors, in the order of their files."""
    where = places.take(scored.rows["position"])
    order = np.lexsort((where["row"], where["file"]))
    accepted, rejected = scored.decisions(policy)
    positive = scored.is_positive
    rates = {"far": (~positive, accepted), "frr": (positive, rejected), "error": (accepted, ~scored.is_right)}
    streams = {}
    by_label = np.count_nonzero(np.diff(positive[order])) == 1
    for name, (counts, is_error) in rates.items():
        rows = order[counts[order]]
        is_sorted = _is_sorted(scored.scores[rows]) or (by_label and name == "error")
        streams[name] = is_error[np.sort(rows) if is_sorted else rows].tolist()
    return streams


def _is_sorted(scores: Floats) -> bool:
    """A file that was sorted by score has its errors in one run. Its rows are read in their hashes' order."""
    ranks = scores.argsort(kind="stable").argsort()
    return len(set(scores)) > 2 and bool(abs(np.corrcoef(ranks, np.arange(len(scores)))[0, 1]) > _SORTED)
