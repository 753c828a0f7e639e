"""The gate's current record. A new one takes that place only when its blocking checks pass."""

from collections.abc import Mapping
from typing import Any

from dagster import AssetKey, MetadataValue
from gatecal.assets.keys import gate_key
from gatecal.assets.metadata import in_full, sources_table
from gatecal.assets.node import Built, Node
from gatecal.assets.session import GATE_LOADER, Session

from gatecal.base.digests import Json
from gatecal.errors import FindingError
from gatecal.project.file import ProjectFile
from gatecal.record.schema import Record
from gatecal.release import regression
from gatecal.release.building import build_record
from gatecal.release.promotion import offer
from gatecal.report.histogram import histogram_markdown
from gatecal.store.artifacts import Store
from gatecal.wording.checks import checks_for
from gatecal.wording.promise import promise

_FIGURES = ("verdict", "auc", "ambiguity_fraction", "coverage", "error_rate", "pool_size")
_OF_THE_CUTS = ("t_low", "t_high", "far", "frr", "far_bound", "frr_bound")


def record(project: ProjectFile, gate: str, deps: Mapping[AssetKey, str], followers: list[AssetKey]) -> Node:
    """`deps` has the stage behind each asset that the record is made from."""

    def described(session: Session, made: Record, **more: str) -> Built:
        inputs = {key: made.inputs[stage] for key, stage in deps.items() if stage in made.inputs}
        store = session.workspace.store
        path = store.storage.name(store.gate(gate).key(made.id))
        return Built(
            made.id,
            {
                **_metadata(made),
                **_origin(store.gate(gate).history(), made),
                **_sources(store, made),
                "path": path,
                **more,
            },
            inputs=inputs,
        )

    def standing(session: Session) -> Built | None:
        records = session.workspace.store.gate(gate)
        current = records.current()
        return described(session, current, promoted_by=records.history()[-1]["trigger"]) if current else None

    def build(session: Session) -> Built:
        made = build_record(session.workspace, gate, session.run)
        offered = session.offers[gate] = offer(session.workspace, gate, made, session.run)
        if offered.run.message:
            raise FindingError(offered.run.message, offered.checks)
        waits = offered.run.result in ("candidate", "held")
        current = (session.workspace.store.gate(gate).current() if waits else None) or made
        more = {"not_promoted": made.id} if waits else {}
        more |= {"why": offered.run.why_waiting} if offered.run.why_waiting else {}
        return described(session, current, result=offered.run.result, **more)._replace(checks=offered.checks)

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


def _metadata(made: Record) -> dict[str, Any]:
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
    keys = {"labels": made.provenance.labels_source, "pool": made.provenance.pool_source}
    manifests = {role: store.manifest("sources", key) for role, key in keys.items() if key}
    files = {role: one["meta"]["files"] for role, one in manifests.items() if one}
    return {"sources": sources_table(files)} if files else {}


def _origin(history: list[Json], made: Record) -> dict[str, str]:
    """Return why the record was made, if it is the current one."""
    if not history or (last := history[-1])["record"] != made.id:
        return {}
    cause = "it was promoted by hand" if last["trigger"] == "promote" else "; ".join(last.get("details", []))
    if len(history) == 1:
        return {"made_because": cause or "the gate had no record"}
    return {"made_because": cause or "a run gave another record", "replaced": history[-2]["record"]}
