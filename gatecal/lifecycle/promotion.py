"""Making a record and deciding whether it becomes the current one."""

from contextlib import suppress
from typing import NamedTuple

from gatecal.base.digests import code_hash, digest
from gatecal.calibration.checks import record_checks
from gatecal.errors import Check, DamagedError, FindingError, GatecalError
from gatecal.lifecycle.inspection import inputs_digest, reasons_against
from gatecal.lifecycle.notify import notify
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Provenance, Record
from gatecal.stages.graph import stored
from gatecal.store import files

_MUCH_LESS = 0.8


class Run(NamedTuple):
    id: str | None
    trigger: str


class PromotionResult(NamedTuple):
    record: Record
    result: str  # promoted, unchanged, candidate, held or refused
    checks: list[Check]
    refusal: str | None


def build_record(workspace: Workspace, gate: str, run: Run) -> Record:
    """The stored record for today's inputs. It is computed only if this code has not made it before."""
    from gatecal.stages.record import make_record, record_inputs

    store, today, source = workspace.store, workspace.inputs(gate), workspace.labels(gate).snapshot().source
    made_from = [(artifact.key, artifact.manifest["files"]) for artifact in record_inputs(today, source).values()]
    question, records = ["record", made_from, today.settings.to_json(), code_hash()], store.gate(gate)
    known = store.recall(question)
    if known and records.path(known["id"]).exists():
        return records.load(known["id"])
    pool = workspace.gate_pool(gate)
    provenance = Provenance(
        run_id=run.id,
        trigger=run.trigger,
        pool_source=pool.snapshot().source.key if pool else None,
        traffic=_traffic_now(workspace, gate),
        labels_source=source.key,
    )
    record = make_record(gate, today, source, provenance)
    workspace.confirm()
    with store.lock(f"gate-{gate}"):
        record = records.save(record)
    store.remember(question, {"id": record.id})
    return record


def _traffic_now(workspace: Workspace, gate: str) -> str | None:
    with suppress(GatecalError):  # the traffic check reports it; it is no reason not to calibrate
        traffic = workspace.traffic(gate)
        return traffic.snapshot().rows.key if traffic else None
    return None


def offer(workspace: Workspace, gate: str, record: Record, run: Run) -> PromotionResult:
    """Promote the record unless a blocking check, manual promotion or a rollback stands in the way."""
    config, records = workspace.project.gates[gate], workspace.store.gate(gate)
    checks, inputs = record_checks(record, config.require_certified), inputs_digest(workspace, gate)
    refusal = _refusal(checks)
    with workspace.store.lock(f"gate-{gate}"):
        last = (records.history() or [{}])[-1]
        if refusal:
            result = "refused"
        elif last.get("record") == record.id:
            result = "unchanged"
        elif last.get("holds_for") == inputs:
            result = "held"
        else:
            result = (
                "candidate" if config.promotion == "manual" or _awaits_labels(workspace, gate, record) else "promoted"
            )
        if result == "promoted":
            _append(workspace, gate, record, run, holds_for=None)
        note = {
            "result": result,
            "record": record.id,
            "message": refusal,
            "for": attempt_key(workspace, gate, inputs),
        }
        records.keep_note("last_run", {**note, "run_id": run.id, "at": files.now()})
    if result == "promoted":
        _announce(workspace, gate, record, run)
    return PromotionResult(record, result, checks, refusal)


def promote(workspace: Workspace, gate: str, record: Record) -> bool:
    """Make a stored record current by hand. It stays so until an input changes. False if it already was."""
    if refusal := _refusal(record_checks(record, workspace.project.gate(gate).require_certified)):
        raise FindingError(f"Record {record.id} cannot be promoted. {refusal}")
    records, run = workspace.store.gate(gate), Run(None, "promote")
    for name, key in record.inputs.items():  # the drift checks and `verify` need them
        stored(workspace.store, name, key)
    with workspace.store.lock(f"gate-{gate}"):
        if [entry["record"] for entry in records.history()[-1:]] == [record.id]:
            return False
        try:
            inputs = inputs_digest(workspace, gate)
        except GatecalError:  # a rollback must work when today's files do not; hold against the last ones that did
            inputs = ((records.note("last_run") or {}).get("for") or [None])[0]
        _append(workspace, gate, record, run, holds_for=inputs)
    _announce(workspace, gate, record, run)
    return True


def record_failure(workspace: Workspace, gate: str, error: BaseException, run: Run, record: str | None = None) -> None:
    """Leave word of a failed run for `status` and the sensors, and tell the webhook."""
    message, settled = str(error) or repr(error), None
    if isinstance(error, FindingError) and not isinstance(error, DamagedError):  # trying again would find the same
        with suppress(GatecalError):
            settled = attempt_key(workspace, gate, inputs_digest(workspace, gate))
    note = {"result": "refused" if settled else "failed", "record": record, "message": message, "for": settled}
    with suppress(OSError):  # the disk may be what failed
        workspace.store.gate(gate).keep_note("last_run", {**note, "run_id": run.id, "at": files.now()})
    notify(workspace.project, "run_failed", gate, f"the run failed: {message}", run_id=run.id)


def attempt_key(workspace: Workspace, gate: str, inputs: str) -> list[str]:
    """Two runs with the same key end alike."""
    return [inputs, digest(workspace.project.gates[gate].model_dump(include={"promotion", "require_certified"}))]


def _awaits_labels(workspace: Workspace, gate: str, record: Record) -> bool:
    """A few new pool items can leave gaps in a queue's labels. That is no reason to drop a record that still holds."""
    with suppress(GatecalError):
        current = workspace.store.gate(gate).current() if record.sampling else None
        if current and record.coverage < _MUCH_LESS * current.coverage:
            changed = {name for name in ("labels", "pool") if record.inputs.get(name) != current.inputs.get(name)}
            return changed == {"pool"} and set(reasons_against(workspace, gate, current)) <= {"labels"}
    return False


def _refusal(checks: list[Check]) -> str | None:
    return next((check.message for check in checks if check.blocking and not check.passed), None)


def _append(workspace: Workspace, gate: str, record: Record, run: Run, holds_for: str | None) -> None:
    records, reasons = workspace.store.gate(gate), []
    with suppress(GatecalError):  # a damaged predecessor must not block its replacement
        if (before := records.current()) and run.trigger != "promote":
            reasons = list(reasons_against(workspace, gate, before))
    records.append(
        {"record": record.id, "reasons": reasons, "run_id": run.id, "trigger": run.trigger, "holds_for": holds_for}
    )


def _announce(workspace: Workspace, gate: str, record: Record, run: Run) -> None:
    point = record.operating_point
    details = {"record": record.id, "verdict": record.verdict, "t_low": point.t_low, "t_high": point.t_high}
    notify(workspace.project, "promotion", gate, f"record {record.id} is now current", run_id=run.id, **details)
