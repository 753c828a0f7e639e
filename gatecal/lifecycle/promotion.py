"""Making a record and deciding whether it becomes the current one."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gatecal.base.digests import Json, code_hash, digest
from gatecal.errors import Check, DamagedError, FindingError, ForeignVectorsError, GatecalError
from gatecal.lifecycle.expectations import require_expectations, suites_version
from gatecal.lifecycle.holding import described, hold_for
from gatecal.lifecycle.inspection import inputs_digest, inspect_gate, reasons_against
from gatecal.lifecycle.notify import notify
from gatecal.lifecycle.regression import NO_REGRESSION, regression_checks
from gatecal.lifecycle.succession import progress_of_successor, voiding_reasons, what_frees_it, why_it_waits
from gatecal.record.schema import Provenance, Record
from gatecal.stages.graph import stored
from gatecal.store import files
from gatecal.store.records import GateRecords
from gatecal.wording.checks import record_checks
from gatecal.workspace import Workspace


class Run(NamedTuple):
    id: str | None
    trigger: str


class PromotionResult(NamedTuple):
    record: Record
    result: str  # promoted, unchanged, candidate, held or refused
    checks: list[Check]
    refusal: str | None  # why the run is a finding
    why_waiting: str | None = None  # why it would make the gate useless


def build_record(workspace: Workspace, gate: str, run: Run) -> Record:
    """The stored record for today's inputs. It is computed only if this code has not made it before."""
    from gatecal.stages.record import check_rows

    require_expectations(workspace, gate)
    store = workspace.store
    today = workspace.inputs(gate)
    source = workspace.population(gate).rows().snapshot().source
    check_rows(today, source)
    made_from = [(artifact.key, artifact.manifest["files"]) for artifact in today.record_artifacts().values()]
    question = ["record", made_from, today.settings.to_json(), mix_version(workspace, gate), code_hash()]
    records = store.gate(gate)
    known = store.recall(question)
    if known and records.has(known["id"]):
        return records.load(known["id"])
    record = todays_record(workspace, gate, run)
    with store.claim(f"gate-{gate}"):
        record = records.save(record)
    store.remember(question, {"id": record.id})
    return record


def todays_record(workspace: Workspace, gate: str, run: Run) -> Record:
    """A new record that is not stored."""
    from gatecal.lifecycle.mix import as_prevalence, rarer_in_traffic
    from gatecal.stages.record import make_record
    from gatecal.stages.scores import record_rows

    require_expectations(workspace, gate)
    source = workspace.population(gate).rows().snapshot().source
    pool = workspace.tables.pool_of(gate)
    provenance = Provenance(
        run_id=run.id,
        trigger=run.trigger,
        pool_source=pool.snapshot().source.key if pool and not workspace.population(gate).past_pool() else None,
        traffic=_traffic_now(workspace, gate),
        labels_source=source.key,
    )
    today = workspace.inputs(gate)
    record = make_record(gate, today, source, provenance)
    if workspace.population(gate).takes_its_mix_from_traffic:
        labelled = record_rows(workspace.store, record).certified_by(record)
        if share := rarer_in_traffic(workspace, gate, record, today.as_served(record), labelled):
            settings = replace(today.settings, traffic_prevalence=as_prevalence(share))
            record = make_record(gate, today.using(settings), source, provenance)
    return record


def mix_version(workspace: Workspace, gate: str) -> object:
    """Another whenever the traffic could show another share of positives."""
    traffic = workspace.project.gates[gate].traffic
    with suppress(GatecalError):
        if traffic and workspace.population(gate).takes_its_mix_from_traffic:
            return workspace.project.extra_table(gate, traffic).signature()
    return None


def _traffic_now(workspace: Workspace, gate: str) -> str | None:
    if not workspace.project.settings(gate).has_random_sample:  # its own rows are the traffic that it was made for
        return None
    with suppress(GatecalError):  # the traffic check reports it; it is no reason not to calibrate
        traffic = workspace.tables.traffic(gate)
        return traffic.snapshot().rows.key if traffic else None
    return None


def offer(workspace: Workspace, gate: str, record: Record, run: Run) -> PromotionResult:
    """Promote the record unless a blocking check, `require`, manual promotion or a rollback stands in the way."""
    config = workspace.project.gates[gate]
    records = workspace.store.gate(gate)
    checks = record_checks(record, config.require_certified)
    inputs = inputs_digest(workspace, gate)
    refusal = _refusal(checks)
    with workspace.store.claim(f"gate-{gate}"):
        last = (records.history() or [{}])[-1]
        standards = regression_checks(workspace, gate, record)
        is_new = last.get("record") != record.id and last.get("holds_for") != inputs
        can_hold = is_new and _can_hold(workspace, gate)
        # A record that only lacks labels for a new pool or model is no failure, whatever the gate requires.
        lacks_labels = record.verdict == "provisional" or not record.settings.has_random_sample
        why_waiting = why_it_waits(workspace, gate, record) if can_hold and lacks_labels else None
        if why_waiting:
            result = "candidate"
            refusal = None
            checks = [check._replace(blocking=False) for check in checks]
            standards = [check._replace(blocking=False) for check in standards]
        elif refusal:
            result = "refused"
        elif last.get("record") == record.id:
            result = "unchanged"
        elif last.get("holds_for") == inputs:
            result = "held"
            standards = [check._replace(blocking=False) for check in standards]
        elif _refusal(standards) or config.promotion == "manual":
            result = "candidate"
        else:
            why_waiting = why_it_waits(workspace, gate, record)
            result = "candidate" if why_waiting else "promoted"
        if result == "promoted":
            _append(workspace, gate, record, run, holds_for=None)
        refusal = refusal or _refusal(standards)
        before = records.note("last_run") or {}
        is_holding = bool(why_waiting and can_hold)
        note = {"result": result, "record": record.id, "message": refusal, "for": attempt_key(workspace, gate, inputs)}
        records.keep_note(
            "last_run",
            {**note, "why_waiting": why_waiting, "is_holding": is_holding, "run_id": run.id, "at": files.now()},
        )
    if result == "promoted":
        _announce(workspace, gate, record, run)
    if is_holding and not before.get("is_holding"):
        _announce_holding(workspace, gate, run)
    if result == "promoted" or (result == "candidate" and not is_holding and before.get("record") != record.id):
        for check in (check for check in standards if check.name == NO_REGRESSION and not check.passed):
            text = f"record {record.id} is {'now current' if result == 'promoted' else 'a candidate'}. {check.message}"
            notify(workspace.project, "regression", gate, text, record=record.id, run_id=run.id)
    return PromotionResult(record, result, checks + standards, refusal, why_waiting)


