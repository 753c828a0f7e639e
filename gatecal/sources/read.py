"""A table's files as typed rows, and those rows in an order that depends on their content alone."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.digests import digest
from gatecal.base.roles import SHEET_MARK, TEXT_ROLES, VECTOR_ROLES, is_number_role, joined
from gatecal.errors import InputError
from gatecal.sources.columns import batches, cells
from gatecal.sources.sheets import origins, unescape
from gatecal.sources.spec import CARRIED, Part, RawBatch, TableSpec
from gatecal.sources.triplets import pairs_or_triplets

_LABELLED_PAIRS = ("text_a", "text_b", "label")


class Batch(NamedTuple):
    frame: pd.DataFrame  # a column for each role, with `file` and `row`
    vectors: dict[str, Floats]


@dataclass(frozen=True)
class Table:
    """Its rows are sorted by `hash`. A vector role holds its vector's hash, and ROLE_slot where it was written."""

    spec: TableSpec
    frame: pd.DataFrame
    files: list[str]
    roles: list[str]
    dimensions: int | None
    blank_items: pd.DataFrame  # `file` and `row` of a pool's items that have no text, and are not in the frame
    unlisted: int = 0  # further rows, which are not in memory

    @cached_property
    def used(self) -> pd.DataFrame:
        """Return the rows but those with another label."""
        return self.frame[self.frame["label"] != cells.OTHER] if "label" in self.frame else self.frame

    @cached_property
    def blank(self) -> pd.DataFrame:
        """`file` and `row` of every row that is left out for a blank text."""
        return pd.concat([self.blank_items, self.used.loc[is_blank(self.used, self.spec.texts), ["file", "row"]]])

    @property
    def key(self) -> str:
        return table_key(self.roles, self.frame["hash"].to_numpy())


def table_key(roles: list[str], sorted_hashes: Ints) -> str:
    return digest("table", roles, hashlib.sha256(sorted_hashes.astype("<u8").data).hexdigest())


def read_batches(spec: TableSpec, parts: Iterable[Part] | None = None) -> Iterator[Batch]:
    total = 0
    dimensions = None
    for number, part in enumerate(spec.parts() if parts is None else parts):
        for batch in read_part(part, spec, dimensions, total):
            total += len(batch.frame)
            dimensions = next((matrix.shape[1] for matrix in batch.vectors.values()), None)
            batch.frame["file"] = np.int32(0 if spec.is_live else number)
            yield batch


def raw_batches(part: Part, spec: TableSpec) -> Iterator[RawBatch]:
    return pairs_or_triplets(part, spec) if spec.required == _LABELLED_PAIRS else part.read(spec)


def read_part(
    part: Part, spec: TableSpec, dimensions: int | None, rows_before: int, unembedded: list[Ints] | None = None
) -> Iterator[Batch]:
    """Given a list for them, rows that have no vector yet are noted there and passed over."""
    raw = None
    try:
        for raw in raw_batches(part, spec):
            rows_before += len(raw.rows)
            if rows_before > spec.limits.rows:
                raise spec.limits.exceeded("rows", "the rows pass")
            if unembedded is not None and raw.columns["vector"].null_count:
                has_vector = raw.columns["vector"].is_valid().to_numpy(zero_copy_only=False)
                unembedded.append(raw.rows[~has_vector])
                columns = {role: column.filter(has_vector) for role, column in raw.columns.items()}
                raw = raw._replace(rows=raw.rows[has_vector], columns=columns)
            if len(raw.rows):
                batch = _typed(raw, spec, dimensions)
                dimensions = next((matrix.shape[1] for matrix in batch.vectors.values()), None)
                yield batch
    except InputError as error:
        message = _with_id(str(error), raw) if spec.is_live else str(error)
        raise type(error)(f"{part.name}: {message.removeprefix(f'{part.name}: ')}", error.checks) from None


def _with_id(message: str, raw: RawBatch | None) -> str:
    """A database's rows have no line numbers to look up."""
    found = re.match(r"row (\d+)", message)
    if not (found and raw and "id" in raw.columns and (rows := np.flatnonzero(raw.rows == int(found[1]))).size):
        return message
    return f"the row with id {raw.columns['id'][int(rows[0])].as_py()!r}{message[found.end() :]}"


