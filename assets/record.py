"""The gate's current record. A new one takes that place only when its blocking checks pass."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dagster import AssetKey, MetadataValue
from gatecal.assets.keys import gate_key
from gatecal.assets.metadata import CURRENT, about, in_full, sources_table
from gatecal.assets.node import Built, Node
from gatecal.assets.session import GATE_LOADER, Session

from gatecal.base.digests import Json
from gatecal.errors import Check, FindingError, GatecalError, TooMuchForATick
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release import regression
from gatecal.release.building import build_record
from gatecal.release.lineage.sources import sources_of
from gatecal.release.promotion import PromotionResult, offer
from gatecal.report.histogram import histogram_markdown
from gatecal.store.artifacts import Store
from gatecal.wording.checks import checks_for, record_checks
from gatecal.wording.promise import promise

PROMOTION = "promotion"
_FIRST = ("made_because", "promise", "why", "record")
_FIGURES = ("verdict", "auc", "ambiguity_fraction", "coverage", "error_rate", "pool_size")
_OF_THE_CUTS = ("t_low", "t_high", "far", "frr", "far_bound", "frr_bound")


def record(project: ProjectFile, gate: str, deps: Mapping[AssetKey, str], followers: list[AssetKey]) -> Node:
    """`deps` has the stage behind each asset that the record is made from."""

    def described(session: Session, made: Record, **more: Any) -> Built:
        """The UI keeps this order, and has room for few entries on its first screen."""
        inputs = {key: made.inputs[stage] for key, stage in deps.items() if stage in made.inputs}
        store = session.workspace.store
        metadata = {
            **_origin(store.gate(gate).history(), made),
            **more,
            **_sources(store, made),
            **_figures(made),
            "path": store.storage.name(store.gate(gate).key(made.id)),
        }
        first = {name: metadata[name] for name in _FIRST if name in metadata}
        return Built(made.id, first | metadata, inputs=inputs)

    def standing(session: Session) -> Built | None:
        records = session.workspace.store.gate(gate)
        current = records.current()
        return described(session, current, promoted_by=records.history()[-1]["trigger"]) if current else None

    def build(session: Session) -> Built:
        workspace = session.workspace
        made = build_record(workspace, gate, session.run)
        offered = session.offers[gate] = offer(workspace, gate, made, session.run)
        ending = offered.run
        current = made if ending.result in ("promoted", "unchanged") else None
        if not (current or ending.message):
            current = workspace.store.gate(gate).current()
        checks = about(offered.checks, made.id, CURRENT if current is made else "which was not promoted")
        if ending.message:
            raise FindingError(ending.message, checks)
        if current is made:
            return described(session, made, result=ending.result)._replace(checks=checks)
        if current:  # The run has worked, so nothing that is known of the served record may fail it.
            checks = [check._replace(blocking=False) for check in current_checks(workspace, gate, current)]
        built = described(session, current or made, result=ending.result, **_waiting(offered))
        return built._replace(checks=checks, findings=offered.checks)

    own = {check.name: check.statement for check in checks_for(project.settings(gate))}
    return Node(
        gate_key(gate, "record"),
        "The two cuts that are served, their error rates with bounds, and the conditions under which they hold.",
        build,
        gates=[gate],
        deps=list(deps),
        checks=own | regression.checks_for(project.gates[gate]),
        kind="json",
        standing=standing,
        followers=followers,
        io_manager=GATE_LOADER,
    )


def current_checks(workspace: Workspace, gate: str, current: Record) -> list[Check]:
    checks = record_checks(current, workspace.project.gates[gate].require_certified)
    with suppress(GatecalError, TooMuchForATick):
        checks += regression.regression_checks(workspace, gate, current)
    return about(checks, current.id, CURRENT)


def _waiting(offered: PromotionResult) -> dict[str, Any]:
    """Return what there is to say of a new record that is not served."""
    faults = " ".join(check.message for check in offered.checks if not check.passed)
    texts = {"why": offered.run.why_waiting, "candidate_findings": faults}
    return {"not_promoted": offered.record.id} | {name: in_full(text) for name, text in texts.items() if text}


def _figures(made: Record) -> dict[str, Any]:
    return {
        "record": made.id,
        "promise": in_full(promise(made)),
        **({"model": made.space_version} if made.space_version else {}),
        **{name: made.json[name] for name in _FIGURES},
        **(made.learning.to_json() if made.learning else _of_the_cuts(made)),
        "inputs": made.inputs,
    }


def _of_the_cuts(made: Record) -> dict[str, Any]:
    cuts = {name: getattr(made.operating_point, name) for name in _OF_THE_CUTS}
    return {**cuts, "histogram": MetadataValue.md(histogram_markdown(made))}


def _sources(store: Store, made: Record) -> dict[str, Any]:
    files = sources_of(store, made)
    found = {"sources": sources_table(files)} if files else {}
    if "judgements" in made.inputs and (labels := store.manifest("judgements", made.inputs["judgements"])):
        given = labels["meta"]
        found["labels"] = f"{given['rows']:,} from the gate's ledger, given by {' and '.join(given['by']) or 'nobody'}"
    return found


def _origin(history: list[Json], made: Record) -> dict[str, Any]:
    """Return why the record was made, if it is the current one."""
    if not history or (last := history[-1])["record"] != made.id:
        return {}
    cause = "it was promoted by hand" if last["trigger"] == "promote" else "; ".join(last.get("details", []))
    replaced = {"replaced": history[-2]["record"]} if len(history) > 1 else {}
    cause = cause or ("a run gave another record" if replaced else "the gate had no record")
    return {"made_because": in_full(cause), **replaced, PROMOTION: len(history)}
