"""Reading a pool a batch at a time. A file, or a range of a database, that has not changed is not read again."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json, digest
from gatecal.base.roles import EMBEDDED_AS, as_embedded
from gatecal.base.versions import VERSIONS
from gatecal.errors import InputError
from gatecal.sources.read import Table, hashes, is_blank, read_part, row_hashes, table_key, vector_hashes
from gatecal.sources.spec import Part, TableSpec
from gatecal.stages.segments import Segments
from gatecal.stages.vector_check import SAMPLE_ROWS, Sample
from gatecal.store import archives
from gatecal.store.artifacts import Store

_NONE = np.empty(0, np.uint64)


class PartIndex(NamedTuple):
    """What is remembered of a part: a few numbers for each row, and no text but a small sample."""

    hashes: Ints
    rows: Ints
    ids: Ints  # hashed
    blank_rows: Ints
    filled: Any  # the roles that hold anything
    sample_hashes: Ints  # of rows that were not stored when the part was read
    sample_texts: Any  # as JSON
    sample_vectors: Floats  # also tells the dimension


class _OtherRoles(Exception):
    """A row's hash covers the roles that the whole pool uses, and the guess at those was wrong."""


class PoolReading:
    """With `keeps`, the rows that no segment holds yet are set aside in new ones."""

    def __init__(self, store: Store, spec: TableSpec, cleanup: ExitStack, keeps: bool) -> None:
        self.store = store
        self.spec = spec
        self.keeps = keeps
        self._cleanup = cleanup
        self._question = ["parts", spec.identity()]
        self._folder = store.cache("parts", digest(self._question))
        remembered = store.local_memos.recall(self._question) or {}
        self._known: dict[str, str] = remembered.get("parts", {})
        self._unsaved: dict[str, PartIndex] = {}
        self._assume(remembered.get("roles", sorted(spec.required)))

    def _assume(self, roles: list[str]) -> None:
        self.roles = roles
        self.segments = Segments(self.store, ["rows", VERSIONS["snapshot"], roles], self._cleanup)
        self._kept = set[str]()

    def read(self, parts: Iterable[Part]) -> bool:
        """Return False if it must be given the parts again."""
        self.names = list[str]()
        self.parts = list[PartIndex]()
        self._keys = list[str]()
        self.dimensions = None
        vars(self).pop("hashes", None)
        try:
            for part in parts:
                self._add(part)
            filled = {str(role) for index in self.parts for role in index.filled}
            if filled and filled != set(self.roles):
                raise _OtherRoles(filled)
        except _OtherRoles as found:
            self._assume(sorted(found.args[0]))
            return False
        if not (len(self.hashes) or self.spec.may_be_empty):
            raise InputError(
                f"{self.spec.name}: every text is empty. Fill them in, or name another column."
                if any(len(index.blank_rows) for index in self.parts) and not self.spec.is_live
                else f"{self.spec.name} is empty: it has no rows of data. Add rows, or mend the path."
            )
        self.segments.set_aside()
        return True

    @cached_property
    def hashes(self) -> Ints:
        return np.sort(np.concatenate([_NONE, *(index.hashes for index in self.parts)]))

    @property
    def key(self) -> str:
        return table_key(self.roles, self.hashes)

    def for_rules(self) -> Table:
        """Return the rows that may break a rule: the blank ones, and those that share an id."""
        ids = np.sort(np.concatenate([index.ids for index in self.parts]))
        repeated = ids[1:][ids[1:] == ids[:-1]]
        blank = [pd.DataFrame({"file": self._file(i), "row": index.blank_rows}) for i, index in enumerate(self.parts)]
        frame = pd.concat(
            [pd.DataFrame(columns=[*self.roles, "file", "row"]), *self._rows_with(repeated)], ignore_index=True
        )
        names = [self.spec.name] if self.spec.is_live else self.names
        return Table(
            self.spec, frame, names, self.roles, self.dimensions, pd.concat(blank), len(self.hashes) - len(frame)
        )

    def unstored_sample(self) -> Sample:
        """Return a random few of the rows that no segment holds."""
        drawn = np.concatenate([index.sample_hashes for index in self.parts])
        chosen = (rows := np.argsort(drawn))[self.segments.lack(drawn[rows])][:SAMPLE_ROWS]
        texts = [text for index in self.parts for text in json.loads(index.sample_texts.item())]
        vectors = np.concatenate([index.sample_vectors for index in self.parts if len(index.hashes)])[chosen]
        return Sample(int(self.segments.lack(self.hashes).sum()), [texts[i] for i in chosen], vectors)

    def remember(self) -> None:
        """This only saves time, so a store that is read-only, full or not there yet does without."""
        if not self.store.exists:
            return
        with suppress(OSError):
            for key in set(self._keys) & set(self._unsaved):
                self._known[key] = archives.save(self._folder, **self._unsaved.pop(key)._asdict()).name
            self._known = {key: self._known[key] for key in self._keys}
            self.store.local_memos.remember(self._question, {"roles": self.roles, "parts": self._known})
            for path in self._folder.glob("*.npz"):
                if path.name not in self._known.values():
                    path.unlink(missing_ok=True)

    def _add(self, part: Part) -> None:
        key = digest(part.fingerprint, self.roles)
        saved = archives.load(self._folder / self._known[key], *PartIndex._fields) if key in self._known else None
        index = self._unsaved.get(key) or (PartIndex(*saved) if saved else None)
        fits = index and self.dimensions in (None, index.sample_vectors.shape[1] or self.dimensions)
        if not (index and fits) or (self.keeps and key not in self._kept and self.segments.lack(index.hashes).any()):
            index = self._scan(part)
            self._unsaved[key := digest(part.fingerprint, self.roles)] = index
            self._kept.add(key)
        self.dimensions = self.dimensions or index.sample_vectors.shape[1] or None
        for known, value in ((self.names, part.name), (self.parts, index), (self._keys, key)):
            known.append(value)  # type: ignore[arg-type]

    def _scan(self, part: Part) -> PartIndex:
        found: Json = {"hashes": [_NONE], "rows": [np.empty(0, int)], "ids": [_NONE], "blank_rows": [np.empty(0, int)]}
        filled = set[str]()
        sample = (_NONE, np.empty(0, object), None)
        dimensions = 0
        for frame, matrix in self._batches(part, found["blank_rows"]):
            used = {
                role
                for role in self.spec.roles
                if role in self.spec.required or (role in frame and (frame[role] != "").any())
            }
            filled = filled | used
            dimensions = 0 if matrix is None else matrix.shape[1]
            if not self.parts and len(found["hashes"]) == 1 and not filled <= set(self.roles):  # nothing is hashed yet
                self._assume(sorted(filled))
            elif not filled <= set(self.roles):
                raise _OtherRoles(filled | set(self.roles))
            frame = frame.assign(**{role: "" for role in self.roles if role not in frame})
            found["hashes"].append(own := row_hashes(frame, self.roles))
            found["rows"].append(frame["row"].to_numpy())
            found["ids"].append(_id_hashes(frame) if "id" in self.roles else _NONE)
            is_checked = matrix is not None and "text" in self.spec.required
            new = np.flatnonzero(self.segments.lack(own)) if self.keeps or is_checked else ()
            if len(new) and self.keeps:
                self.segments.append(
                    _as_table(frame, self.roles, own).take(new),
                    matrix if matrix is None or len(new) == len(own) else matrix[new],
                )
            if len(new) and is_checked:
                sample = _lowest(sample, (own[new], _embedded_texts(frame)[new], matrix[new]))  # type: ignore[index]
        return PartIndex(
            **{name: np.concatenate(arrays) for name, arrays in found.items()},
            filled=np.array(sorted(filled), dtype=str),
            sample_hashes=sample[0],
            sample_texts=np.array(json.dumps(sample[1].tolist()).encode()),
            sample_vectors=np.empty((0, dimensions), np.float32) if sample[2] is None else sample[2],
        )

    def _batches(self, part: Part, blank_rows: list[Ints]) -> Iterator[tuple[Any, Floats | None]]:
        """Read the items with their vectors. In a database, a row may still be waiting for its vector."""
        before = sum(len(index.hashes) for index in self.parts)
        spec = self.spec
        for frame, vectors in read_part(
            part, spec, self.dimensions, before, blank_rows if spec.is_live and spec.has_vectors else None
        ):
            matrix = vectors.get("vector")
            blank = is_blank(frame, spec.texts)
            if blank.any():
                blank_rows.append(frame["row"].to_numpy()[blank])
                frame = frame[~blank].copy()
                matrix = None if matrix is None else matrix[~blank]
            if matrix is not None:
                frame["vector"] = vector_hashes(matrix, frame["row"].to_numpy(), part.name)
            if len(frame):
                yield frame, matrix

    def _rows_with(self, ids: Ints) -> Iterator[Any]:
        for number, part in enumerate(self.spec.parts() if len(ids) else ()):
            for frame, _ in self._batches(part, []):
                frame = frame.assign(file=self._file(number), **{role: "" for role in self.roles if role not in frame})
                yield frame[np.isin(_id_hashes(frame), ids)]

    def _file(self, part: int) -> int:
        return 0 if self.spec.is_live else part


def _embedded_texts(frame: pd.DataFrame) -> Any:
    if EMBEDDED_AS not in frame:
        return frame["text"].to_numpy()
    return np.array(as_embedded(frame["text"], frame[EMBEDDED_AS]), dtype=object)


def _id_hashes(frame: pd.DataFrame) -> Ints:
    return hashes(pa.array(frame["id"], pa.large_string()).cast(pa.large_binary()).to_pylist())


def _as_table(frame: pd.DataFrame, roles: list[str], own: Ints) -> Any:
    return pa.table(
        {
            "hash": own,
            **{role: pa.array(frame[role], pa.uint64() if role == "vector" else pa.large_string()) for role in roles},
        }
    )


def _lowest(sample: tuple[Any, Any, Any], more: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    """Return the rows with the lowest hashes, which are a random draw."""
    joined = more if sample[2] is None else [np.concatenate(pair) for pair in zip(sample, more, strict=True)]
    kept = np.argsort(joined[0])[:SAMPLE_ROWS]
    return joined[0][kept], joined[1][kept], joined[2][kept]
