"""A table's candidate pairs with their signals. Each version adds a layer for its new and edited rows, and no more.

A row that is gone keeps its place and its pairs, which hold no text. So the other rows' clusters stay as they were.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json, digest
from gatecal.base.parallel import thread_map
from gatecal.base.roles import field_roles
from gatecal.base.versions import versioned
from gatecal.encoders.base import PAIR, EmbeddingModel
from gatecal.kinds.table import candidates, cells, signals
from gatecal.kinds.table.encoding import Encoded, Weights, encode, fields_of
from gatecal.kinds.table.rows import identified, texts_of
from gatecal.kinds.table.training import ranking_signals
from gatecal.scoring.learned import Signals
from gatecal.sources.several import SOURCE
from gatecal.stages.progress import progress
from gatecal.stages.resources import Resources
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stats.similarity import unit
from gatecal.store.artifacts import SEGMENTS, Artifact

WEIGHTS_FILE = "weights.npz"
_ENDS_FILE = "ends.npy"
_SIGNALS_FILE = "signals.npy"
_VECTORS_FILE = "vectors.npy"
_PRESENT_FILE = "present.npy"


class Layers:
    """Its rows are numbered through all layers. `present` has the numbers of today's."""

    def __init__(self, layers: Sequence[Artifact], present: Ints) -> None:
        self.layers = list(layers)
        self.present = present

    @classmethod
    def of(cls, version: Artifact) -> "Layers":
        return cls(version.segments, np.load(version.folder / _PRESENT_FILE))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """`key`, `id`, `side`, `filled`, the layer's number as `version`, and the id's own as `since`."""
        frames = [load_rows(layer).assign(version=number) for number, layer in enumerate(self.layers)]
        return pd.concat(frames, ignore_index=True)

    def ends(self, number: int) -> Ints:
        """Return the pairs of one layer, sorted."""
        return np.asarray(np.load(self.layers[number].folder / _ENDS_FILE, mmap_mode="r"))

    def signals(self, number: int, pairs: Ints | slice) -> Signals:
        return {name: values[pairs].astype(np.float64) for name, values in self._stored(number).items()}

    def signals_of(self, ends: Ints) -> tuple[Signals, Ints]:
        """Return the signals of those of these pairs that are candidates, and which they are."""
        count = len(self.rows)
        codes = pd.Index(ends.min(axis=0) * count + ends.max(axis=0))
        places = [codes.get_indexer(one * count + other) for one, other in map(self.ends, range(len(self.layers)))]
        parts = [self.signals(number, np.flatnonzero(found >= 0)) for number, found in enumerate(places)]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return joined, np.concatenate([found[found >= 0] for found in places])

    def rankings(self, number: int) -> list[Floats]:
        stored = self._stored(number)
        return [stored[name] for name in ranking_signals(stored)]

    def bests(self, count: int) -> Floats:
        """Return the best and the second best pair of each of so many rows."""
        best = signals.no_bests(count)
        for number in range(len(self.layers)):
            best = signals.with_bests_of(self._stored(number), self.ends(number), best)
        return best

    def vectors(self) -> Floats | None:
        paths = [layer.folder / _VECTORS_FILE for layer in self.layers]
        return np.concatenate(list(map(np.load, paths))) if paths[0].exists() else None

    def _stored(self, number: int) -> Signals:
        layer = self.layers[number]
        return dict(zip(layer.meta["signals"], np.load(layer.folder / _SIGNALS_FILE, mmap_mode="r"), strict=True))


class TableVersion(NamedTuple):
    """It holds the snapshots of a table and of any other that it is linked against."""

    snapshots: list[Artifact]
    fields: list[str]

    def rows(self) -> pd.DataFrame:
        """Return the rows in an order that depends on their content alone."""
        roles = field_roles(len(self.fields))
        sides = (load_rows(snapshot, "id", SOURCE, *roles) for snapshot in self.snapshots)
        frames = [identified(frame, len(roles), side).sort_values("key") for side, frame in enumerate(sides)]
        return pd.concat(frames, ignore_index=True)


