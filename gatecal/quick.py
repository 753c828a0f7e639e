"""Calibrating one file with no project: the same stages, in a store that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from gatecal.config import DEFAULT_MODEL, ProjectFile
from gatecal.decision import Cuts
from gatecal.digests import Json
from gatecal.errors import InputError
from gatecal.project import Project, explain_invalid
from gatecal.promotion import Run, build_record
from gatecal.stages.scores import record_evidence
from gatecal.store.layout import PROJECT_FILE
from gatecal.tables.read import read_batches
from gatecal.workspace import Workspace

GATE = "calibrate"


@contextmanager
def calibrated(gate: Json, model: Json, limits: Json) -> Iterator[tuple[Workspace, Json]]:
    """The record for a gate's table that names no kind: the file's columns tell."""
    with tempfile.TemporaryDirectory(prefix="gatecal-") as store:

        def project_as(kind: str) -> Project:
            document = {
                "project": {"store": store, "limits": limits},
                "models": {"model": {"name": DEFAULT_MODEL, **model}},
                "gates": {GATE: {**gate, "kind": kind}},
            }
            try:
                ProjectFile.model_validate(document)
            except ValidationError as error:
                raise InputError(explain_invalid(error).removeprefix(f"gates.{GATE}").lstrip(".: ")) from None
            return Project.parse(document, Path.cwd() / PROJECT_FILE)

        with Workspace(_fitting([project_as(kind) for kind in _kinds(gate, model)])) as workspace:
            workspace.preflight(GATE, with_suite=False)
            yield workspace, build_record(workspace, GATE, Run(None, "calibrate"))


def grade(workspace: Workspace, record: Json, threshold: float) -> Json:
    """The error rates of one threshold on the record's rows."""
    outcome = record_evidence(workspace.store, record).outcome(
        Cuts(threshold, threshold, record["lower_is_better"]), None
    )
    return {"threshold": threshold, "far": outcome.rate("far"), "frr": outcome.rate("frr")}


def _kinds(gate: Json, model: Json) -> list[str]:
    if "score" in gate["columns"] or gate.get("lower_is_better"):
        return ["scores"]
    return ["pair"] if model or {"text_a", "text_b"} & set(gate["columns"]) else ["scores", "pair"]


def _fitting(projects: list[Project]) -> Project:
    lacking = []
    for project in projects:
        try:
            next(read_batches(project.labels_table(GATE)), None)
            return project
        except InputError as error:
            if len(projects) == 1 or not any(check.name == "columns_present" for check in error.checks):
                raise
            lacking.append(error)
    raise InputError(f"{lacking[0]} A file of scores needs score and label; a file of pairs text_a, text_b and label.")
