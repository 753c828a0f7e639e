"""Offers as Label Studio's tasks, and the labels in its full JSON export. Its other exports are plain tables."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.roles import SHEET_MARK
from gatecal.errors import GatecalWarning, InputError
from gatecal.labels.entries import SKIPPED
from gatecal.project.outputs import Output
from gatecal.sources.spec import TableSpec

_QUESTION = "label"


def write_tasks(output: Output, rows: Any) -> None:
    if output.path.exists() and not output.holds_nothing_new and b'"annotations"' in output.path.read_bytes():
        raise InputError(f"{output.path} holds labels, and they would be lost. Name another file, or move that one.")
    data = rows
    if (rows["label"] == "").all():
        data = rows.drop(columns=[SHEET_MARK, "label", "right_answer"], errors="ignore")
    tasks = [{"data": row} for row in data.to_dict("records")]
    with output.replacing() as temporary:
        temporary.write_text(json.dumps(tasks, indent=1, ensure_ascii=False), encoding="utf-8")


def read_tasks(spec: TableSpec) -> list[tuple[int, Json]] | None:
    """Return each answer as a sheet's row, with its task's number, or None for a file that is no such export."""
    paths = [path for path in spec.files() if path.suffix.lower() == ".json"]
    try:
        tasks = [task for path in paths for task in json.loads(path.read_bytes()) if "data" in task]
    except (ValueError, TypeError):  # the reader of tables says what is wrong with it
        return None
    found = []
    unanswered = 0
    for number, task in enumerate(tasks, 1):
        try:
            data = {**task["data"], "queue_id": task["data"]["queue_id"]}
            answers = list(_answers(task))
        except (LookupError, TypeError, AttributeError):
            raise InputError(
                f"{spec.name}: task {number} is not as Label Studio exports it. Export it again as JSON."
            ) from None
        unanswered += bool(task.get("annotations") and not answers)
        found += [(number, {**data, **answer}) for answer in answers or [{}]]
    if unanswered:
        message = f"{spec.name}: {unanswered:,} annotated tasks have no answer to the question named '{_QUESTION}'."
        warnings.warn(message, GatecalWarning, stacklevel=2)
    return found if tasks else None


def _answers(task: Json) -> Iterator[Json]:
    """A form may have other questions too. A person who has skipped a task and then answered it has answered it."""
    answered: dict[str, list[str]] = {}
    for note in task.get("annotations", ()):
        who = note.get("completed_by") or ""
        person = str(who.get("email", who.get("id")) if isinstance(who, dict) else who)
        if note.get("was_cancelled"):
            answered.setdefault(person, [])
            continue
        for result in (result for result in note["result"] if result.get("from_name") == _QUESTION):
            if choices := result["value"].get("choices"):
                answered.setdefault(person, []).extend(choices)
    for person, words in answered.items():
        yield from ({"label": word, "annotator": person} for word in words or [SKIPPED])
