"""A gate's drift checks. Their results are remembered until something that they look at changes."""

from contextlib import suppress
from datetime import date

from gatecal.base.digests import code_hash, digest
from gatecal.errors import Check, GatecalError
from gatecal.lifecycle.findings import keep_findings
from gatecal.lifecycle.holding import described
from gatecal.lifecycle.inspection import Inspection
from gatecal.lifecycle.notify import notify
from gatecal.lifecycle.serving import own_models
from gatecal.lifecycle.succession import progress_of_successor, what_frees_it
from gatecal.project.settings import GateTable
from gatecal.record.sampling import FIXED_SAMPLE
from gatecal.scoring.kinds import KINDS
from gatecal.workspace import Workspace


def checks_for(config: GateTable) -> dict[str, str]:
    """The statement of each drift check that the gate gets."""
    has_sample = config.sampling is FIXED_SAMPLE
    is_drawn_from = config.traffic and config.target.error
    checks = {
        "binding": ("The current record matches the live model, corpus, labels and settings.", True),
        "promise": ("Against today's pool, the current cuts still meet their targets.", has_sample),
        "movement": ("The previous cuts would still meet the targets on the new scores.", has_sample),
        "traffic": ("Recent traffic resembles the traffic at calibration.", config.traffic),
        "audit": ("Freshly labelled rows do not show a target to be broken.", config.audit or is_drawn_from),
        "label_age": (
            "The pool has not outgrown the labelled sample.",
            has_sample and KINDS[config.kind].searches_pool,
        ),
    }
    return {name: statement for name, (statement, applies) in checks.items() if applies}


def drift_inputs(workspace: Workspace, gate: str, inspection: Inspection) -> str:
    config = workspace.project.gates[gate]
    files: list[object] = []
    for source in filter(None, (config.traffic, config.audit)):
        with suppress(GatecalError):
            files.append(workspace.project.extra_table(gate, source).signature())
    files += (ledger := workspace.project.labelling(gate).ledger.version)
    if inspection.record and (checked := workspace.population(gate).checked(inspection.record)):
        files.append([len(checked), sum(request.is_wrong for request in checked), str(date.today())])
    if ledger:  # an audit ages
        files.append(str(date.today()))
    if pool := workspace.tables.pool_of(gate):  # with turnover, it is not among the inputs
        files.append(pool.summary["key"])
    last_promotion = workspace.store.gate(gate).history()[-1:]
    return digest(
        inspection.inputs,
        last_promotion,
        files,
        config.model_dump(),
        list(inspection.reasons),
        inspection.hold,
        code_hash(),
    )


def drift_checks(workspace: Workspace, gate: str, inspection: Inspection, thorough: bool) -> list[Check]:
    """The checks that can be made. A stale gate is a finding already, so only `thorough` embeds texts for one."""
    record = inspection.record
    binding = binding_check(workspace, gate, inspection)
    if record is None:
        return [binding]
    question = ["drift", gate, drift_inputs(workspace, gate, inspection)]
    if known := workspace.store.recall(question):
        checks = [Check(*fields) for fields in known["checks"]]
        keep_findings(workspace.store.gate(gate), record, checks)
        return [binding, *checks]

    from gatecal.lifecycle.drift_checks import Drift

    is_held = bool(inspection.hold) and None not in own_models(workspace, gate, record).values()
    may_score = thorough or not inspection.reasons or inspection.state == "holding"
    drift = Drift(workspace, gate, record, may_score and (is_held or "model" not in inspection.reasons), is_held)
    names = list(checks_for(workspace.project.gates[gate]))[1:]
    checks = drift.run([name for name in names if name in ("traffic", "audit") or record.settings.has_random_sample])
    keep_findings(workspace.store.gate(gate), record, checks)
    if may_score and drift.complete:
        workspace.store.remember(question, {"checks": [list(check) for check in checks]})
    return [binding, *checks]


def announce_failures(workspace: Workspace, gate: str, inspection: Inspection, checks: list[Check]) -> None:
    """Tell the webhook of each failed check once for each record, and note what was checked."""
    records = workspace.store.gate(gate)
    record = inspection.record and inspection.record.id
    # The promotion that moved the cuts has been announced, and so has holding.
    announced = {"movement", *["binding"] * (inspection.state == "holding")}
    failed = {f"{record} {check.name}": check for check in checks if not check.passed and check.name not in announced}
    note = {"failed": list(failed), "inputs": drift_inputs(workspace, gate, inspection)}
    before = records.note("last_drift") or {"failed": [], "inputs": None}
    for key, check in failed.items():
        if key not in before["failed"]:
            notify(workspace.project, "drift_check_failed", gate, check.message, check=check.name, record=record)
    if any(before[name] != note[name] for name in note):
        records.keep_note("last_drift", note)


def binding_check(workspace: Workspace, gate: str, inspection: Inspection) -> Check:
    if inspection.record is None:
        return Check("binding", False, f"There is no current record. Run `gatecal run {gate}`.", blocking=True)
    if (hold := inspection.hold) and inspection.state == "holding":
        progress = progress_of_successor(workspace, gate, inspection.record, hold)
        figures = {
            "labels_needed": progress.labels_needed,
            "items_waiting": hold.items_waiting,
            "error_bound": hold.remainder.error_bound,
        }
        message = f"{described(inspection.record, hold, inspection.reasons)} {what_frees_it(gate, progress)}"
        return Check("binding", False, message, figures=figures)
    changes = "; ".join(f"{reason}: {detail}" for reason, detail in inspection.reasons.items())
    return Check("binding", not changes, changes or "The record matches the live system.", blocking=True)
