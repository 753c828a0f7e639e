"""From a caller's texts to outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.base.roles import field_role, field_roles, joined
from gatecal.base.texts import clean, plain
from gatecal.errors import InputError, UnavailableError
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.scoring.decider import Decided, Decider
from gatecal.scoring.pool import Pool
from gatecal.scoring.scorer import judges_each_document
from gatecal.scoring.texts import Remembering, unreadable_rows
from gatecal.search.neighbours import Neighbours
from gatecal.search.vectors import Vectors
from gatecal.serving.outcomes import Outcome
from gatecal.stats.similarity import closeness

_ROWS_AT_ONCE = 4096
_LISTS = (tuple, list, np.ndarray)


def outcomes(decider: Decider, columns: Json) -> list[Outcome]:
    count = len(next(iter(columns.values())))
    parts = (
        {role: values[i : i + _ROWS_AT_ONCE] for role, values in columns.items()}
        for i in range(0, count, _ROWS_AT_ONCE)
    )
    return [outcome for part in parts for outcome in _outcomes_of(decider, part)]


def _outcomes_of(decider: Decider, part: Json) -> list[Outcome]:
    try:
        return _listed(decider, decider.decide(part, {}).columns)
    except UnavailableError as error:
        return _unscored(decider, error, len(next(iter(part.values()))))


def _unscored(decider: Decider, error: UnavailableError, count: int) -> list[Outcome]:
    return [Outcome(ESCALATE, error.reason, decider.record.id, None)] * count


def as_columns(decider: Decider, questions: Any, slices: Any = None, second: Any = None) -> Json:
    """An array for each text of the questions, and for each field that the gate compares."""
    if table := decider.record.table:
        return _fields_of_rows(questions, table.fields)
    roles = decider.scorer.kind.texts
    fields = decider.scorer.learned.model.fields if decider.scorer.learned else 0
    if isinstance(questions, str | Mapping) or not hasattr(questions, "__iter__"):
        raise InputError("ask_many takes a list of texts, or of (text_a, text_b) tuples. For one, use ask.")
    if hasattr(questions, "columns"):  # a frame, which would be read as a list of its columns
        if not set(roles) <= set(questions.columns):
            raise InputError(f"A frame for ask_many needs the columns {', '.join(roles)}.")
        questions = zip(*(questions[role] for role in roles), strict=True)
    rows = [_sides(question, roles) for question in questions]
    columns = Json()
    if any(len(side) < fields for row in rows for side in row):
        raise InputError(f"This gate compares {fields} fields. Give each side as a list of them, in the gate's order.")
    for side, role in enumerate(roles):
        columns[role] = np.array([joined(row[side]) for row in rows], dtype=object)
        for i in range(fields):
            columns[field_role(role, i + 1)] = np.array([row[side][i] for row in rows], dtype=object)
    for role, values, kind in (("slice", slices, object), ("second_score", second, float)):
        if values is not None:
            columns[role] = np.broadcast_to(np.asarray(values, dtype=kind), len(rows))
    return columns


def judged(decider: Decider, query: str, documents: Sequence[str], document_prefix: str) -> list[Outcome]:
    """An outcome for each document, as if it were the query's only partner."""
    decider.scorer.kind.check_it_can("judge documents", decider.record.gate)
    try:
        return _judged(decider, query, documents, document_prefix) if documents else []
    except UnavailableError as error:
        return _unscored(decider, error, len(documents))


def _judged(decider: Decider, query: str, documents: Sequence[str], document_prefix: str) -> list[Outcome]:
    if decider.scorer.kind.has_pairs:
        columns = decider.decide(as_columns(decider, [(query, document) for document in documents]), {}).columns
        return _unless_unread(decider, _listed(decider, columns), columns["truncated"], columns["unreadable"])
    assert decider.encoder
    texts = np.array(list(map(cleaned, documents)), dtype=object)
    vectors, truncated = decider.encoder.encode([document_prefix + (text or "-") for text in texts])
    unreadable = unreadable_rows(decider.encoder, {"text": texts}) & (texts != "")
    if judges_each_document(decider.record):
        columns = _one_by_one(decider, query, texts, vectors)
        found = _listed(decider, columns)
    else:
        decided = decider.decide(as_columns(decider, [query]), {})
        columns = decided.columns
        found = _only_the_match(decider, decided, texts)
    return _unless_unread(decider, found, truncated | columns["truncated"], unreadable)


