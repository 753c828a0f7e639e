"""One record as a service serves it, with the reasons why it may not."""

from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.record.news import AUDIT, WITHDRAWN
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, PER_QUERY
from gatecal.record.staleness import Live, stale_reasons
from gatecal.runtime.places import Release
from gatecal.scoring.statistics import uses_beta


class Served(NamedTuple):
    release: Release
    policy: Policy
    stale: dict[str, str]  # any of these holds back every row
    due: dict[str, str]  # these call for a new record, and leave this one usable

    @property
    def record(self) -> Record:
        return self.release.record

    def for_the_live_pool(self) -> "Served":
        """For documents that the service has found itself, the certified pool is no help."""
        changes = {reason: self.due[reason] for reason in ("corpus", "growth") if reason in self.due}
        return self._replace(stale=self.stale | changes) if changes else self

    def with_expired_items(self, why: str) -> "Served":
        return self._replace(stale={"corpus": f"its items may have expired, since {why}", **self.stale})


def served(release: Release, stated: Json, encoder_matches: bool | None, has_its_pool: bool) -> Served:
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
    harmless = {"labels", "settings"}
    if probes_match or live.space_version:  # a service knows its own model better than the daemon does
        harmless.add("model")
    since = release.news.since_replaced
    if has_its_pool:
        harmless |= {WITHDRAWN, *release.news.holds}  # rows with a withdrawn answer alone are escalated
        since = {reason: since[reason] for reason in (WITHDRAWN, AUDIT) if reason in since}
    due = {reason: detail for reason, detail in release.news.stale.items() if reason in harmless}
    found = {reason: detail for reason, detail in release.news.stale.items() if reason not in harmless}
    return Served(release, Policy.of(record), found | since | stale_reasons(record, live), due)


def scoring_changes(old: Record, new: Record) -> list[str]:
    """What a service would have to compute otherwise for the new record's cuts."""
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
