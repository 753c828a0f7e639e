"""Whether a record is good enough to replace another: by the gate's `require`, and by not being plainly worse."""

from contextlib import suppress

from gatecal.base.digests import Json, code_hash
from gatecal.errors import Check, GatecalError
from gatecal.project.settings import GateTable, RequireTable
from gatecal.project.workspace import Workspace
from gatecal.record.facts import NO_REGRESSION, REQUIRE
from gatecal.record.schema import Record
from gatecal.store.artifacts import Store
from gatecal.store.records import GateRecords

# Each figure's name in a sentence, the way in which it gets worse, and the least change that matters.
FIGURES = {"auc": ("AUC", -1, 0.01), "coverage": ("coverage", -1, 0.05), "escalated": ("share escalated", 1, 0.05)}
_ROUNDING = 1e-12


def checks_for(config: GateTable) -> dict[str, str]:
    """Return the statement of each of these checks that the gate gets."""
    required = {REQUIRE: "The record keeps to the gate's `require`."} if config.require else {}
    return {**required, NO_REGRESSION: "The record is not significantly worse than the one before it."}


def regression_checks(workspace: Workspace, gate: str, record: Record) -> list[Check]:
    """Hold the record against the last one that had not regressed. Promoting it by hand overrules `require`."""
    records = workspace.store.gate(gate)
    require = workspace.project.gates[gate].require
    history = records.history()
    last = history[-1] if history else {}
    is_current = last.get("record") == record.id
    before = _loaded(records, _baseline_of_the_last(history) if is_current else baseline_for(workspace, gate))
    worse = " ".join(losses(workspace.store, before, record)) if before else ""
    checks = [Check(NO_REGRESSION, not worse, worse and f"It is worse than record {before and before.id}. {worse}")]
    if require:
        replaced = None if is_current else _loaded(records, last.get("record"))
        broken = " ".join(broken_requirements(require, replaced, record))
        binds = not (is_current and last["trigger"] == "promote")
        remedy = f" To serve it all the same: gatecal promote {gate} {record.id}" if broken and binds else ""
        checks.insert(0, Check(REQUIRE, not broken, broken + remedy, blocking=binds))
    return checks


def baseline_for(workspace: Workspace, gate: str) -> str | None:
    """Return the record that a new one is held against: the current one, unless that has regressed itself.

    Otherwise any small change would make the loss the new standard.
    """
    records = workspace.store.gate(gate)
    if not (history := records.history()):
        return None
    current = _loaded(records, history[-1]["record"])
    earlier = _loaded(records, _baseline_of_the_last(history))
    if current and earlier and losses(workspace.store, earlier, current):
        return earlier.id
    return current.id if current else None


def broken_requirements(require: RequireTable, before: Record | None, record: Record) -> list[str]:
    """Return a sentence for each limit that the record breaks."""
    found = {
        "max_escalated": (record.escalated, f"It escalates {record.escalated:.1%} of the rows"),
        "min_coverage": (record.coverage, f"It accepts {record.coverage:.1%} of the rows"),
    }
    for name, change in _changes(before, record).items() if before else ():
        found[f"max_{name}_drop"] = (-change, _moved(name, before, record))
    return [
        f"{found[key][1]}, which breaks {key} = {limit:g}."
        for key, limit in require.model_dump(exclude_none=True).items()
        if key in found and (limit - found[key][0] if key.startswith("min") else found[key][0] - limit) > _ROUNDING
    ]


def losses(store: Store, before: Record, record: Record) -> list[str]:
    """Return a sentence for each figure that is worse by more than chance explains, and by enough to matter."""

    def compared() -> Json:
        from gatecal.release.lineage.figure_changes import changes

        found = changes(store, before, record)
        return {
            name: f"{_moved(name, before, record)} (95% interval of the change: {interval(name, *found[name][:2])})."
            for name, (_, sign, least) in FIGURES.items()
            if name in found
            and min(ends := (sign * found[name].low, sign * found[name].high)) > 0
            and sum(ends) / 2 >= least
        }

    if before.learning or record.learning:  # What it accepts follows its traffic, and its budget bounds the errors.
        return []
    is_no_worse = all(FIGURES[name][1] * change <= 0 for name, change in _changes(before, record).items())
    return [] if is_no_worse else list(store.memo(["losses", before.id, record.id, code_hash()], compared).values())


def _changes(before: Record, record: Record) -> dict[str, float]:
    """Return the change of each figure that both records have."""
    pairs = {name: (getattr(before, name), getattr(record, name)) for name in FIGURES}
    return {name: new - old for name, (old, new) in pairs.items() if None not in (old, new)}


def shown(name: str, value: float) -> str:
    return f"{value:.3f}" if name == "auc" else f"{value:.1%}"


def interval(name: str, low: float, high: float) -> str:
    return f"{low:+.3f} to {high:+.3f}" if name == "auc" else f"{low * 100:+.1f} to {high * 100:+.1f} points"


def _moved(name: str, before: Record | None, record: Record) -> str:
    was = getattr(before, name)
    now = getattr(record, name)
    return f"The {FIGURES[name][0]} {'fell' if now < was else 'rose'} from {shown(name, was)} to {shown(name, now)}"


def _baseline_of_the_last(history: list[Json]) -> str | None:
    """An entry that names no baseline is held against the record that it replaced."""
    others = [entry["record"] for entry in history if entry["record"] != history[-1]["record"]]
    baseline: str | None = history[-1].get("baseline", others[-1] if others else None)
    return baseline


def _loaded(records: GateRecords, identifier: str | None) -> Record | None:
    with suppress(GatecalError):  # a damaged record must not block its replacement
        return records.load(identifier) if identifier else None
    return None
