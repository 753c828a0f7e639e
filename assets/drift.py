"""The current record held against today's system."""

from gatecal.assets.keys import gate_key
from gatecal.assets.node import Built, Node
from gatecal.assets.session import Session

from gatecal.base.digests import Json
from gatecal.lifecycle.announcing import tell_services
from gatecal.lifecycle.drift import announce_failures, checks_for, drift_checks, drift_inputs
from gatecal.lifecycle.inspection import inspect_gate
from gatecal.project.file import ProjectFile

_PUBLISHED = {"published": "The current record is where services open it."}


def drift(project: ProjectFile, gate: str) -> Node:
    def build(session: Session) -> Built:
        workspace = session.workspace
        inspection = inspect_gate(workspace, gate)
        checks = drift_checks(workspace, gate, inspection, thorough=True)
        checks += tell_services(workspace, gate, inspection, recheck=True)
        announce_failures(workspace, gate, inspection, checks)
        metadata: Json = {
            "state": inspection.state,
            "record": inspection.record.id if inspection.record else None,
            "looked_at": inspection.looked_at,
            "failed": ", ".join(check.name for check in checks if not check.passed) or "none",
        }
        metadata |= (checks[0].figures or {}) if inspection.state == "holding" else {}
        return Built(drift_inputs(workspace, gate, inspection), metadata, checks)

    return Node(
        gate_key(gate, "drift"),
        "Whether the current record still holds: against the live system, today's pool, traffic and audits.",
        build,
        gates=[],
        deps=[gate_key(gate, "record")],
        checks=checks_for(project.gates[gate]) | (_PUBLISHED if project.options.publish else {}),
        blocking=False,
    )
