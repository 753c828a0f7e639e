"""One record as a service serves it, with the verdict on it."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.record.policy import Policy
from gatecal.record.sampling import FALLBACK
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, PER_QUERY
from gatecal.record.staleness import Live, stale_reasons
from gatecal.release.verdict import Caller, Verdict, decide, is_overdue
from gatecal.scoring.statistics import uses_beta
from gatecal.serving.places import Release


class Served(NamedTuple):
    release: Release
    policy: Policy
    caller: Caller
    verdict: Verdict

    @property
    def record(self) -> Record:
        return self.release.record

    @property
    def expires_at(self) -> float:
        """Return the moment at which the verdict changes without any news, because the daemon is then overdue."""
        facts = self.release.facts
        return math.inf if is_overdue(facts, self.caller.now) else facts.overdue_at or math.inf

    @property
    def learns(self) -> bool:
        """Whether the gate is under an error budget. A record from before it was is put under it too."""
        return bool(self.release.facts.budget) or self.record.sampling == FALLBACK

    def given(self, **known: Any) -> "Served":
        """Return it with the verdict for a caller that knows more."""
        return _decided(self.release, self.policy, self.caller._replace(**known))

    def for_the_live_pool(self) -> "Served":
        """Return the record for documents that the service has found itself, which the certified pool cannot help."""
        facts = self.release.facts
        changes: dict[str, str] = {
            reason: facts.stale[reason] for reason in ("corpus", "growth") if reason in facts.stale
        }
        if not changes:
            return self
        return self.given(mismatches={**self.caller.mismatches, **changes})


def served(
    release: Release,
    stated: Json,
    encoder_matches: bool | None,
    has_its_pool: bool,
    mismatches: Mapping[str, str],
) -> Served:
    """`stated` is what the service says of itself. With `has_its_pool`, it searches the pool that was certified."""
    record = release.record
    probes_match = _stated_probes_match(record, stated)
    if encoder_matches is not None and probes_match is not False:
        probes_match = encoder_matches
    live = Live(
        space_version=stated.get("space_version"),
        probes_match=probes_match,
        second_model=stated.get("second_model"),
        snapshot=stated.get("corpus_snapshot"),
        pool_size=stated.get("pool_size"),
        settings={name: stated[name] for name in ("metric", "query_type") if stated.get(name) is not None},
    )
    caller = Caller(
        now=time.time(),
        has_its_pool=has_its_pool,
        knows_its_model=bool(probes_match or live.space_version),
        mismatches={**mismatches, **stale_reasons(record, live)},
        behind=release.problem,
    )
    return _decided(release, Policy.of(record), caller)


def _decided(release: Release, policy: Policy, caller: Caller) -> Served:
    return Served(release, policy, caller, decide(release.gate, release.facts, release.record, caller))


def scoring_changes(old: Record, new: Record) -> list[str]:
    """Return what a service would have to compute otherwise for the new record's cuts."""
    was = _scoring(old)
    now = _scoring(new)
    return [name for name in was if was[name] != now[name]]


def _scoring(record: Record) -> Json:
    beta = PER_QUERY if record.settings.beta == PER_QUERY else record.attention and record.attention.beta
    return {
        **{name: getattr(record, name) for name in ("kind", "space_version", "metric", "statistic", "lower_is_better")},
        "beta": beta if uses_beta(record.statistic) else None,
        "learned score": record.id if record.statistic == LEARNED else None,
        "per_answer": record.settings.per_answer,
        "k": record.settings.k if record.statistic not in (None, "top1") else None,
        "second stage": record.second_stage and record.second_stage.model_version,
    }


def _stated_probes_match(record: Record, stated: Json) -> bool | None:
    if "probed" not in stated or not record.probes:
        return None
    from gatecal.record import probes

    known = dict(zip(record.probes.texts, probes.unpack(vars(record.probes)), strict=True))
    shared = [text for text in known if text in stated["probed"]]  # an older record has fewer
    if len(shared) < len(probes.TEXTS):
        return False
    theirs = [stated["probed"][text] for text in shared]
    return probes.agree([known[text] for text in shared], theirs, record.metric != "cosine", record.probes.tolerance)
