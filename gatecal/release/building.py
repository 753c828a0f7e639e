"""Making the record that today's inputs give."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gatecal.base.digests import code_hash, digest
from gatecal.errors import GatecalError
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Provenance, Record
from gatecal.release.expectations import require_expectations
from gatecal.release.mending import mend


class Run(NamedTuple):
    id: str | None
    trigger: str


def build_record(workspace: Workspace, gate: str, run: Run) -> Record:
    """Return the stored record for today's inputs. It is computed only if this code has not made it before."""
    from gatecal.stages.record import check_rows

    mend(workspace, gate)
    require_expectations(workspace, gate)
    store = workspace.store
    today = workspace.inputs(gate)
    if today.has("labels"):
        check_rows(today, workspace.population(gate).rows().snapshot().source)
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
    """Return a new record that is not stored."""
    from gatecal.release.mix import as_prevalence, rarer_in_traffic
    from gatecal.stages.record import figures_from, make_record, sealed_record
    from gatecal.stages.scores import record_rows

    require_expectations(workspace, gate)
    today = workspace.inputs(gate)
    source = workspace.population(gate).rows().snapshot().source if today.has("labels") else None
    pool = workspace.tables.pool_of(gate)
    provenance = Provenance(
        run_id=run.id,
        trigger=run.trigger,
        pool_source=pool.snapshot().source.key if pool and not workspace.population(gate).past_pool() else None,
        traffic=_traffic_now(workspace, gate),
        labels_source=source.key if source else "",
        log_source=_log_source(workspace, gate),
        against_source=_against_source(workspace, gate) if today.has("against") else None,
    )
    if source is None:
        return sealed_record(gate, today, figures_from(today.settings, today.record_artifacts()), provenance)
    record = make_record(gate, today, source, provenance)
    if workspace.project.gate(gate).takes_its_mix_from_traffic:
        labelled = record_rows(workspace.store, record).certified_by(record)
        if share := rarer_in_traffic(workspace, gate, record, today.as_served(record), labelled):
            settings = replace(today.settings, traffic_prevalence=as_prevalence(share))
            record = make_record(gate, today.using(settings), source, provenance)
    return record


def mix_version(workspace: Workspace, gate: str) -> object:
    """Return a value that changes whenever the traffic could show another share of positives."""
    traffic = workspace.project.gates[gate].traffic
    with suppress(GatecalError):
        if traffic and workspace.project.gate(gate).takes_its_mix_from_traffic:
            return workspace.project.extra_table(gate, traffic).signature()
    return None


def _log_source(workspace: Workspace, gate: str) -> str | None:
    files = workspace.population(gate).log_files()
    return workspace.store.put("sources", digest("log", files), lambda _: {"files": files}).key if files else None


def _against_source(workspace: Workspace, gate: str) -> str:
    return workspace.population(gate).live_tables()[1].snapshot().source.key


def _traffic_now(workspace: Workspace, gate: str) -> str | None:
    if workspace.project.gate(gate).data is None:  # Its own rows are the traffic that it was made for.
        return None
    with suppress(GatecalError):  # the traffic check reports it; it is no reason not to calibrate
        traffic = workspace.tables.traffic(gate)
        return traffic.snapshot().rows.key if traffic else None
    return None
