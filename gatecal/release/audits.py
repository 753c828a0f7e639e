"""The `audit` check: what freshly labelled rows say about a record's targets."""

from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.errors import Check
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.release.evidence import RECENT_DAYS, DrawnAudit, RecentRate
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.rise import weigh_audit
from gatecal.wording.numbers import above_their_targets, percent, rates_in_words
from gatecal.wording.promise import how_to_label_afresh

_SORTED = 0.9  # the rank correlation of the scores with their order in the file
_LEVELS = ("failed", "warning", "inconclusive", "passed", "not measured")  # the gravest first


class AuditFile(NamedTuple):
    snapshot: str
    rows: int
    rates: dict[str, float]
    streams: dict[str, list[bool]]


class Audit(NamedTuple):
    gate: str
    record: Record
    drawn: DrawnAudit

    def check(self, file: AuditFile | None = None) -> Check:
        drawn = [request.is_wrong for request in self.drawn.requests]
        figures: Json = {"error": float(np.mean(drawn)), "rows": len(drawn)} if drawn else {}
        sentences = []
        levels = [self.drawn.level]
        broken = ["error"] if self.drawn.has_failed else []
        recent = self.drawn.recent
        if file:
            risen = self._risen(file)
            broken = sorted({*broken, *risen})
            recent = recent or self._recent(file)
            levels.append("failed" if risen else self._level(file))
            sentences.append(f"On {file.rows:,} audited rows: {rates_in_words(file.rates)}.")
            figures |= {
                **file.rates,
                "rows": file.rows + len(drawn),
                "snapshot": file.snapshot,
                "file_level": levels[1],
            }
        if recent:
            low, high = recent.interval
            sentences.append(
                f"Of the last {recent.rows:,} accepted rows that were audited, {recent.rate:.1%} are wrong "
                f"(95% interval {low:.1%} to {high:.1%})."
            )
            figures |= {"recent_error": recent.rate, "recent_interval": [low, high]}
        level = min(levels, key=_LEVELS.index)
        message = " ".join([*sentences, *filter(None, [self._conclusion(level, broken)])])
        if level in ("inconclusive", "not measured"):
            return Check.open("audit", message, level, figures)
        return Check("audit", level == "passed", message, level != "warning", figures)

    def _conclusion(self, level: str, broken: list[str]) -> str | None:
        targets = ({"error": self.drawn.target} if self.drawn.requests else {}) | self.record.settings.target.rates
        how_to_audit = f" Run `gatecal label {self.gate} --audit`."
        if level == "failed":
            remedy = how_to_label_afresh(self.record, self.gate)
            return f"That shows that {above_their_targets(broken, targets)}, so services accept nothing. {remedy}."
        if level == "warning":
            return f"That is above the target of {percent(targets['error'])}.{how_to_audit}"
        if level == "inconclusive":
            return "That is above the target, which chance may explain. More rows would tell."
        since = f"in the last {RECENT_DAYS} days" if self.drawn.requests else "yet"
        return f"Not measured: no row has been audited {since}.{how_to_audit}" if level == "not measured" else None

    def _recent(self, file: AuditFile) -> RecentRate | None:
        return RecentRate.of(file.streams["error"]) if self.record.settings.target.error else None

    def _level(self, file: AuditFile) -> str:
        targets = self.record.settings.target.rates
        recent = self._recent(file)
        if recent and recent.level(targets["error"]) == "warning":
            return "warning"
        observed = file.rates | ({"error": recent.rate} if recent else {})
        return "inconclusive" if any(observed.get(name, 0) > rate for name, rate in targets.items()) else "passed"

    def _risen(self, file: AuditFile) -> list[str]:
        target = self.record.settings.target
        return sorted(
            name
            for name, rate in target.rates.items()
            if weigh_audit(file.streams[name], [rate] * len(file.streams[name]), target.confidence)[1]
        )


def error_streams(scored: ScoredRows, places: Any, policy: Policy) -> dict[str, list[bool]]:
    """Return for each rate which of the rows that it is a share of are errors, in the order of their files."""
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
