"""One page about all gates of a project."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.errors import Check, DamagedError
from gatecal.project.outputs import Output
from gatecal.release.status import GateStatus
from gatecal.report import history
from gatecal.report.cuts import for_reading
from gatecal.report.histogram import histogram_svg
from gatecal.report.queue import stored_log
from gatecal.report.rendering import write_page
from gatecal.store.artifacts import Store
from gatecal.wording.checks import record_checks
from gatecal.wording.promise import promise, rules


def write_overview(
    output: Output, store: Store, title: str, statuses: Sequence[GateStatus], pages: Mapping[str, str]
) -> None:
    """`statuses` has what `status` reports of each gate, and `pages` the files of those that have their own."""
    gates = [
        _gate(store, one.report) | {"verdict": one.verdict, "page": pages.get(one.report["gate"])} for one in statuses
    ]
    write_page(output, "overview.html", title=title, gates=gates)


def _gate(store: Store, status: Json) -> Json:
    findings = [check for check in (Check(**check) for check in status["checks"]) if check.level != "passed"]
    findings += [Check("unreadable", False, status["error"], blocking=True)] if status["error"] else []
    gate = {**status, "record": None}
    with suppress(DamagedError):  # which the status has said
        if record := (records := store.gate(status["gate"])).current():
            last = records.history()[-1]
            findings += [check for check in record_checks(record) if not check.passed]
            gate |= {
                "record": record,
                "promise": promise(record),
                "rules": rules(for_reading(record)),
                "histogram": None
                if record.learning
                else Markup(histogram_svg(for_reading(record), stored_log(store, record))),
                "promoted": history.when(last),
                "reason": history.reason(last),
            }
    return gate | {"findings": findings}
