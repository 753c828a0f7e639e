"""A gate's log as rows that a person can judge. For a bare table, those are the pairs of near neighbours."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.roles import SHEET_MARK, TEXT_ROLES, is_field, is_number_role
from gatecal.base.texts import as_text, clean, plain
from gatecal.encoders.base import PAIR
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.populations.base import Population
from gatecal.project.file import ProjectFile
from gatecal.record.matches import MATCH, Match, mark_of
from gatecal.record.settings import NEIGHBOURS
from gatecal.search.vectors import Vectors
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.read import hashes, is_blank, read_batches, row_hashes
from gatecal.sources.spec import CARRIED, TWIN, Part, TableSpec

# These would tell the labeller what the gate thinks, or be taken for a sheet's own columns.
_VERDICTS = ("score", "second_score", "action", "reason", "record", "label")
_HIDDEN = set(
    map(
        plain,
        (
            *_VERDICTS,
            "queue_id",
            "served_answer",
            "nearest",
            "nearest_id",
            "nearest_answer",
            "right_answer",
            "request",
            "kept",
            SHEET_MARK,
        ),
    )
)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class LogRows(NamedTuple):
    """`frame` has the roles' columns, and these.

    `shown` is what a labeller sees, as JSON. `row_id` is equal for rows that share a label, and `arrival` for none.
    """

    frame: pd.DataFrame
    vectors: dict[str, Vectors]

    def take(self, rows: Ints | slice) -> "LogRows":
        vectors = {role: replace(side, slots=side.slots[rows]) for role, side in self.vectors.items()}
        return LogRows(self.frame.iloc[rows].reset_index(drop=True), vectors)

    @property
    def matrices(self) -> dict[str, Floats]:
        return {role: side[:] for role, side in self.vectors.items()}


def is_bare_table(project: ProjectFile, gate: str) -> bool:
    """Return whether a pair gate's traffic holds single rows, and no pairs."""
    if not KINDS[project.gates[gate].kind].has_pairs:
        return False
    for of_items in (False, True):
        try:
            next(read_batches(project.log_table(gate, of_items)), None)
            return of_items
        except InputError as error:
            if not lacks_columns(error):
                raise
    return False


def read_log(population: Population, parts: tuple[Part, ...] | None = None) -> LogRows:
    """Return the rows that can be scored, in an order that depends on their content alone.

    `parts` are the log's files as they stood a moment ago.
    """
    kind = KINDS[population.config.kind]
    is_table = is_bare_table(population.project, population.gate)
    spec = population.project.log_table(population.gate, of_items=is_table)
    spec = replace(spec, log=parts or spec.log)
    logged = read_requests(spec, partial(_matches, population) if population.past_pool() else None)
    rows = identified(_near_pairs(population, logged) if is_table else logged, kind.texts)
    return for_a_queue(rows).take(np.argsort(rows.frame["arrival"].to_numpy()))


def identified(rows: LogRows, texts: tuple[str, ...]) -> LogRows:
    """Return the rows with `shown`, `arrival` and `row_id`."""
    frame, vectors = rows
    seen = [
        name for name in frame if name in TEXT_ROLES or is_field(name) or name == "slice" or name.startswith(CARRIED)
    ]
    seen.sort(key=lambda name: (name.startswith(CARRIED), name))  # another file must not change a row's identity
    names = [name.removeprefix(CARRIED).replace(TWIN, "_") for name in seen]
    cells = frame[seen].to_numpy(dtype=object) if seen else np.empty((len(frame), 0))
    frame["shown"] = [json.dumps({name: cell for name, cell in zip(names, row, strict=True) if cell}) for row in cells]
    frame["arrival"] = arrivals(content_hashes(LogRows(frame, vectors), ["shown"]))
    frame["row_id"] = [f"{number:016x}" for number in _identities(frame, texts).tolist()]
    if not seen:  # a bare score gives nothing to judge by but its place in the user's own file
        frame["shown"] = [
            json.dumps({"file": file, "row": row})
            for file, row in zip(frame["file"], frame["row"].tolist(), strict=True)
        ]
    return LogRows(frame, vectors)


def for_a_queue(rows: LogRows) -> LogRows:
    frame, vectors = rows
    kept = [name for name in frame if not name.startswith(CARRIED) and name not in (*vectors, "file", "row")]
    return LogRows(frame[kept], vectors)


def content_hashes(rows: LogRows, columns: list[str]) -> Ints:
    """Return a hash of these columns and each row's vectors and numbers. The frame gets a hash for each vector."""
    for role, side in rows.vectors.items():
        rows.frame[role] = hashes(np.asarray(side.matrix))[side.slots]
    return row_hashes(rows.frame, [*columns, *rows.vectors, *filter(is_number_role, rows.frame)])


def arrivals(content: Ints) -> Ints:
    """Return a number for each request, which stays when the log grows. Repeats get different ones."""
    return np.asarray(content + pd.Series(content).groupby(content).cumcount().to_numpy(np.uint64) * _ODD)


