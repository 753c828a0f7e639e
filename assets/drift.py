"""The gate's verdict: its current record held against today's system."""

from gatecal.assets.keys import gate_key
from gatecal.assets.metadata import CURRENT, about, in_full
from gatecal.assets.node import Built, Node
from gatecal.assets.session import Session

from gatecal.base.digests import Json, digest
from gatecal.errors import Check
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import tell_services
from gatecal.release.changes import looked_at
from gatecal.release.drift import announce_failures, checks_for, drift_checks, drift_inputs, with_the_verdict
from gatecal.release.looking import Look, look_at

DRIFT = "drift"
_PUBLISHED = {"published": "The current record is where services open it."}


def drift(project: ProjectFile, gate: str) -> Node:
    def build(session: Session) -> Built:
        workspace = session.workspace
        look = look_at(workspace, gate)
        measured = [] if look.error else drift_checks(workspace, look, thorough=True)
        look, published = tell_services(workspace, gate, recheck=True, checks=measured)
        if look.error:
            raise look.error
        session.looks[gate] = look
        checks = with_the_verdict(look, measured) + published
        announce_failures(workspace, look, checks)
        return shown(workspace, look, checks)

    return Node(
        gate_key(gate, DRIFT),
        "The gate's health: its current record held against the live system, today's pool, traffic and audits.",
        build,
        gates=[],
        deps=[gate_key(gate, "record")],
        checks=checks_for(project.gates[gate]) | (_PUBLISHED if project.options.publish else {}),
        blocking=False,
    )


def shown(workspace: Workspace, look: Look, checks: list[Check]) -> Built:
    """Return the asset as it shows a look's verdict. The first check is `binding`."""
    verdict = look.verdict
    undecided = [f"{check.name} ({check.level})" for check in checks if check.passed and check.level != "passed"]
    metadata: Json = {
        "health": verdict.health,
        "summary": in_full(verdict.summary),
        "next_step": in_full(verdict.next_step),
        "state": verdict.state,
        "record": verdict.record,
        "failed": ", ".join(check.name for check in checks if not check.passed) or "none",
        **({"open": ", ".join(undecided)} if undecided else {}),
        **(checks[0].figures or {}),
    }
    checks = about(checks, verdict.record, CURRENT)
    if look.error:
        return Built(verdict.mark, metadata, checks)
    metadata["looked_at"] = looked_at(workspace, look.gate)
    return Built(digest(drift_inputs(workspace, look), verdict.mark), metadata, checks)
