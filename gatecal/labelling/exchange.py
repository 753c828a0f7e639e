"""Offers as sheets and as Label Studio tasks, and their labels on the way back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.roles import SHEET_MARK
from gatecal.errors import InputError
from gatecal.project.outputs import Output
from gatecal.sources.cells import label_key
from gatecal.sources.read import read_batches
from gatecal.sources.spec import TableSettings, TableSpec
from gatecal.sources.writing import write_table
from gatecal.store.queues import AUDIT, RIGHT, SKIPPED, WRONG

_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "y", RIGHT), RIGHT),
    **dict.fromkeys(("0", "false", "no", "n", WRONG), WRONG),
    **dict.fromkeys(("skip", "s", "?", SKIPPED), SKIPPED),
}


def as_frame(entries: Sequence[Json], *further: str) -> Any:
    """A row for each offer or label. Its reason keeps it from being taken for a random sample."""
    shown = pd.DataFrame([entry["shown"] for entry in entries], dtype=object).fillna("")
    own = {name: [entry.get(name) or "" for entry in entries] for name in ("queue_id", "label", *further)}
    own[SHEET_MARK] = ["audit" if name.startswith(AUDIT) else "labelling queue" for name in own["queue_id"]]
    shown = shown.rename(columns={name: f"input_{name}" for name in own})
    return shown.assign(**own)[["queue_id", *shown, *list(own)[1:]]]


def write_sheet(output: Output, rows: Any) -> None:
    """A name that ends in .json gets Label Studio's tasks."""
    if output.path.suffix.lower() != ".json":
        return write_table(output, [rows])
    if output.path.exists() and b'"annotations"' in output.path.read_bytes():
        raise InputError(f"{output.path} holds labels, and they would be lost. Name another file, or move that one.")
    tasks = [
        {"data": row}
        for row in rows.drop(columns=[SHEET_MARK, *["label"] * bool((rows["label"] == "").all())]).to_dict("records")
    ]
    with output.replacing() as temporary:
        temporary.write_text(json.dumps(tasks, indent=1, ensure_ascii=False), encoding="utf-8")


def read_labels(source: TableSettings, offers: Mapping[str, Json], names: Mapping[str, str], by: str) -> list[Json]:
    """The labels that are filled in. `names` has the gate's own words for them. One bad row refuses the whole sheet."""
    spec, found = TableSpec(Path(), source, ("queue_id", "label"), ("annotator",)), dict[str, Json]()
    words = _WORDS | {label_key(word): label for word, label in names.items()}
    for row, name, word, who in _tasks(spec) or _cells(spec):
        if not word.strip():
            continue
        where, label = f"{spec.name}: row {row}", words.get(label_key(word))
        if name not in offers:
            raise InputError(f"{where}: this gate handed out no row {name[:40]!r}. Check the gate, and its queue_id.")
        if label is None:
            raise InputError(f"{where}: {word[:40]!r} is no label. Write 1 if accepting is right, 0 if not, or skip.")
        entry = {"queue_id": name, "shown": offers[name]["shown"], "label": label, "by": who or by}
        if found.setdefault(name, entry)["label"] != label:
            raise InputError(f"{where}: {name} has two different labels. Keep the right one.")
    return list(found.values())


def _cells(spec: TableSpec) -> Iterator[tuple[int, str, str, str]]:
    for frame, _ in read_batches(spec):
        people = frame.get("annotator", [""] * len(frame))
        yield from zip(frame["row"], frame["queue_id"].str.lower(), frame["label_text"], people, strict=True)


def _tasks(spec: TableSpec) -> list[tuple[int, str, str, str]]:
    """The labels in Label Studio's full JSON export. Its other exports are plain tables."""
    paths = [path for path in spec.files() if path.suffix.lower() == ".json"]
    try:
        tasks = [task for path in paths for task in json.loads(path.read_bytes()) if "data" in task]
    except (ValueError, TypeError):  # the reader of tables says what is wrong with it
        return []
    found = []
    for number, task in enumerate(tasks, 1):
        try:
            found.append((number, str(task["data"]["queue_id"]), "", ""))
            for note in (note for note in task.get("annotations", ()) if not note.get("was_cancelled")):
                who = note.get("completed_by") or ""
                who = str(who.get("email", who.get("id")) if isinstance(who, dict) else who)
                choices = (word for result in note["result"] for word in result["value"].get("choices", ()))
                found += [(number, found[-1][1], str(word), who) for word in choices]
        except (LookupError, TypeError, AttributeError):
            raise InputError(
                f"{spec.name}: task {number} is not as Label Studio exports it. Export it again as JSON."
            ) from None
    return found