def _typed(raw: RawBatch, spec: TableSpec, dimensions: int | None) -> Batch:
    columns = dict[str, Any](row=raw.rows)
    vectors = dict[str, Floats]()
    wanted = np.ones(len(raw.rows), dtype=bool)
    for role in sorted(raw.columns, key=lambda role: role != "label"):
        if role.startswith(CARRIED):
            continue
        column = raw.columns[role]
        try:
            if role == "label":
                words = pc.fill_null(pc.cast(column, pa.large_string()), "")
                columns |= {"label": cells.labels(words, spec, raw.is_sheet), "label_text": words}
                wanted = columns["label"] >= cells.NEGATIVE
            elif role in VECTOR_ROLES:
                vectors[role] = cells.vectors(column, raw.rows, dimensions)
                dimensions = vectors[role].shape[1]
            elif is_number_role(role):
                columns[role] = cells.numbers(column, raw.rows, wanted)
            elif role == "grade":
                columns[role] = cells.grades(column, raw.rows, spec)
            elif role == SHEET_MARK:
                reasons = cells.texts(column, raw.rows, spec)
                columns |= {role: origins(reasons), **({CARRIED + role: reasons} if spec.carry else {})}
            else:
                text = cells.texts(column, raw.rows, spec)
                columns[role] = unescape(text) if raw.is_escaped else text
        except batches.ARROW_REFUSALS:
            raise InputError(f"the {role} column holds {column.type}. Name another column for that role.") from None
    for role, fields in spec.fields.items():
        if role not in columns and set(fields) <= set(columns):
            parts = zip(*(columns[name].to_pylist() for name in fields), strict=True)
            columns[role] = pa.array(map(joined, parts), pa.large_string())
    frame = pa.table(columns).to_pandas()
    carried = [role for role in raw.columns if role.startswith(CARRIED)]
    if carried:
        frame = frame.join(pd.DataFrame({role: _carried(raw.columns[role], raw.is_escaped) for role in carried}))
    return Batch(frame, vectors)


def _carried(column: Any, is_escaped: bool) -> Any:
    """Use a type that pandas leaves alone: it would make floats of whole numbers beside a null."""
    if isinstance(column, pa.Array):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return pd.Series(
        np.fromiter(unescape(pa.array(column, pa.large_string())).to_pylist() if is_escaped else column, object),
        dtype=object,
    )


def stacked(frames: list[Any]) -> pd.DataFrame:
    """Return one frame, in which a carried column that some lack is NA there."""
    carried = dict.fromkeys(name for frame in frames for name in frame if name.startswith(CARRIED))
    filled = (frame.assign(**{name: pd.NA for name in carried if name not in frame}) for frame in frames)
    return pd.concat(filled, ignore_index=True)


def read_table(
    spec: TableSpec, keep: Callable[[Floats], object] | None = None, parts: Iterable[Part] | None = None
) -> Table:
    """Read every row. Vectors are handed to `keep` a batch at a time, so that a large table is never held twice."""
    names = spec.part_names()
    frames = []
    slots = 0
    dimensions = None
    for frame, vectors in read_batches(spec, parts):
        for role, matrix in vectors.items():
            frame[role] = vector_hashes(matrix, frame["row"].to_numpy(), names[frame["file"].iloc[0]])
            frame[f"{role}_slot"] = np.arange(slots, slots + len(matrix))
            slots += len(matrix)
            dimensions = matrix.shape[1]
            if keep:
                keep(matrix)
        frames.append(frame)
    if not frames and spec.may_be_empty:
        return _no_rows(spec, names)
    if not frames:
        raise InputError(f"{spec.name} is empty: it has no rows of data. Add rows, or mend the path.")
    frame = pd.concat(frames, ignore_index=True)
    # A labelled row with a blank text stays, to be counted in the record.
    is_blank_item = is_blank(frame, spec.texts) & ("label" not in frame and not spec.secondary)
    frame, blank_items = (
        (frame[~is_blank_item].copy(), frame[is_blank_item]) if is_blank_item.any() else (frame, frame[:0])
    )
    if frame.empty:
        raise InputError(f"{spec.name}: every text is empty. Fill them in, or name another column.")
    roles = _used_roles(frame, spec)
    frame["hash"] = row_hashes(frame, roles)
    frame = frame.take(np.argsort(frame["hash"].to_numpy(), kind="stable"))
    if spec.sample:
        frame = _sample(frame, spec, spec.sample)
    return Table(spec, frame.reset_index(drop=True), names, roles, dimensions, blank_items[["file", "row"]])