def _identities(frame: pd.DataFrame, texts: tuple[str, ...]) -> Ints:
    """A text, or a pair in either order, is the same row whichever model embeds it."""
    if not texts:
        return np.asarray(frame["arrival"])
    has_texts = set(texts) <= set(frame) and not is_blank(frame, list(texts)).any()
    sides = np.sort(
        [row_hashes(frame, [role if has_texts else role.replace("text", "vector")]) for role in texts], axis=0
    )
    return np.asarray(sides[0] * _ODD + sides[-1])


def read_requests(spec: TableSpec, matches: Callable[[pd.DataFrame], list[str]] | None = None) -> LogRows:
    """Return the rows that can be scored, in the order of their files. `matches` reads what they were matched with."""
    batches = list(read_batches(spec))
    files = np.array(spec.part_names())
    if not batches:
        raise InputError(f"{spec.name} has no rows yet. Add rows, or mend the path.")
    frame = pd.concat([_without_verdicts(batch.frame) for batch in batches], ignore_index=True)
    if matches and any(cells := [cell for batch in batches for cell in matches(batch.frame)]):
        frame[MATCH] = cells
    texts = [name for name in frame if not is_number_role(name) and name not in ("row", "file")]
    frame = frame.fillna(dict.fromkeys(texts, "")).assign(file=files[frame["file"]])
    matrices = {role: np.concatenate([batch.vectors[role] for batch in batches]) for role in batches[0].vectors}
    usable = [
        ~is_blank(frame, spec.texts),
        *(np.isfinite(side).all(axis=1) & side.any(axis=1) for side in matrices.values()),
    ]
    if numbers := list(filter(is_number_role, spec.required)):
        usable.append(np.isfinite(frame[numbers].to_numpy()).any(axis=1))
    if not (rows := np.flatnonzero(np.all(usable, axis=0))).size:
        raise InputError(f"{spec.name} has no row that can be scored. A decision log needs its texts for labelling.")
    return LogRows(frame, {role: Vectors(side, np.arange(len(side))) for role, side in matrices.items()}).take(rows)


def _matches(population: Population, rows: pd.DataFrame) -> list[str]:
    """Return each line's match, where one of this gate's records decided it. A bare log has none."""
    names = ("record", "score", "action", "answer", "nearest", "nearest_id")
    lines = rows.reindex(columns=[CARRIED + name for name in names]).astype(object)
    lines = lines.where(lines.notna(), "").set_axis(names, axis=1)
    lines["score"] = pd.to_numeric(lines["score"], errors="coerce")
    records = population.store.gate(population.gate)
    deciding = [records.load(name) for name in set(map(str, lines["record"])) & set(records.ids())]
    scorers = {record.id: (mark_of(record), record.pool_size or 0) for record in deciding}
    return [
        Match(*scorers[record], score, *(clean(as_text(cell)) for cell in served)).cell
        if record in scorers and math.isfinite(score) and any(served[1:])
        else ""
        for record, score, *served in lines.itertuples(index=False)
    ]


def _without_verdicts(frame: pd.DataFrame) -> pd.DataFrame:
    """The other columns become texts. In a decision log, `answer` is what an earlier record served."""
    hidden = _HIDDEN | ({"answer"} if f"{CARRIED}action" in frame else set())
    kept = {}
    for name, values in frame.items():
        if not name.startswith(CARRIED):
            kept[name] = values
        elif plain(name.removeprefix(CARRIED)) not in hidden and not isinstance(values.iloc[0], list | np.ndarray):
            kept[name] = (
                values.astype(object)
                .where(values.notna(), "")
                .map(
                    lambda cell: (
                        str(cell).removesuffix(".0")
                        if isinstance(cell, float)
                        else str(cell).encode(errors="replace").decode()
                    )
                )
            )
    return pd.DataFrame(kept)


def _near_pairs(population: Population, table: LogRows) -> LogRows:
    """Return the pairs that `apply --within` decides."""
    from gatecal.kinds.table.candidates_stage import near_pairs, side_of_texts, side_of_vectors

    model = population.models.of_gate(population.gate)
    assert model
    frame, given = table
    if given:
        side = side_of_vectors(frame, table.matrices["vector"], bool(model.settings.normalize))
    else:
        side = side_of_texts(frame, population.models.engine.encoder(model), model.prefix(PAIR))
    pairs = near_pairs(side, side, str(population.config.metric), NEIGHBOURS)
    columns = {name: side.cells(name, pairs["a"]) for name in ("file", "row", "slice") if name in frame}
    vectors = {}
    for end in "ab":
        for name in frame:
            if name == "text" or is_field(name):
                columns[name.replace("text", f"text_{end}")] = side.cells(name, pairs[end])
            elif name.startswith(CARRIED):
                columns[f"{name}_{end}"] = side.cells(name, pairs[end])
        if given:
            vectors[f"vector_{end}"] = table.take(side.first_row[pairs[end]]).vectors["vector"]
    return LogRows(pd.DataFrame(columns), vectors)
