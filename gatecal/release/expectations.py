"""The suites that a gate and its pool name. No record is made from a table that fails its own."""

from gatecal.base.digests import Json, code_hash, digest
from gatecal.base.paths import local_path
from gatecal.errors import Check, FindingError, InputError, TooMuchForATick
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.sources.rules.built_in import rules_for
from gatecal.stages.snapshots import LiveTable

CHECK = "expectations"
STATEMENT = "The table meets its own Great Expectations suite."


def suites_of(project: ProjectFile, gate: str) -> dict[str, str]:
    """Return the file of each suite, by the stage that snapshots its table."""
    tables = {"labels": project.gates[gate], "pool": project.pool_of(gate)}
    return {stage: table.expectations for stage, table in tables.items() if table and table.expectations}


def suites_version(workspace: Workspace, gate: str) -> list[str]:
    """Return a value that changes whenever a suite could give another result. It reads columns that no snapshot has."""
    return [
        digest(_content(workspace.project, name).hex(), _table(workspace, gate, stage).fingerprints, code_hash())
        for stage, name in suites_of(workspace.project, gate).items()
    ]


def require_expectations(workspace: Workspace, gate: str, stages: tuple[str, ...] = ("labels", "pool")) -> list[Check]:
    """Raise for a table that fails a critical expectation. Returns a warning for each table that fails only others.

    Great Expectations is started only for a new table or suite.
    """
    warnings = []
    for stage, name in suites_of(workspace.project, gate).items():
        if stage not in stages:
            continue
        table = _table(workspace, gate, stage)
        table.validate()
        found = _verdict(workspace, table, name)
        if found["failures"]:
            message = f"{table.spec.name} fails {name}. {' '.join(found['failures'])} Mend the rows, or the suite."
            passed = [Check(rule.name, True, "", blocking=True) for rule in rules_for(table.spec)]
            raise FindingError(message, [*passed, Check(CHECK, False, message, blocking=True)])
        if found["warnings"]:
            message = f"{table.spec.name} fails parts of {name} that are not critical. {' '.join(found['warnings'])}"
            warnings.append(Check(CHECK, False, message))
    return warnings


def _verdict(workspace: Workspace, table: LiveTable, name: str) -> Json:
    def run() -> Json:
        if workspace.is_a_tick:
            raise TooMuchForATick(f"{name} has to be run")
        from gatecal.sources.rules.expectations import failed_expectations

        return failed_expectations(content, name, table.spec)

    content = _content(workspace.project, name)
    question = [CHECK, content.hex(), table.spec.identity(), table.fingerprints, code_hash()]
    return workspace.store.memo(question, run)


def _table(workspace: Workspace, gate: str, stage: str) -> LiveTable:
    pool = workspace.tables.pool_of(gate) if stage == "pool" else None
    return pool or workspace.population(gate).rows()


def _content(project: ProjectFile, name: str) -> bytes:
    try:
        return (project.folder / local_path(name, "A suite of expectations")).read_bytes()
    except OSError as error:
        raise InputError(f"The suite {name} cannot be read: {error.strerror}. Mend `expectations`.") from None
