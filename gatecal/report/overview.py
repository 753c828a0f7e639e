"""One page about all gates of a project."""

from collections.abc import Sequence
from contextlib import suppress

from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.calibration import wording
from gatecal.calibration.checks import record_checks
from gatecal.calibration.procedure import promise
from gatecal.errors import Check, DamagedError, InputError
from gatecal.project.outputs import Output
from gatecal.report import history
from gatecal.report.histogram import histogram_svg
from gatecal.report.picture import IMAGE_FORMATS
from gatecal.report.rendering import write_page
from gatecal.store import files
from gatecal.store.artifacts import Store


def write_overview(output: Output, store: Store, title: str, statuses: Sequence[Json]) -> None:
    """`statuses` has what `status` reports of each gate."""
    if output.path.suffix.lower() in IMAGE_FORMATS:
        raise InputError(f"{output.path}: the overview is a page. End the name with .html, or name a gate to draw.")
    gates = [_gate(store, status) for status in statuses]
    write_page(output, "overview.html", title=title, gates=gates, made=files.now()[:16].replace("T", " "))


def _gate(store: Store, status: Json) -> Json:
    failed = [Check(**check) for check in status["checks"] if not check["passed"]]
    failed += [Check("unreadable", False, status["error"], blocking=True)] if status["error"] else []
    is_failing = status["state"] in ("fresh", "holding") and any(check.blocking for check in failed)
    gate = {**status, "state": "failing" if is_failing else status["state"], "record": None, "findings": failed}
    with suppress(DamagedError):  # which the status has said
        if record := (records := store.gate(status["gate"])).current():
            last = records.history()[-1]
            gate |= {
                "record": record,
                "findings": failed + [check for check in record_checks(record) if not check.passed],
                "promise": promise(record),
                "rules": wording.rules(record),
                "histogram": Markup(histogram_svg(record)),
                "promoted": history.when(last),
                "reason": history.reason(last),
            }
    return gate
