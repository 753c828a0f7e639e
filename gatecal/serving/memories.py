"""A record's memory as a service holds it: what the record was fitted on, and the log's feedback since."""

import base64
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.errors import InputError, UnavailableError
from gatecal.learning.intake import Cursor
from gatecal.learning.learner import Learner, Proposal
from gatecal.learning.lines import can_teach, in_space, is_an_item
from gatecal.learning.storing import Arrays
from gatecal.learning.students import PoolStudent, restored
from gatecal.record.learning import CURSOR_FILE, ITEMS_FILE, MEMORY_FILE
from gatecal.record.schema import Record
from gatecal.scoring.features import Features, features_of
from gatecal.serving.places import Release

if TYPE_CHECKING:
    from gatecal.scoring.decider import Decider


class StoredMemory(NamedTuple):
    """A record's files, read once. A forked worker begins from these, since its parent may have been learning."""

    record: Record
    decider: "Decider | None" = None  # A scores gate has none.
    arrays: Arrays | None = None  # A record that was made before the gate began to learn has none.
    cursor: Json = {}
    items: Json = {}  # The pool's labels, texts and ids.

    @classmethod
    def of(cls, release: Release, decider: "Decider | None") -> "StoredMemory":
        record = release.record
        if not record.learning:
            return cls(record, decider)
        if MEMORY_FILE not in (files := release.files()):
            raise InputError(f"Gate '{record.gate}' learns, and a record alone holds no memory. Use Gate.open.")
        with np.load(files[MEMORY_FILE]) as arrays:
            cursor, items = (json.loads(files[name].read_bytes()) for name in (CURSOR_FILE, ITEMS_FILE))
            return cls(record, decider, dict(arrays), cursor, items)

    def features(self, requests: Sequence[Json]) -> Features:
        encoder, prefix = (self.decider.encoder, self.decider.prefix) if self.decider else (None, "")
        return features_of(requests, self.record.settings, encoder, prefix)


class LiveMemory:
    """Whoever changes it holds the gate's lock."""

    def __init__(self, stored: StoredMemory) -> None:
        self.stored = stored
        self.cursor = Cursor.of(stored.cursor)
        self.student = restored(stored.arrays) if stored.arrays else None
        self._rows_of: dict[str, list[int]] = {}
        for row, label in enumerate(stored.items.get("label", ())):
            self._rows_of.setdefault(label, []).append(row)

    @property
    def learner(self) -> Learner:
        """Only a pool gate has one."""
        assert isinstance(self.student, PoolStudent)
        return self.student.learner

    def has_lost(self, label: str) -> bool:
        """Return whether the label is that of an item which the pool no longer has."""
        return is_an_item(label) and label not in self._rows_of

    def shown(self, proposal: Proposal, vector: Floats) -> tuple[str | None, str | None, str | None]:
        """Return the answer, and the text and id of its nearest item in the pool. A remembered one is never shown."""
        label = proposal.answer or ""
        answer = None if is_an_item(label) else proposal.answer
        if not (isinstance(self.student, PoolStudent) and (rows := self._rows_of.get(label))):
            return answer, None, None
        nearest = rows[int((self.student.learner.memory.pool.vectors[rows] @ vector).argmax())]
        return answer, self.stored.items["text"][nearest] or None, self.stored.items["id"][nearest] or None

    def for_the_log(self, proposal: Proposal, row: Floats, is_served: bool) -> Json:
        """Return what spares any process from scoring the request again. Feedback on a served one is rare."""
        if not (isinstance(self.student, PoolStudent) and np.isfinite(row).all()):
            return {}
        signals = {"signals": proposal.signals.round(5).tolist()} if proposal.answer is not None else {}
        return signals if is_served else signals | {"vector": base64.b64encode(row.astype("<f4").tobytes()).decode()}

    def lessons(self, pieces: Sequence[Json]) -> list[tuple[Json, Floats]]:
        """Return each piece that the student can learn from, with its features. This may embed, and needs no lock."""
        record = self.stored.record
        pieces = [
            in_space(piece, record.space_version)
            for piece in pieces
            if self.student and can_teach(piece, record.kind, record.space_version, record.settings.signals)
        ]
        unknown = [piece for piece in pieces if not piece.get("vector")]
        try:
            computed = iter(self.stored.features(unknown).rows if unknown else ())
        except UnavailableError:  # They are in the log, so the next record learns from them.
            return [(piece, logged_vector(piece)) for piece in pieces if piece.get("vector")]
        return [(piece, logged_vector(piece) if piece.get("vector") else next(computed)) for piece in pieces]


def logged_vector(request: Json) -> Floats:
    return np.frombuffer(base64.b64decode(request["vector"]), "<f4")