def _no_rows(spec: TableSpec, names: list[str]) -> Table:
    kinds = {role: float if is_number_role(role) else str for role in spec.required}
    frame = pd.DataFrame(columns=[*kinds, "file", "row", "hash"]).astype(
        kinds | {"file": int, "row": int, "hash": "u8"}
    )
    return Table(spec, frame, names, sorted(spec.required), None, frame[["file", "row"]])


def vector_hashes(matrix: Floats, rows: Ints, part_name: str) -> Ints:
    try:
        cells.check_vectors(matrix, rows)
    except InputError as error:
        raise InputError(f"{part_name}: {error}") from None
    return hashes(matrix)


def is_blank(frame: pd.DataFrame, texts: list[str]) -> Mask:
    return np.asarray((frame[texts] == "").any(axis=1)) if texts else np.zeros(len(frame), dtype=bool)


def _sample(frame: pd.DataFrame, spec: TableSpec, size: int) -> pd.DataFrame:
    numbers = list(filter(is_number_role, spec.required))
    frame = frame[np.isfinite(frame[numbers]).any(axis=1) if numbers else ~is_blank(frame, spec.texts)]
    if frame.empty:
        raise InputError(f"{spec.name} has no row that can be scored. Add rows, or mend the path.")
    # Each row's rank follows from its content, so a log that grows keeps nearly all of its sample.
    ranks = row_hashes(frame.assign(repeat=frame.groupby("hash").cumcount()), ["hash", "repeat"])
    return frame.iloc[np.sort(np.argsort(ranks)[:size])]


def _used_roles(frame: pd.DataFrame, spec: TableSpec) -> list[str]:
    """Return the roles that hold anything. An optional column that is empty throughout is dropped from the frame,
    and so are groups that each hold one row."""
    for role in filterfalse(is_number_role, set(spec.roles) & set(frame) - set(spec.required)):
        frame[role] = frame[role].fillna("")
        if (frame[role] == "").all() or (role == "group" and frame[role].is_unique):
            del frame[role]
    return sorted(set(spec.roles) & set(frame))


def row_hashes(frame: pd.DataFrame, roles: list[str]) -> Ints:
    parts = []
    for role in roles:
        if role == SHEET_MARK:
            continue
        # A number goes in by its bits, which no library prints in more than one way.
        values = frame[role].fillna(np.inf).to_numpy().view(np.int64) if is_number_role(role) else frame[role]
        part = pc.cast(pa.array(values), pa.large_string())
        parts += [pc.cast(pc.binary_length(part), pa.large_string()), part] if role in TEXT_ROLES else [part]
    joined = pc.binary_join_element_wise(*parts, pa.scalar("\x1f", pa.large_string()))
    if SHEET_MARK in roles:  # an ordinary row keeps its hash, and so its side of the split, when a sheet is taken in
        joined = pc.binary_join_element_wise(
            pa.array(frame[SHEET_MARK], pa.large_string()), joined, pa.scalar("", pa.large_string())
        )
    joined = pc.cast(joined, pa.large_binary())
    step = batches.BATCH_ROWS
    return np.concatenate([hashes(joined[i : i + step].to_pylist()) for i in range(0, len(joined), step)])


def hashes(items: Floats | list[bytes]) -> Ints:
    sha256 = hashlib.sha256
    return np.frombuffer(b"".join([sha256(item).digest() for item in items]), dtype="<u8")[::4].copy()


def place_of(spec: TableSpec, text: str) -> str | None:
    for frame, _ in read_batches(spec):
        for row in frame[frame["text"] == text].itertuples():
            return f"{spec.part_names()[row.file]}: row {row.row}"
    return None
