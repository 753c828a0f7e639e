"""The stages of a gate that learns: from a stretch of its ledger to the features, and from those to the memory."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json, digest
from gatecal.base.versions import VERSIONS
from gatecal.kinds.registry import KINDS
from gatecal.labels.feedback_ledger import FeedbackLedger
from gatecal.learning.calibration import Calibrator
from gatecal.learning.disagreement import disagreement
from gatecal.learning.learner import Learner
from gatecal.learning.lines import can_teach, in_space, is_a_reply, is_an_item, label_of
from gatecal.learning.students import PoolStudent, SignalStudent, Student
from gatecal.record.facts import SERVED_ROLES
from gatecal.record.learning import ITEMS_FILE, MEMORY_FILE
from gatecal.record.schema import Record
from gatecal.scoring.features import features_of
from gatecal.stages.embeddings import pool_vectors
from gatecal.stages.graph import FOLDERS, STAGES
from gatecal.stages.inputs import GateInputs
from gatecal.stages.segments import Items
from gatecal.store.artifacts import Artifact, Store

WITHDRAWN_FILE = "withdrawn.json"
FEATURES_FILE = "features.npz"
_MOST_WITHDRAWN = 100_000
_MOST_NAMED = 200  # of the learned answers
_PIECES_AT_ONCE = 4096


def withdrawn_answers(store: Store, current: Record | None, pool: Artifact | None) -> list[str]:
    """Return the answers that an earlier pool had and this one lacks, the latest last."""
    inputs = current.inputs if current else {}
    feedback, earlier = (
        store.find(FOLDERS[name], inputs[name]) if name in inputs else None for name in ("feedback", "pool")
    )
    gone = json.loads(feedback.file(WITHDRAWN_FILE).read_bytes()) if feedback else []
    if pool and not (earlier and earlier.key == pool.key):
        today = set(_items(pool)["answer"])
        before = sorted(set(_items(earlier)["answer"])) if earlier else []
        gone = [answer for answer in dict.fromkeys([*gone, *before]) if answer and answer not in today]
    return list(gone[-_MOST_WITHDRAWN:])


def find_features(gate: GateInputs, folder: Path) -> Json:
    """Only the pieces that no stored version has are embedded."""
    feedback = gate.artifact("feedback").meta
    pieces = _pieces(gate)
    model = gate.artifact("model").key if gate.has("model") else None
    recipe = digest(feedback["ledger"], model, gate.settings.only(STAGES["features"].settings), VERSIONS["features"])
    rows = {
        position: row for position, row in _stored_features(gate.engine.store, recipe).items() if position in pieces
    }
    new = [position for position in pieces if position not in rows]
    encoder, prefix = (gate.engine.encoder(gate.model, cached=False), gate.prefix) if model else (None, "")
    for start in range(0, len(new), _PIECES_AT_ONCE):
        positions = new[start : start + _PIECES_AT_ONCE]
        found = features_of([pieces[position] for position in positions], gate.settings, encoder, prefix)
        rows |= zip(positions, found.rows, strict=True)
    gate.engine.embedded += len(new) * bool(model)
    np.savez(
        folder / FEATURES_FILE, positions=np.array(list(pieces), int), rows=np.array([rows[one] for one in pieces])
    )
    return {"rows": len(pieces), "recipe": recipe, "until": feedback["until"]}


def fit_memory(gate: GateInputs, folder: Path) -> Json:
    student, items = fitted(gate)
    np.savez(folder / MEMORY_FILE, allow_pickle=False, **student.arrays())
    (folder / ITEMS_FILE).write_text(json.dumps({name: items.get(name, []) for name in ("label", "text", "id")}))
    memory = student.learner.memory if isinstance(student, PoolStudent) else None
    learned = memory.learned().most_common() if memory else []
    noise = disagreement(student.calibrator)
    return {
        "items": memory.size if memory else 0,
        "tested": len(student.calibrator.examples),
        "learned_answers": len(learned),
        "learned": dict([one for one in learned if not is_a_reply(one[0])][:_MOST_NAMED]),
        "has_answers": any(items.get("answer", ())),
        "disagreement": noise and list(noise),
    }


def fitted(gate: GateInputs) -> tuple[Student, Json]:
    """Return the student that the ledger's stretch gives, and the pool's items."""
    features = _features_in(gate.artifact("features"))
    usable = {
        position: piece
        for position, piece in _pieces(gate).items()
        if position in features and np.isfinite(features[position]).all()
    }
    space = gate.artifact("model").meta["version"] if gate.has("model") else gate.settings.declared_space
    pieces = [in_space(piece, space) for piece in usable.values()]
    searches_pool = KINDS[gate.settings.kind].searches_pool
    items = _items(gate.artifact("pool")) if searches_pool and gate.has("pool") else {}
    student = _pool_student(gate, items, pieces) if searches_pool else SignalStudent(Calibrator())
    student.replay(pieces, [features[position] for position in usable])
    return student, items


def _pool_student(gate: GateInputs, items: Json, pieces: list[Json]) -> Student:
    width = gate.artifact("model").meta["dimensions"]
    labels = items.get("label", [])
    withdrawn = json.loads(gate.artifact("feedback").file(WITHDRAWN_FILE).read_bytes())
    withdrawn += sorted({label for piece in pieces if (label := piece.get("proposed")) and is_an_item(label)})
    learner = Learner(width, gate.settings.max_memory)
    learner.set_pool(pool_vectors(gate)[:] if labels else np.zeros((0, width), np.float32), labels, withdrawn)
    return PoolStudent(learner)


def _pieces(gate: GateInputs) -> dict[int, Json]:
    """Return the feedback that can teach this gate, by its position."""
    meta = gate.artifact("feedback").meta
    settings = gate.settings
    pieces = FeedbackLedger(gate.engine.store.storage, meta["gate"]).pieces(meta["first"], meta["until"])
    return {
        position: piece
        for position, piece in enumerate(pieces, meta["first"])
        if piece and can_teach(piece, settings.kind, settings.declared_space, settings.signals)
    }


def _items(pool: Artifact) -> dict[str, list[Any]]:
    items = Items.of(pool)
    cells = items.described(range(len(items)), *SERVED_ROLES).reindex(columns=SERVED_ROLES, fill_value="")
    found = {role: cells[role].tolist() for role in SERVED_ROLES}
    return found | {"label": [label_of(answer, text or id) for answer, text, id in zip(*found.values(), strict=True)]}


def _stored_features(store: Store, recipe: str) -> dict[int, Floats]:
    manifests = {key: store.manifest("features", key) for key in store.keys("features")}
    ends = {key: one["meta"]["until"] for key, one in manifests.items() if one and one["meta"]["recipe"] == recipe}
    latest = store.find("features", max(ends, key=ends.__getitem__)) if ends else None
    return _features_in(latest) if latest else {}


def _features_in(artifact: Artifact) -> dict[int, Floats]:
    with np.load(artifact.file(FEATURES_FILE)) as arrays:
        return dict(zip(arrays["positions"].tolist(), arrays["rows"], strict=True))
