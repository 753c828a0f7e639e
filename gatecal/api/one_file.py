"""Calibrating one file with no project: the same stages, in a store that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from gatecal.base.digests import Json
from gatecal.base.sections import explain_invalid
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.errors import InputError
from gatecal.lifecycle.promotion import Run, build_record
from gatecal.project.file import ProjectFile
from gatecal.project.settings import ProjectTables
from gatecal.project.workspace import Workspace
from gatecal.record.policy import Cuts, Policy
from gatecal.record.schema import Record
from gatecal.sources.read import read_batches
from gatecal.stages.scores import record_rows
from gatecal.store.layout import PROJECT_FILE

GATE = "calibrate"


@contextmanager
def calibrated(gate: Json, model: Json, limits: Json) -> Iterator[tuple[Workspace, Record]]:
    """The record for a gate's table that names no kind: the file's columns tell."""
    with tempfile.TemporaryDirectory(prefix="gatecal-") as store:

        def project_as(kind: str, model: Json) -> ProjectFile:
            name = "given" if model.get("backend") == "vectors" else DEFAULT_MODEL
            document = {
                "project": {"store": store, "limits": limits},
                "models": {"model": {"name": name, **model}},
                "gates": {GATE: {**gate, "kind": kind}},
            }
            try:
                ProjectTables.model_validate(document)
            except ValidationError as error:
                raise InputError(explain_invalid(error).removeprefix(f"gates.{GATE}").lstrip(".: ")) from None
            return ProjectFile.parse(document, Path.cwd() / PROJECT_FILE)

        with Workspace(_fitting([project_as(*reading) for reading in _readings(gate, model)])) as workspace:
            workspace.preflight(GATE, with_suite=False)
            yield workspace, build_record(workspace, GATE, Run(None, "calibrate"))


def grade(workspace: Workspace, record: Record, threshold: float) -> Json:
    """The error rates of one threshold on the record's rows."""
    outcome = record_rows(workspace.store, record).outcome(Policy(Cuts(threshold, threshold, record.lower_is_better)))
    return {"threshold": threshold, "far": outcome.rate("far"), "frr": outcome.rate("frr")}


def _readings(gate: Json, model: Json) -> list[tuple[str, Json]]:
    """The kinds and models to try. What the file has computed already comes first, unless a model is named."""
    named, scores, texts = set(gate["columns"]), ("scores", model), ("pair", model)
    vectors = ("pair", {**model, "backend": "vectors"})
    if "score" in named or gate.get("lower_is_better"):
        return [scores]
    if named & {"vector_a", "vector_b"}:
        return [vectors]
    if model:
        return [texts]
    return [vectors, texts] if named & {"text_a", "text_b"} else [scores, vectors, texts]


def _fitting(projects: list[ProjectFile]) -> ProjectFile:
    lacking = []
    for project in projects:
        try:
            next(read_batches(project.labels_table(GATE)), None)
            return project
        except InputError as error:
            if len(projects) == 1 or not any(check.name == "columns_present" for check in error.checks):
                raise
            lacking.append(error)
    likeliest = lacking[0 if projects[0].gates[GATE].kind == "scores" else -1]
    raise InputError(f"{likeliest} A file of scores needs score and label; a file of pairs text_a, text_b and label.")
