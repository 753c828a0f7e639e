"""Tables whose columns hold ids, with the texts in other files, as BEIR and TREC publish them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.roles import RELEVANT
from gatecal.errors import InputError
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.spec import Part, RawBatch, TableSpec

_JUDGEMENTS = {"text_a": "query-id", "text_b": "corpus-id", "label": "score"}
_QRELS = {"text": "query-id", RELEVANT: "corpus-id", "grade": "score"}
_BEIR_FILES = [
    ("qrels.tsv", "qrels/test.tsv", "qrels/dev.tsv"),
    ("queries.jsonl", "queries.jsonl.gz"),
    ("corpus.jsonl", "corpus.jsonl.gz"),
]
_ID_NAMES = ("id", "docid", "qid", "query-id", "corpus-id", "pid")  # `_id` is `id`, as underscores make no difference


def with_beir_layout(gate: Json, base: Path) -> Json:
    """A pair or context gate whose `data` is a BEIR folder, or has `qrels` beside it, gets the keys that read it."""
    if gate.get("kind") == "context" and "qrels" in gate and "data" in gate:
        others = {key: value for key, value in gate.items() if key != "qrels"}
        return {**others, "data": gate["qrels"], "join": {"text": {"data": gate["data"]}}}
    if not isinstance(data := gate.get("data"), str) or gate.get("kind") not in ("pair", "context") or gate.get("join"):
        return gate
    folder = base / Path(data).expanduser()
    found = (
        [next((name for name in names if (folder / name).is_file()), None) for names in _BEIR_FILES]
        if folder.is_dir()
        else [None]
    )
    if not all(found):
        return gate
    qrels, queries, corpus = (str(Path(data, str(name))) for name in found)
    if gate["kind"] == "context":
        return {**gate, "data": qrels, "join": {"text": queries}}
    grades = {} if gate.get("positive") else {"positive": [">=1"], "negative": ["<=0"]}
    return {**gate, "data": qrels, "join": {"text_a": queries, "text_b": corpus}, **grades}


def joined_parts(spec: TableSpec) -> Iterator[Part]:
    others = [part for table in spec.joined.values() for part in table.parts()]

    def describe(part: Part) -> Json:
        return {**part.describe(), "joined": [{"path": other.name, **other.describe()} for other in others]}

    for part in spec.source.data.parts(spec):
        fingerprint = [part.fingerprint, [other.fingerprint for other in others]]
        yield Part(part.name, fingerprint, partial(_read, part), partial(describe, part))


def _read(part: Part, spec: TableSpec) -> Iterator[RawBatch]:
    """Only the texts that the rows name are kept in memory."""
    import pyarrow as pa

    from gatecal.sources.columns import cells

    batches = _first_fitting([spec, *_usual_readings(spec)], lambda one: list(part.read(one)))
    for role, table in spec.joined.items():
        ids = [cells.texts(batch.columns[role], batch.rows, spec).to_pylist() for batch in batches]
        texts = _texts_of({name for names in ids for name in names}, table)
        for batch, names in zip(batches, ids, strict=True):
            for row, name in ((row, name) for row, name in zip(batch.rows, names, strict=True) if name not in texts):
                raise InputError(f"row {row}: {table.name} has no id {name!r}. Add it there, or remove the row.")
            batch.columns[role] = pa.array([texts[name] for name in names], pa.large_string())
    yield from batches


def _usual_readings(spec: TableSpec) -> list[TableSpec]:
    """TREC's qrels have no header, and a second column that nothing reads."""
    names = _QRELS if RELEVANT in spec.roles else _JUDGEMENTS
    beir = _with_columns(spec, {role: name for role, name in names.items() if role in spec.roles} | spec.source.columns)
    trec = _with_columns(spec, {"text": 1, RELEVANT: 3, "grade": 4}, header=False)
    return [beir, *[trec] * (names is _QRELS and not spec.source.columns)]


def _texts_of(wanted: set[str], table: TableSpec) -> dict[str, str]:
    from gatecal.sources.read import read_batches

    def look_up(spec: TableSpec) -> dict[str, str]:
        found: dict[str, str] = {}
        for frame, _ in read_batches(replace(spec, secondary=False)):
            for row in frame[frame["id"].isin(wanted)].itertuples():
                if found.setdefault(row.id, row.text) != row.text:
                    raise InputError(f"{table.name}: row {row.row}: the id {row.id!r} has two texts. Keep one.")
        return found

    if table.source.columns:
        return look_up(table)
    named = [
        _with_columns(table, {"id": key, "text": text}) for key in _ID_NAMES for text in (["title", "text"], "text")
    ]
    is_tabbed = table.name.removesuffix(".gz").endswith((".tsv", ".txt"))  # as MS MARCO's are, with no header
    return dict(_first_fitting(named + [_with_columns(table, {"id": 1, "text": 2}, header=False)] * is_tabbed, look_up))


def _with_columns(spec: TableSpec, columns: Json, **others: object) -> TableSpec:
    return replace(spec, source=spec.source.model_copy(update={"columns": columns, **others}))


def _first_fitting(specs: list[TableSpec], read: Callable[[TableSpec], Any]) -> Any:
    """Return what the first of these readings gives whose columns are there."""
    errors = []
    for spec in specs:
        try:
            return read(spec)
        except InputError as error:
            if not lacks_columns(error):
                raise
            errors.append(error)
    raise errors[0]
