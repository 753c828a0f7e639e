"""A gate's drift checks. Their results are remembered until something that they look at changes."""

from contextlib import suppress
from datetime import date

from gatecal.base.digests import code_hash, digest
from gatecal.errors import Check, GatecalError
from gatecal.kinds.registry import KINDS
from gatecal.project.settings import GateTable
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT
from gatecal.record.sampling import FIXED_SAMPLE, WITH_THEIR_LABELS
from gatecal.release.evidence import audit_of
from gatecal.release.facts_store import note_upkeep
from gatecal.release.looking import Look
from gatecal.release.notify import notify
from gatecal.release.served_inputs import own_models
from gatecal.release.situations import Situation
from gatecal.wording.verdict import what_holds

BUDGET = "budget"
_AGAINST_A_BUDGET = (
    Situation.FEEDBACK_MISSING,
    Situation.BUDGET_EMPTY,
    Situation.SURE_OF_NOTHING,
    Situation.FEEDBACK_LATE,
    Situation.FALLBACK_TOO_NOISY,
)


def checks_for(config: GateTable) -> dict[str, str]:
    """Return the statement of each drift check that the gate gets."""
    has_sample = config.sampling in WITH_THEIR_LABELS
    has_traffic = config.traffic and not config.labels_from
    is_drawn_from = has_traffic and config.target.error
    checks = {
        "binding": ("The current record matches the live model, corpus, labels and settings.", True),
        "promise": ("Against today's pool, the current cuts still meet their targets.", has_sample),
        "movement": (
            "The previous cuts would still meet the targets on the new scores.",
            config.sampling is FIXED_SAMPLE,
        ),
        BUDGET: ("The gate gets its feedback, and its budget and its fallback let it serve.", config.labels_from),
        "traffic": ("Recent traffic resembles the traffic at calibration.", has_traffic),
        "audit": ("Freshly labelled rows do not show a target to be broken.", config.audit or is_drawn_from),
        "label_age": (
            "The pool has not outgrown the labelled sample.",
            has_sample and KINDS[config.kind].searches_pool and config.pool_name,
        ),
    }
    return {name: statement for name, (statement, applies) in checks.items() if applies}


def drift_inputs(workspace: Workspace, look: Look) -> str:
    """Return a digest of all that the drift checks look at."""
    gate = look.gate
    config = workspace.project.gates[gate]
    files: list[object] = []
    if budget := look.facts.budget:
        files.append(budget.state["position"])
    for source in filter(None, () if config.labels_from else (config.traffic, config.audit)):
        with suppress(GatecalError):
            files.append(workspace.project.extra_table(gate, source).signature())
    if look.record and (audited := audit_of(workspace, gate, look.record).requests):  # an audit ages
        files.append([len(audited), sum(request.is_wrong for request in audited), str(date.today())])
    if pool := workspace.tables.pool_of(gate):  # with turnover, it is not among the inputs
        files.append(pool.summary["key"])
    changes = [list(look.verdict.changes), look.facts.holds]
    return digest(look.inputs, look.facts.upkeep.last_promotion, files, config.model_dump(), changes, code_hash())


def drift_checks(workspace: Workspace, look: Look, thorough: bool) -> list[Check]:
    """Return the checks that can be measured. A stale gate is a finding already, so only `thorough` embeds for one."""
    gate = look.gate
    if (record := look.record) is None or look.facts.budget:
        return []
    question = ["drift", gate, drift_inputs(workspace, look)]
    if known := workspace.store.recall(question):
        return [Check(*fields) for fields in known["checks"]]

    from gatecal.release.drift_checks import Drift

    changes = look.verdict.changes
    is_holding = bool(look.facts.holds) and None not in own_models(workspace, gate, record).values()
    may_score = thorough or not changes or look.verdict.state == "holding"
    drift = Drift(workspace, gate, record, may_score and (is_holding or "model" not in changes), is_holding)
    names = list(checks_for(workspace.project.gates[gate]))[1:]
    checks = drift.run([name for name in names if name in ("traffic", "audit") or drift.can_grade])
    if may_score and drift.complete:
        workspace.store.remember(question, {"checks": [list(check) for check in checks]})
    return checks


def with_the_verdict(look: Look, measured: list[Check]) -> list[Check]:
    """Return the measured checks, with those that only show the verdict: `binding`, and an audit that stays failed."""
    checks = {check.name: check for check in [_binding_check(look), *measured]}
    if look.facts.budget:
        verdict = look.verdict
        has_failed = verdict.situation in _AGAINST_A_BUDGET
        message = verdict.summary if has_failed else "Neither its budget nor its feedback stands in its way."
        checks[BUDGET] = Check(BUDGET, not has_failed, message, verdict.health == "broken")
    has_failed_now = AUDIT in checks and checks[AUDIT].level == "failed"
    if (failure := look.verdict.stops.get(AUDIT)) and not has_failed_now:
        message = f"Services accept nothing, since {failure}. That stands until newer labels outweigh it."
        checks[AUDIT] = Check(AUDIT, False, f"{message} {look.verdict.next_step}", blocking=True)
    return list(checks.values())


def announce_failures(workspace: Workspace, look: Look, checks: list[Check]) -> None:
    """Tell the webhook of each failed check once for each record, and note what was checked and shown."""
    verdict = look.verdict
    # The promotion that moved the cuts has been announced, and so has holding.
    silent = {"movement", "binding"} if verdict.state == "holding" else {"movement"}
    failed = {f"{verdict.record} {one.name}": one for one in checks if not one.passed and one.name not in silent}
    for key, check in failed.items():
        if key not in look.facts.upkeep.announced:
            details = {"check": check.name, "record": verdict.record}
            notify(workspace.project, "drift_check_failed", look.gate, check.message, verdict, **details)
    inputs = drift_inputs(workspace, look)
    note_upkeep(workspace.store, look.gate, announced=list(failed), drift_inputs=inputs, shown=verdict.mark)


def _binding_check(look: Look) -> Check:
    verdict = look.verdict
    if look.error:
        return Check("binding", False, f"It could not be checked. {look.error}", blocking=True)
    if look.record is None:
        return Check("binding", False, f"There is no current record. Run `gatecal run {look.gate}`.", blocking=True)
    if (hold := look.facts.hold) and verdict.state == "holding":
        figures = {name: getattr(hold, name) for name in ("labels_needed", "items_waiting", "error_bound")}
        message = f"{what_holds(look.record, look.facts, hold)} {verdict.next_step}"
        return Check("binding", False, message, figures=figures)
    changes = "; ".join(f"{reason}: {detail}" for reason, detail in verdict.changes.items())
    return Check("binding", not changes, changes or "The record matches the live system.", blocking=True)