def promote(workspace: Workspace, gate: str, record: Record) -> bool:
    """Make a stored record current by hand. It stays so until an input changes. False if it already was."""
    if refusal := _refusal(record_checks(record, workspace.project.gate(gate).require_certified)):
        raise FindingError(f"Record {record.id} cannot be promoted. {refusal}")
    records = workspace.store.gate(gate)
    run = Run(None, "promote")
    for name, key in record.inputs.items():  # the drift checks and `verify` need them
        stored(workspace.store, name, key)
    with workspace.store.claim(f"gate-{gate}"):
        is_current = [entry["record"] for entry in records.history()[-1:]] == [record.id]
        if is_current and not _refusal(regression_checks(workspace, gate, record)):
            return False
        try:
            inputs: str | None = inputs_digest(workspace, gate)
        except GatecalError:  # a rollback must work when today's files do not; hold against the last ones that did
            inputs = _last_readable_inputs(records)
        _append(workspace, gate, record, run, holds_for=inputs)
    _announce(workspace, gate, record, run)
    return True


def record_failure(workspace: Workspace, gate: str, error: BaseException, run: Run, offered: bool = False) -> None:
    """Leave word of a failed run for `status` and the sensors, unless `offer` has, and tell the webhook."""
    message = str(error) or repr(error)
    key = None
    with suppress(GatecalError, OSError):
        key = attempt_key(workspace, gate, inputs_digest(workspace, gate))
    is_final = (
        key and isinstance(error, FindingError) and not isinstance(error, DamagedError)
    )  # a retry would end alike
    note: Json = {"result": "refused" if is_final else "failed", "record": None, "message": message, "for": key}
    note["foreign_vectors"] = isinstance(error, ForeignVectorsError)
    if not offered:
        with suppress(OSError):  # the disk may be what failed
            records = workspace.store.gate(gate)
            note["last_readable"] = _last_readable_inputs(records)
            records.keep_note("last_run", {**note, "run_id": run.id, "at": files.now()})
    notify(workspace.project, "run_failed", gate, f"the run failed: {message}", run_id=run.id)


def attempt_key(workspace: Workspace, gate: str, inputs: str) -> list[str]:
    """Two runs with the same key end alike."""
    rules = workspace.project.gates[gate].model_dump(
        include={"promotion", "require_certified", "require"}, exclude_none=True
    )
    return [inputs, digest(rules, *suites_version(workspace, gate))]


def _last_readable_inputs(records: GateRecords) -> str | None:
    last = records.note("last_run") or {}
    inputs: str | None = last["for"][0] if last.get("for") else last.get("last_readable")
    return inputs


def _refusal(checks: list[Check]) -> str | None:
    return next((check.message for check in checks if check.blocking and not check.passed), None)


def _append(workspace: Workspace, gate: str, record: Record, run: Run, holds_for: str | None) -> None:
    records = workspace.store.gate(gate)
    reasons: dict[str, str] = {}
    voids: dict[str, str] = {}
    with suppress(GatecalError):  # a damaged predecessor must not block its replacement
        if before := records.current():
            reasons = reasons_against(workspace, gate, before)
            voids = voiding_reasons(workspace, gate, before, reasons)
    causes = {} if run.trigger == "promote" else reasons
    entry: Json = {"record": record.id, "reasons": list(causes), "details": list(causes.values())}
    entry |= {"run_id": run.id, "trigger": run.trigger, "holds_for": holds_for}
    records.promotions.append([{**entry, "voids": voids} if voids else entry])


def _announce(workspace: Workspace, gate: str, record: Record, run: Run) -> None:
    point = record.operating_point
    details = {"record": record.id, "verdict": record.verdict, "t_low": point.t_low, "t_high": point.t_high}
    notify(workspace.project, "promotion", gate, f"record {record.id} is now current", run_id=run.id, **details)


def _can_hold(workspace: Workspace, gate: str) -> bool:
    with suppress(GatecalError):
        current = workspace.store.gate(gate).current()
        return bool(current and hold_for(workspace, gate, current, reasons_against(workspace, gate, current)))
    return False


def _announce_holding(workspace: Workspace, gate: str, run: Run) -> None:
    found = inspect_gate(workspace, gate)
    if found.record and found.hold:
        progress = progress_of_successor(workspace, gate, found.record, found.hold)
        text = f"{described(found.record, found.hold, found.reasons)} {what_frees_it(gate, progress)}"
        figures = {"labels_needed": progress.labels_needed, "items_waiting": found.hold.items_waiting}
        notify(workspace.project, "holding", gate, text, record=found.record.id, run_id=run.id, **figures)
