"""The shape that every asset has: call the library, then report its metadata and its checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg
from gatecal.assets.keys import gate_key, identifier
from gatecal.assets.session import RESOURCE, Session

from gatecal.base.digests import code_hash
from gatecal.errors import Check, GatecalError
from gatecal.lifecycle.promotion import record_failure

_CHECK_DESCRIPTIONS = {
    "columns_present": "Every required column is in the file.",
    "known_labels": "Every label is a known one.",
    "no_empty_text": "No text is empty. More than 5% of the rows blocks the gate.",
    "finite_scores": "Every score is a finite number.",
    "both_classes_present": "There are positive and negative rows.",
    "unique_ids": "No two items share an id.",
    "recall": "The index finds at least 90% of the exact nearest neighbours.",
    "labels_agree": "No query or pair has both labels. More than 5% of the rows blocks the gate.",
    "held_out": "No labelled query is in the pool. More than 5% of the rows blocks the gate.",
    "informative": "The AUC's 95% interval lies above 0.5.",
    "certified": "Every target is met by its confidence bound.",
    "accepts_something": "The accept cut lets some labelled rows through.",
    "texts_fit_the_model": "The model truncated no text.",
    "texts_are_readable": "No text is mostly unknown tokens to the model.",
    "scores_fit_the_metric": "Every score is one that the metric can give.",
    "rows_are_independent": "Shared texts cut the effective sample by at most a third.",
    "answers_are_judged": "Every positive has a known answer, so that wrong answers are counted.",
    "negatives_are_hard": "The negatives are harder than randomly re-paired texts.",
    "slices_meet_target": "No slice significantly breaks the target.",
    "second_stage_helps": "The second stage decides rows that the first cannot.",
    "temperature_is_settled": "The derived temperature lies inside its grid.",
    "binding": "The current record matches the live model, corpus, labels and settings.",
    "promise": "Against today's pool, the current cuts still meet their targets.",
    "movement": "The previous cuts would still meet the targets on the new scores.",
    "traffic": "Recent traffic resembles the traffic at calibration.",
    "audit": "Freshly labelled rows do not show a target to be broken.",
    "label_age": "The pool has not outgrown the labelled sample.",
}


class Built(NamedTuple):
    version: str
    metadata: Mapping[str, Any]
    checks: Sequence[Check] = ()


def stage(
    key: dg.AssetKey,
    description: str,
    build: Callable[[Session], Built],
    *,
    gates: Sequence[str],
    deps: Sequence[dg.AssetKey] = (),
    checks: Sequence[str] = (),
    blocking: bool = True,
    kind: str = "python",
) -> dg.AssetsDefinition:
    """An asset. `gates` are those that cannot be calibrated if it fails; a warning never blocks."""
    group = "models" if key.path[0] == "models" else identifier(*key.path[:2])
    spec = dg.AssetSpec(
        key, deps=deps, description=description, group_name=group, code_version=code_hash(), kinds={kind}
    )
    check_specs = [
        dg.AssetCheckSpec(name, asset=key, description=_CHECK_DESCRIPTIONS[name], blocking=blocking) for name in checks
    ]

    @dg.multi_asset(
        name=identifier(*key.path), specs=[spec], check_specs=check_specs, required_resource_keys={RESOURCE}
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session: Session = getattr(context.resources, RESOURCE)
        try:
            built = build(session)
        except Exception as error:
            _fail_gates(session, gates, context.run.asset_selection, error)
            if not isinstance(error, GatecalError):
                raise
            yield from (_result(check) for check in error.checks if check.name in checks)
            raise dg.Failure(str(error), allow_retries=False) from None
        for gate in gates if key.path[0] != "gates" else key.path[1:2]:
            session.checks.setdefault(gate, []).extend(built.checks)
        made = {check.name: check for check in built.checks}
        results = [_result(made.get(name, Check(name, False, "It was not measured: see binding."))) for name in checks]
        yield dg.MaterializeResult(key, built.metadata, results, dg.DataVersion(built.version))

    return materialize


def _fail_gates(session: Session, gates: Sequence[str], selection: Any, error: Exception) -> None:
    for gate in gates:
        if gate not in session.errors and (selection is None or gate_key(gate, "record") in selection):
            session.errors[gate] = error
            refused = session.offers[gate].record.id if gate in session.offers else None
            record_failure(session.workspace, gate, error, session.run, refused)


def _result(check: Check) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=check.name,
        passed=check.passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        # As plain text: Dagster would render a description as Markdown, and a message can quote users' text.
        metadata={
            **({"finding": dg.MetadataValue.text(check.message)} if check.message else {}),
            **(check.figures or {}),
        },
    )
