"""The calibration record, which becomes current only when its blocking checks pass."""

from collections.abc import Collection
from typing import Any

from dagster import AssetKey, AssetsDefinition, MetadataValue
from gatecal.assets.factory import Built, asset
from gatecal.assets.keys import gate_key
from gatecal.assets.session import Session

from gatecal.calibration.checks import checks_for
from gatecal.calibration.promise import promise
from gatecal.errors import FindingError
from gatecal.lifecycle.promotion import PromotionResult, build_record, offer
from gatecal.project.file import ProjectFile
from gatecal.report.histogram import histogram_markdown


def record(project: ProjectFile, gate: str, deps: Collection[AssetKey]) -> AssetsDefinition:
    def build(session: Session) -> Built:
        made = build_record(session.workspace, gate, session.run)
        offered = session.offers[gate] = offer(session.workspace, gate, made, session.run)
        if offered.refusal:
            raise FindingError(offered.refusal, offered.checks)
        return Built(made.id, _metadata(session, offered), offered.checks)

    return asset(
        gate_key(gate, "record"),
        "The two cuts, their error rates with bounds, and the conditions under which they hold.",
        build,
        gates=[gate],
        deps=deps,
        checks={check.name: check.statement for check in checks_for(project.settings(gate))},
        kind="json",
    )


def _metadata(session: Session, offered: PromotionResult) -> dict[str, Any]:
    made = offered.record
    return {
        "record": made.id,
        "result": offered.result,
        "promise": promise(made),
        **{
            name: made.json[name]
            for name in ("verdict", "auc", "ambiguity_fraction", "coverage", "error_rate", "pool_size")
        },
        **{
            name: getattr(made.operating_point, name)
            for name in ("t_low", "t_high", "far", "frr", "far_bound", "frr_bound")
        },
        "histogram": MetadataValue.md(histogram_markdown(made)),
        "path": str(session.workspace.store.gate(made.gate).path(made.id)),
    }
