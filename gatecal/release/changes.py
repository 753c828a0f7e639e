"""A gate's current record held against the project as it is today."""

from gatecal.base.digests import Json, digest
from gatecal.base.versions import VERSIONS, is_outdated
from gatecal.encoders.base import DOCUMENT
from gatecal.kinds.registry import KINDS
from gatecal.old_formats import facts as old_facts
from gatecal.project.workspace import Workspace
from gatecal.record.facts import WITHDRAWN
from gatecal.record.schema import Record
from gatecal.record.staleness import Live, stale_reasons
from gatecal.release.model_settings import MODEL_ROLES, changed_settings, model_of
from gatecal.release.withdrawals import remainder, withdrawn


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
    live = live_state(workspace, gate, record)
    reasons = _against_a_memory(workspace, gate, record, live) if record.learning else stale_reasons(record, live)
    if "model" in reasons:
        reasons["model"] = _model_changes(workspace, gate, record) or reasons["model"]
    if "labels" in reasons:
        reasons["labels"] = workspace.population(gate).labels_changed_since(record) or reasons["labels"]
    if change := workspace.population(gate).change_since(record):
        reasons["corpus"] = change.sentence
    if not record.learning and "corpus" not in reasons and (gone := withdrawn(workspace, gate, record)):
        if problem := remainder(workspace, record, gone).problem:
            reasons["corpus"] = problem
        elif gone.answers:
            reasons[WITHDRAWN] = gone.sentence
    if (found := vector_check(workspace, gate)) and found["blocks"]:  # which explains the edited rows too
        model = "; ".join(filter(None, [reasons.get("model"), found["message"]]))
        reasons = {"model": model} | {
            reason: reasons[reason] for reason in reasons if reason not in ("model", "corpus")
        }
    if (index := workspace.tables.store_index(gate)) and index.settings != record.store_index:
        reasons.setdefault("settings", f"the store's index was {record.store_index}, and is now {index.settings}")
    if record.rules_version != VERSIONS["record"] or _has_outdated_candidates(workspace, record):
        reasons.setdefault("settings", "it was made under rules that have since been corrected")
    return reasons


def _model_changes(workspace: Workspace, gate: str, record: Record) -> str:
    """Name the settings of the gate's models that have changed."""
    clauses = []
    for role in MODEL_ROLES:
        today = workspace.models.of_gate(gate, role)
        old = model_of(workspace.store, record, role)
        if not (today and old) or today.key == record.inputs[role]:
            continue
        if (clause := changed_settings(old, today, role)) is None:
            return ""
        clauses.append(clause)
    return "; ".join(clauses)


def _against_a_memory(workspace: Workspace, gate: str, record: Record, live: Live) -> dict[str, str]:
    """New feedback is no reason against a gate that learns, and any edit of its pool is one."""
    reasons = stale_reasons(record, live._replace(labels=None, rows_lost=None, pool_size=None))
    pool = workspace.tables.pool_of(gate)
    if (pool.summary["key"] if pool else None) != record.inputs.get("pool"):
        reasons["corpus"] = "the pool was edited"
    return reasons


def _has_outdated_candidates(workspace: Workspace, record: Record) -> bool:
    key = record.inputs.get("candidates")
    manifest = workspace.store.manifest("candidates", key) if key else None
    return bool(manifest and is_outdated("candidates", manifest))


def vector_check(workspace: Workspace, gate: str) -> Json | None:
    """Return whether the pool's own vectors come from the gate's model, where it has both."""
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
    settings = old_facts.as_first_released(live.settings or {})
    index = [found.settings, found.answers] if (found := workspace.tables.store_index(gate)) else []
    data = workspace.population(gate).data_keys().values()
    if settings.get("turnover") and not settings.get("budget"):  # only its size can call for another record
        current = workspace.store.gate(gate).current()
        is_resized = current and "growth" in stale_reasons(current, live)
        return digest(
            live._replace(churn=0.0, settings=settings, pool_size=live.pool_size if is_resized else None), index[:1]
        )
    return digest(live._replace(churn=0.0, settings=settings), pool.summary["key"] if pool else None, *index, *data)


def looked_at(workspace: Workspace, gate: str) -> str:
    """Return a list of today's inputs, for a reader."""
    live = live_state(workspace, gate, None)
    seen = {
        "model": live.space_version,
        "pool size": live.pool_size,
        "snapshot": live.snapshot,
        "labels": str(live.labels)[:12],
    }
    return ", ".join(f"{name} {value}" for name, value in seen.items() if value)


def notes_on_models(workspace: Workspace, gate: str, record: Record | None) -> list[str]:
    models = (workspace.models.of_gate(gate), workspace.models.of_gate(gate, "second_model"))
    notes = [model.note for model in models if model and model.note]
    if (vectors := vector_check(workspace, gate)) and vectors["message"] and not (vectors["blocks"] and record):
        notes.append(f"In the pool, {vectors['message']}. Over 5% blocks the gate.")
    return notes
