"""A gate's current record held against the project as it is today."""

from dataclasses import dataclass

from gatecal.base.digests import Json, digest
from gatecal.base.versions import VERSIONS
from gatecal.encoders.base import DOCUMENT
from gatecal.lifecycle.holding import Hold, hold_for
from gatecal.lifecycle.table_changes import table_change
from gatecal.lifecycle.withdrawals import remainder, withdrawn
from gatecal.record.news import WITHDRAWN
from gatecal.record.schema import Record
from gatecal.record.staleness import Live, stale_reasons
from gatecal.scoring.kinds import KINDS
from gatecal.workspace import Workspace

# The first release lacked these.
_LATER_SETTINGS: Json = {
    **dict.fromkeys(("prevalence", "sampling", "traffic_prevalence")),
    "rejects": False,
    "matching": {},
    "certify_on": [],
    "per_answer": False,
    "turnover": False,
    "signals": [],
}


@dataclass(frozen=True)
class Inspection:
    record: Record | None
    reasons: dict[str, str]
    inputs: str  # changes whenever a recalibration could give another record
    looked_at: str
    notes: list[str]
    held: bool  # someone chose this record by hand, and no input has changed since
    foreign_vectors: str | None = None  # says how many of the pool's vectors are not the model's, if too many are
    hold: Hold | None = None  # how the record goes on, although the pool or the model has changed
    successor_waits: bool = False  # a run has found that today's inputs give no record that is good enough

    @property
    def state(self) -> str:
        if self.record is None:
            return "missing"
        if self.hold and self.successor_waits:
            return "holding"
        return "stale" if self.reasons else "fresh"


def live_state(workspace: Workspace, gate: str, record: Record | None) -> Live:
    settings = workspace.project.settings(gate)
    config = workspace.project.pool_of(gate)
    model = workspace.models.of_gate(gate)
    second = workspace.models.of_gate(gate, "second_model")
    pool = workspace.tables.pool_of(gate)
    calibrated_pool = record.inputs.get("pool") if record else None
    return Live(
        space_version=model.version if model else settings.declared_space,
        second_model=second.version if second else None,
        snapshot=settings.snapshot,
        pool_size=pool.summary["rows"] if pool else settings.declared_pool_size,
        rows_lost=pool.rows_lost_since(calibrated_pool) if pool and calibrated_pool and not settings.turnover else None,
        labels=workspace.population(gate).labels_key(),
        settings=settings.every(),
        churn=config.churn if config else 0.0,
    )


def reasons_against(workspace: Workspace, gate: str, record: Record) -> dict[str, str]:
    reasons = stale_reasons(record, live_state(workspace, gate, record))
    if change := table_change(workspace, gate, record):
        reasons["corpus"] = change.sentence
    if "corpus" not in reasons and (gone := withdrawn(workspace, gate, record)):
        if problem := remainder(workspace, record, gone).problem:
            reasons["corpus"] = problem
        elif gone.answers:
            reasons[WITHDRAWN] = gone.sentence
    if (found := _vector_check(workspace, gate)) and found["blocks"]:  # which explains the edited rows too
        model = "; ".join(filter(None, [reasons.get("model"), found["message"]]))
        reasons = {"model": model} | {
            reason: reasons[reason] for reason in reasons if reason not in ("model", "corpus")
        }
    if (index := workspace.tables.store_index(gate)) and index.settings != record.store_index:
        reasons.setdefault("settings", f"the store's index was {record.store_index}, and is now {index.settings}")
    if record.rules_version != VERSIONS["record"]:
        reasons.setdefault("settings", "it was made under rules that have since been corrected")
    return reasons


def _vector_check(workspace: Workspace, gate: str) -> Json | None:
    """Whether the pool's own vectors come from the gate's model, where it has both."""
    pool = workspace.tables.pool_of(gate)
    model = workspace.models.of_gate(gate)
    searches = KINDS[workspace.project.gates[gate].kind].searches_pool
    if not (searches and pool and model and pool.spec.has_vectors and model.settings.embeds_texts):
        return None
    from gatecal.stages.vector_check import check

    return check(workspace.engine, model, model.prefix(DOCUMENT), pool.samples, pool.summary["key"])


def inputs_digest(workspace: Workspace, gate: str) -> str:
    """A rollback holds for as long as this stays the same, so an upgrade alone must not change it."""
    pool = workspace.tables.pool_of(gate)
    live = live_state(workspace, gate, None)
    settings = {
        name: value for name, value in (live.settings or {}).items() if (name, value) not in _LATER_SETTINGS.items()
    }
    index = [found.settings, found.answers] if (found := workspace.tables.store_index(gate)) else []
    data = workspace.population(gate).data_keys().values()
    if settings.get("turnover"):  # only its size can call for another record
        current = workspace.store.gate(gate).current()
        is_resized = current and "growth" in stale_reasons(current, live)
        return digest(
            live._replace(churn=0.0, settings=settings, pool_size=live.pool_size if is_resized else None), index[:1]
        )
    return digest(live._replace(churn=0.0, settings=settings), pool.summary["key"] if pool else None, *index, *data)


def inspect_gate(workspace: Workspace, gate: str) -> Inspection:
    records = workspace.store.gate(gate)
    history = records.history()
    record = records.current()
    live = live_state(workspace, gate, record)
    inputs = inputs_digest(workspace, gate)
    seen = {
        "model": live.space_version,
        "pool size": live.pool_size,
        "snapshot": live.snapshot,
        "labels": str(live.labels)[:12],
    }
    vectors = _vector_check(workspace, gate) or {"message": None, "blocks": False}
    models = (workspace.models.of_gate(gate), workspace.models.of_gate(gate, "second_model"))
    notes = [model.note for model in models if model and model.note]
    if vectors["message"] and not (vectors["blocks"] and record):
        notes.append(f"In the pool, {vectors['message']}. Over 5% blocks the gate.")
    reasons = reasons_against(workspace, gate, record) if record else {}
    hold = hold_for(workspace, gate, record, reasons) if record else None
    return Inspection(
        record=record,
        reasons=reasons,
        hold=hold,
        successor_waits=bool(hold) and _successor_waits(workspace, gate),
        inputs=inputs,
        looked_at=", ".join(f"{name} {value}" for name, value in seen.items() if value),
        notes=notes,
        foreign_vectors=vectors["message"] if vectors["blocks"] else None,
        held=bool(history) and history[-1]["holds_for"] == inputs,
    )


def _successor_waits(workspace: Workspace, gate: str) -> bool:
    records = workspace.store.gate(gate)
    last = records.note("last_run") or {}
    if not (last.get("why_waiting") and records.has(last["record"])):
        return False
    return not reasons_against(workspace, gate, records.load(last["record"]))