def store_version(
    engine: Resources,
    table: TableVersion,
    rows: pd.DataFrame,
    model: EmbeddingModel | None,
    before: Artifact | None,
    keeps_layers: bool,
) -> Artifact:
    """Without `keeps_layers` every row is scored anew, and `before` only says which ids are the older ones."""
    inputs = {name: snapshot.key for name, snapshot in zip(("labels", "against"), table.snapshots, strict=False)}
    params = versioned("candidates", {"fields": table.fields, "model": model and model.key, "keeps": keeps_layers})
    key = digest("candidates", inputs, params, before and before.key)

    def build(folder: Path) -> Json:
        earlier = Layers.of(before) if before else None
        old = earlier if earlier and keeps_layers else Layers([], np.empty(0, dtype=int))
        known = old.rows["key"] if old.layers else []
        places = pd.Index(known, dtype=np.uint64).get_indexer(rows["key"])
        is_new = places < 0
        places[is_new] = len(known) + np.arange(is_new.sum())
        kinds = before.meta["kinds"] if before and keeps_layers else _kinds_of(rows, len(table.fields))
        layers = old.layers
        if is_new.any():
            layer = _Layer(engine, old, rows.assign(place=places, is_new=is_new), cells.stored_kinds(kinds), model)
            layers = [*layers, engine.store.put(SEGMENTS, f"pairs-{key}", lambda into: layer.save(into, earlier))]
        np.save(folder / _PRESENT_FILE, places)
        return {
            "rows": len(rows),
            "scored": int(is_new.sum()),
            "pairs": sum(layer.meta["pairs"] for layer in layers),
            "fields": table.fields,
            "kinds": kinds,
            "is_linked": len(table.snapshots) > 1,
            "embedding": engine.store_model(model).meta if model else None,
            SEGMENTS: [layer.key for layer in layers],
        }

    return engine.put("candidates", key, build, {"inputs": inputs, "params": params})


def vectors_of(engine: Resources, model: EmbeddingModel, texts: Sequence[str]) -> Floats:
    encoded = engine.encoder(model).encode([model.prefix(PAIR) + (text or "-") for text in texts])
    return np.asarray(np.nan_to_num(unit(encoded.vectors)), dtype=np.float32)


def _kinds_of(rows: pd.DataFrame, fields: int) -> list[Json]:
    return [kind._asdict() for kind in cells.kinds_of(rows, fields)]


class _Layer(NamedTuple):
    engine: Resources
    old: Layers
    rows: pd.DataFrame  # all of today's, each with its `place` and whether it `is_new`
    kinds: list[cells.Kind]
    model: EmbeddingModel | None

    def save(self, folder: Path, earlier: Layers | None) -> Json:
        rows = self.rows
        encoded = self._encoded(folder)
        mapper = self.engine.cluster.map if self.engine.cluster else thread_map
        places = rows["place"].to_numpy()
        count = max(int(places.max()) + 1, len(self.old.rows) if self.old.layers else 0)
        with progress("Finding similar rows"):
            among_today = self._candidates(encoded, mapper)
        ends = np.sort(places[among_today], axis=0)
        order = np.argsort(ends[0] * count + ends[1], kind="stable")
        ends = ends[:, order]
        with progress(f"Comparing {len(order):,} pairs"):
            found = signals.compare(encoded, among_today[:, order], self.kinds, mapper)
        best = signals.with_bests_of(found, ends, self.old.bests(count))
        found |= signals.against_rivals(found, [best[..., side] for side in ends])
        np.save(folder / _ENDS_FILE, ends)
        np.save(folder / _SIGNALS_FILE, np.array(list(found.values())))
        new = rows.loc[rows["is_new"], ["key", "id", "side", "filled"]]
        save_rows(new.assign(since=_seniority(new, earlier)), folder)
        return {"rows": len(new), "pairs": ends.shape[1], "signals": list(found)}

    def _encoded(self, folder: Path) -> Encoded:
        rows = self.rows
        with progress(f"Reading {len(rows):,} rows"):
            fields = fields_of(cells.columns_to_compare(rows, self.kinds), self.kinds)
        if self.old.layers:
            weights = Weights.load(self.old.layers[0].folder / WEIGHTS_FILE)
        else:
            (weights := Weights.of(fields)).save(folder / WEIGHTS_FILE)
        if self.model is None:
            return encode(fields, weights)
        new = vectors_of(self.engine, self.model, texts_of(rows[rows["is_new"]], len(self.kinds)))
        np.save(folder / _VECTORS_FILE, new)
        before = self.old.vectors() if self.old.layers else None
        return encode(fields, weights, (new if before is None else np.vstack([before, new]))[rows["place"]])

    def _candidates(self, encoded: Encoded, mapper: candidates.Mapper) -> Ints:
        sides = self.rows["side"].to_numpy()
        is_new = self.rows["is_new"].to_numpy()
        searches = [(0, 1), (1, 0)] if sides.any() else [(0, 0)]
        found = (
            candidates.candidates(
                encoded, np.flatnonzero(is_new & (sides == one)), np.flatnonzero(sides == other), mapper
            )
            for one, other in searches
        )
        return candidates.distinct(np.hstack(list(found)), len(sides))


def _seniority(new: pd.DataFrame, earlier: Layers | None) -> Ints:
    """An edited row keeps that of its id, so that it stays its cluster's survivor."""
    if earlier is None:
        return np.zeros(len(new), dtype=np.int32)
    known = earlier.rows[["side", "id", "since"]].drop_duplicates(["side", "id"])
    since = new[["side", "id"]].merge(known, how="left")["since"]
    return np.asarray(since.fillna(known["since"].max() + 1), dtype=np.int32)
