"""One page about all gates of a project."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.errors import DamagedError
from gatecal.project.outputs import Output
from gatecal.record.facts import AUDIT, PROMISE
from gatecal.record.schema import Record
from gatecal.release.status import GateStatus
from gatecal.report import history
from gatecal.report.cuts import for_reading
from gatecal.report.histogram import histogram_svg
from gatecal.report.queue import stored_log
from gatecal.report.rendering import write_page
from gatecal.report.standing import serves_answers, standing_of_gate
from gatecal.report.titles import what_it_is
from gatecal.store.artifacts import Store
from gatecal.wording.numbers import RATE_NAMES, percent, share
from gatecal.wording.promise import rules

Figure = tuple[str, str]  # with where it comes from
_HEADER = ["accepted", "escalated", "errors", "target", "promoted (UTC)"]
_NOTHING_SERVED = ([("nothing", "")], [("everything", "")])


def write_overview(
    output: Output, store: Store, title: str, statuses: Sequence[GateStatus], pages: Mapping[str, str]
) -> None:
    """`statuses` has what `status` reports of each gate, and `pages` the files of their own pages."""
    gates = [_gate(store, status) | {"page": pages[status.look.gate]} for status in statuses]
    write_page(output, "overview.html", title=title, gates=gates, header=_HEADER)


def _gate(store: Store, status: GateStatus) -> Json:
    look = status.look
    gate: Json = {
        "name": look.gate,
        "state": look.verdict.state,
        "standing": standing_of_gate(status),
        "about": "",
        "cells": dict(zip(_HEADER, _NOTHING_SERVED, strict=False)),
        "histogram": None,
    }
    if (record := look.record) is None:
        return gate
    promoted = [(history.when(entry), "") for entry in look.stored.history[-1:]]
    cells = [*_shares(status, record), _errors(status, record), _targets(record), promoted]
    gate |= {"about": what_it_is(record), "cells": dict(zip(_HEADER, cells, strict=True))}
    if look.verdict.serves and not record.learning:
        shown = for_reading(record)
        with suppress(DamagedError):  # `verify` names what is lost
            gate |= {"histogram": Markup(histogram_svg(shown, stored_log(store, record))), "rules": rules(shown)}
    return gate


def _shares(status: GateStatus, record: Record) -> tuple[list[Figure], list[Figure]]:
    """Return what the gate accepts and escalates today."""
    look = status.look
    if not serves_answers(look.verdict):
        return _NOTHING_SERVED
    if context := record.context:
        return [(f"{context.mean_kept:.2f} of {context.mean_candidates:.3g}", "passages are kept")], []
    shares = record.in_traffic
    withdrawn = shares.accepted * (1 - look.facts.hold.share_kept) if look.facts.hold else 0
    source = "expected" if record.learning else ""
    return [(share(shares.accepted - withdrawn), source)], [(share(shares.escalated + withdrawn), source)]


def _errors(status: GateStatus, record: Record) -> list[Figure]:
    """Return the errors that audits have found, and those of the record's labels unless they are outdated."""
    verdict = status.look.verdict
    if record.learning:
        week = status.report.get("budget", {}).get("last_week", {})
        source = f"of {week.get('served', 0):,} answers in the last week"
        return [] if week.get("error") is None else [(f"about {week['error']:.1%}", source)]
    measured = {check["name"]: check["figures"] or {} for check in status.report["checks"]}
    audit = measured.get(AUDIT, {})
    found = []
    if rates := _rates(record, audit):
        found.append((rates, f"in {audit['rows']:,} audited rows"))
    elif AUDIT in verdict.stops:
        found.append(("above the target", "in an audit"))
    if verdict.serves and (rates := _rates(record, measured.get(PROMISE, {}))):
        found.append((rates, "in its labelled rows"))
    elif verdict.serves and record.verdict == "certified":
        own = {"far": record.observed("far"), "frr": record.observed("frr"), "error": record.in_traffic.error_rate}
        found.append((_rates(record, own), "in its labelled rows"))
    return found


def _rates(record: Record, figures: Json) -> str:
    names = [name for name in _promised(record) if figures.get(name) is not None]
    return ", ".join(_named(name, share(figures[name])) for name in names)


def _targets(record: Record) -> list[Figure]:
    rates = record.settings.target.rates
    return [(", ".join(_named(name, percent(rates[name])) for name in _promised(record)), "")]


def _promised(record: Record) -> list[str]:
    """A record has targets for rates that it does not bound, such as the FRR of a gate that never rejects."""
    if record.context:
        return ["frr"]
    rejects = not record.learning and record.operating_point.frr_bound
    return [name for name in record.settings.target.rates if name != "frr" or rejects]


def _named(rate: str, figure: str) -> str:
    return figure if rate == "error" else f"{RATE_NAMES[rate]}\N{NO-BREAK SPACE}{figure}"