def _unless_unread(decider: Decider, found: list[Outcome], truncated: Mask, unreadable: Mask) -> list[Outcome]:
    """Escalates a document that the model cannot read, and a rejected one whose unread end may hold the answer."""
    for row in np.flatnonzero(truncated & (not decider.policy.guards.allow_truncated)):
        if found[row].action == REJECT:
            found[row] = found[row]._replace(action=ESCALATE, reason="truncated")
    for row in np.flatnonzero(unreadable):
        found[row] = found[row]._replace(action=ESCALATE, reason="unreadable")
    return found


def _one_by_one(decider: Decider, query: str, texts: Any, vectors: Floats) -> Json:
    """The query, decided once for each document, with that document as the whole pool."""
    assert decider.encoder
    own = np.arange(len(texts))

    def search(queries: Floats, _k: int) -> tuple[Pool, Neighbours]:
        scores = np.where(texts != "", closeness(queries, vectors, decider.scorer.metric), -np.inf)
        return Pool(Vectors(vectors, own), {"text": texts}, None), Neighbours(own[:, None], scores[:, None])

    one_each = replace(decider, search=search, encoder=Remembering(decider.encoder))
    return one_each.decide({"text": np.array([cleaned(query)] * len(own), dtype=object)}, {}).columns


def _only_the_match(decider: Decider, decided: Decided, texts: Any) -> list[Outcome]:
    """A statistic of the whole pool scores one item, whose answer it serves. It says nothing of any other document."""
    columns, found, _, served = decided
    (outcome,) = _listed(decider, columns)
    assert found
    assert served is not None
    match = found[0].describe(served).get("text", [None])[0]
    if match is None:
        raise InputError("This gate's pool has no texts, so it cannot tell which document it has scored. Use ask.")
    other = Outcome(ESCALATE if outcome.action == ACCEPT else outcome.action, "not the match", outcome.record, None)
    return [outcome if match and text == match else other for text in texts]


def _fields_of_rows(questions: Any, fields: list[str]) -> Json:
    """Each row is a dict by the table's own column names, or a list of its fields. One that it lacks is empty."""
    rows = questions.to_dict("records") if hasattr(questions, "columns") else list(questions)
    found = []
    for row in rows:
        row = row.to_dict() if hasattr(row, "to_dict") else [row] if isinstance(row, str) else row
        if isinstance(row, Mapping):
            named = {plain(name): value for name, value in row.items()}
            row = [named.get(plain(name)) for name in fields] if set(named) & set(map(plain, fields)) else None
        if not isinstance(row, _LISTS) or len(row) != len(fields):
            raise InputError(f"This gate is asked about a row: a dict, or a list, of {', '.join(fields)}.")
        found.append([_field(str(value) if isinstance(value, date) else value) for value in row])
    return {role: np.array([row[i] for row in found], dtype=object) for i, role in enumerate(field_roles(len(fields)))}


def _sides(question: Any, roles: tuple[str, ...]) -> list[list[str]]:
    """Each side's fields. A plain text is one."""
    sides = list(question) if isinstance(question, _LISTS) else [question]
    if len(sides) != len(roles):
        wanted = "two texts: a pair" if len(roles) == 2 else "one text: a query"
        raise InputError(f"This gate is asked about {wanted}. It was given {len(sides)}.")
    sides = [list(side.values()) if isinstance(side, Mapping) else side for side in sides]
    return [list(map(_field, side)) if isinstance(side, _LISTS) else [cleaned(side)] for side in sides]


def _field(value: Any) -> str:
    """A number reads as it does from a table."""
    return cleaned(str(value).removesuffix(".0") if isinstance(value, Real) and value == value else value)


def cleaned(text: Any) -> str:
    if text is None or (isinstance(text, float) and math.isnan(text)) or type(text).__name__ == "NAType":
        return ""
    if not isinstance(text, str):
        raise InputError(f"ask takes texts, not a {type(text).__name__}. For a score, use decide.")
    return clean(text.encode(errors="replace").decode())  # a cut emoji is no reason to fail


def _listed(decider: Decider, columns: Mapping[str, Any]) -> list[Outcome]:
    count = len(columns["score"])
    record = decider.record.id
    nearest = [
        columns[name].tolist() if name in columns else [None] * count
        for name in ("served_answer", "nearest", "nearest_id")
    ]
    decided = (columns[name].tolist() for name in ("action", "reason", "score"))
    return [
        Outcome(
            action, reason, record, score if math.isfinite(score) else None, *(None if v == "" else v for v in item)
        )
        for action, reason, score, *item in zip(*decided, *nearest, strict=True)
    ]
