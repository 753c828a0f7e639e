"""The run that a gate's verdict calls for."""

from typing import NamedTuple

from gatecal.assets.merged_table import files_not_yet_shown

from gatecal.errors import DamagedError
from gatecal.project.workspace import Workspace
from gatecal.record.facts import DAMAGED, PROMISE
from gatecal.record.learning import MEMORY
from gatecal.release.announcing import tell_services
from gatecal.release.changes import looked_at, notes_on_models
from gatecal.release.looking import Look

LOOK = "look"  # the reason for a run that only looks
VERDICT = "verdict"  # the reason for a run that only brings Dagster's view of the gate up to date

_DETAILS = {
    "recovery": "the last run failed or left the gate holding, and its cause may be gone",
    MEMORY: "its feedback has grown, or a scope was forgotten",
    PROMISE: "the `promise` check has failed",
}


class Need(NamedTuple):
    reasons: list[str]  # empty where no run is needed
    key: list[str]  # two runs with the same one end alike
    why: str
    details: str = ""  # the reasons, with their numbers


def need_of(workspace: Workspace, gate: str) -> tuple[Need, bool]:
    """Look at the gate and tell its services. Returns the need, and whether the gate is published as it should be."""
    look, checks = tell_services(workspace, gate, recheck=False)
    unpublished = [check.message for check in checks if not check.passed]
    if isinstance(look.error, DamagedError):  # a run rebuilds what it can
        return Need([DAMAGED], [str(look.error)], str(look.error), look.verdict.summary), not unpublished
    if look.error:
        raise look.error
    notes = notes_on_models(workspace, gate, look.record)
    seen = "; ".join([f"looked at {looked_at(workspace, gate)}", *notes, *unpublished])
    need = _need(look, seen)
    if not need.reasons and (files := files_not_yet_shown(workspace, gate)):
        need = Need([VERDICT], [files], seen, "its table has changed beyond the fields")
    return need, not unpublished


def _need(look: Look, seen: str) -> Need:
    verdict = look.verdict
    facts = look.facts
    if verdict.run_for:
        key = [*(facts.attempt or ()), *filter(None, [facts.promise_failed_at])]
        return Need(verdict.run_for, key, seen, _DETAILS.get(verdict.run_for[0], "; ".join(verdict.changes.values())))
    if (shown := facts.upkeep.shown) not in (None, verdict.mark):
        return Need([VERDICT], [str(shown), verdict.mark], seen, f"its health is now {verdict.health}")
    last = facts.last_run
    if last and last.result == "refused" and verdict.changes:
        return Need([], [], f"{verdict.state}, and today's inputs were refused: {last.message}")
    return Need([], [], f"{verdict.state} ({seen}). {verdict.summary}")
