"""A gate's current record held against the project as it is today."""

from dataclasses import dataclass

from gatecal.base.digests import Json, digest
from gatecal.base.roles import SHEET_MARK
from gatecal.base.versions import VERSIONS
from gatecal.encoders.traits import DESCRIBED
from gatecal.lifecycle.withdrawals import withdrawn
from gatecal.project.workspace import Workspace
from gatecal.record.news import WITHDRAWN
from gatecal.record.schema import Record
from gatecal.record.staleness import Live, stale_reasons

# The first release lacked these.
_LATER_SETTINGS: Json = {
    **dict.fromkeys(("prevalence", "sampling", "traffic_prevalence")),
    "certify_on": [],
    "per_answer": False,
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

    @property
    def state(self) -> str:
        return "missing" if self.record is None else "stale" if self.reasons else "fresh"


def live_state(workspace: Workspace, gate: str, record: Record | None) -> Live:
    settings, config = workspace.project.settings(gate), workspace.project.pool_of(gate)
    model, second, pool = (
        workspace.gate_model(gate),
        workspace.gate_model(gate, "second_model"),
        workspace.gate_pool(gate),
    )
    calibrated_pool = record.inputs.get("pool") if record else None
    return Live(
        space_version=model.version if model else settings.declared_space,
        second_model=second.version if second else None,
        snapshot=settings.snapshot,
        pool_size=pool.summary["rows"] if pool else settings.declared_pool_size,
        rows_lost=pool.rows_lost_since(calibrated_pool) if pool and calibrated_pool else None,
        labels=workspace.labels_key(gate),
        settings=settings.every(),
        churn=config.churn if config else 0.0,
    )


def reasons_against(workspace: Workspace, gate: str, record: Record) -> dict[str, str]:
    reasons = stale_reasons(record, live_state(workspace, gate, record))
    if "corpus" not in reasons and (gone := withdrawn(workspace, gate, record)).answers:
        reasons[WITHDRAWN] = gone.sentence
    if "model" in reasons:
        reasons["model"] += _corrected_reading(workspace, gate, record)
    if (found := workspace.vector_check(gate)) and found["blocks"]:  # which explains the edited rows too
        model = "; ".join(filter(None, [reasons.get("model"), found["message"]]))
        reasons = {"model": model} | {
            reason: reasons[reason] for reason in reasons if reason not in ("model", "corpus")
        }
    if (index := workspace.store_index(gate)) and index.settings != record.store_index:
        reasons.setdefault("settings", f"the store's index was {record.store_index}, and is now {index.settings}")
    if record.rules_version == VERSIONS["record"]:
        return reasons
    if "labels" in reasons and {"group", SHEET_MARK} & set(workspace.labels(gate).summary["roles"]):
        reasons["labels"] += ": rows of review sheets no longer certify, and each `group` now counts once"

    def corrected() -> Json:
        from gatecal.lifecycle.corrections import corrections

        return corrections(workspace, gate, record)

    return reasons or workspace.store.memo(["corrections", record.id, VERSIONS], corrected)


def _corrected_reading(workspace: Workspace, gate: str, record: Record) -> str:
    """Says so if the model is the same, and the release that made the record read its files wrongly."""
    followed = []
    for role in {"model", "second_model"} & set(record.inputs):
        today, then = workspace.gate_model(gate, role), workspace.store.find("models", record.inputs[role])
        if today and then and "traits" not in then.meta and then.meta["revision"] == today.revision:
            followed += [DESCRIBED[name] for name in today.traits]
    return f": gatecal now follows the model's own {' and '.join(followed)}" if followed else ""


def inputs_digest(workspace: Workspace, gate: str) -> str:
    """A rollback holds for as long as this stays the same, so an upgrade alone must not change it."""
    pool, live = workspace.gate_pool(gate), live_state(workspace, gate, None)
    settings = {
        name: value for name, value in (live.settings or {}).items() if (name, value) not in _LATER_SETTINGS.items()
    }
    index = [found.settings, found.answers] if (found := workspace.store_index(gate)) else []
    return digest(live._replace(churn=0.0, settings=settings), pool.summary["key"] if pool else None, *index)


def inspect_gate(workspace: Workspace, gate: str) -> Inspection:
    records = workspace.store.gate(gate)
    history, record = records.history(), records.current()
    live, inputs = live_state(workspace, gate, record), inputs_digest(workspace, gate)
    seen = {
        "model": live.space_version,
        "pool size": live.pool_size,
        "snapshot": live.snapshot,
        "labels": str(live.labels)[:12],
    }
    vectors = workspace.vector_check(gate) or {"message": None, "blocks": False}
    models = (workspace.gate_model(gate), workspace.gate_model(gate, "second_model"))
    notes = [model.note for model in models if model and model.note]
    if vectors["message"] and not (vectors["blocks"] and record):
        notes.append(f"In the pool, {vectors['message']}. Over 5% blocks the gate.")
    return Inspection(
        record=record,
        reasons=reasons_against(workspace, gate, record) if record else {},
        inputs=inputs,
        looked_at=", ".join(f"{name} {value}" for name, value in seen.items() if value),
        notes=notes,
        foreign_vectors=vectors["message"] if vectors["blocks"] else None,
        held=bool(history) and history[-1]["holds_for"] == inputs,
    )
