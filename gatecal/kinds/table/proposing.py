"""From a table's scored pairs to the merges that are proposed, and the pairs that are left in doubt."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.kinds.table import clustering, copies
from gatecal.kinds.table.agreement import agreed_columns, agreed_values, agreeing_fields, disagree, of_clusters
from gatecal.kinds.table.cells import columns_to_compare, stored_kinds
from gatecal.kinds.table.clustering import Clusters, Pairs
from gatecal.kinds.table.layers import Layers, TableVersion
from gatecal.kinds.table.rows import survivor_ranks
from gatecal.stages.inputs import GateInputs

_LEAST_DOUBT = 0.01
_DOUBTS_OF_ANY_ROW = 2  # are kept however unlikely they are, for the estimate of what remains


class Proposer:
    """It knows what needs no score: which rows are exact copies, and which may never be merged.

    Its rows are those of all layers. One that is gone has no cells, so it is no copy and agrees with any other.
    """

    def __init__(self, gate: GateInputs, layers: Layers) -> None:
        version = gate.artifact("candidates")
        meta = version.meta
        self._rows = rows = layers.rows
        self._is_linked = meta["is_linked"]
        self._one_to_one = gate.settings.matching["one_to_one"]
        self._is_present = np.bincount(layers.present, minlength=len(rows)) > 0
        self.ranks = survivor_ranks(rows["id"], rows["filled"], [1 - self._is_present, rows["since"]])
        snapshots = [gate.artifact(name) for name in ("labels", "against")[: 1 + self._is_linked]]
        agreeing = agreeing_fields(gate.settings, meta["fields"])
        values, groups = _read(_Cells(version.key, tuple(agreeing), TableVersion(snapshots, meta["fields"]), meta))
        self._values = np.zeros((len(rows), len(agreeing)), np.uint64)
        self._values[layers.present] = values
        self._groups = np.full(len(rows), copies.NO_GROUP)
        self._groups[layers.present] = groups

    def is_worth_asking(self, ends: Ints) -> Mask:
        """Return which of these pairs are open questions. Of those that differ only by a copy, it is the first."""
        one, other = np.sort(copies.originals_within(self._groups, self.ranks)[ends], axis=0)
        is_first = ~pd.Index(one * len(self._rows) + other).duplicated()
        return np.asarray(is_first & (one != other) & ~disagree(self._values[one], self._values[other]))

    def proposed(self, pairs: Pairs | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return today's rows with their survivors, and the doubts. Until the score is trained there are no pairs."""
        pairs = pairs or Pairs(np.empty((2, 0), dtype=int), np.empty(0), np.empty(0, dtype=int))
        clusters, pairs = self._linked(pairs) if self._is_linked else self.clustered(pairs)
        doubts = self._doubts(pairs.among(self._is_present), clusters)
        place = np.cumsum(self._is_present) - 1
        found = self._rows[["key", "id", "side"]].assign(
            rank=self.ranks,
            survivor=place[clusters.survivors],
            score=clusters.scores,
            original=place[self._originals],
            **agreed_columns(self._values),
        )
        rows = found[self._is_present].assign(position=np.arange(self._is_present.sum()))
        return rows, doubts.assign(a=place[doubts["a"]], b=place[doubts["b"]])

    @cached_property
    def _originals(self) -> Ints:
        if self._is_linked:
            return copies.originals_across(self._groups, self.ranks, self._rows["side"].to_numpy(), self._one_to_one)
        return copies.originals_within(self._groups, self.ranks)

    def clustered(self, pairs: Pairs) -> tuple[Clusters, Pairs]:
        """An original stands for its copies. They go where it goes, with its score. Their pairs become its own."""
        pairs = pairs._replace(ends=self._originals[pairs.ends])
        pairs = pairs.where(pairs.ends[0] != pairs.ends[1])
        found = clustering.cluster(pairs, self.ranks, self._rows["version"].to_numpy(), self._values)
        return Clusters(found.survivors[self._originals], found.scores[self._originals]), pairs

    def _linked(self, pairs: Pairs) -> tuple[Clusters, Pairs]:
        is_turned = self._rows["side"].to_numpy()[pairs.ends[0]]
        pairs = pairs._replace(ends=np.where(is_turned, pairs.ends[::-1], pairs.ends)).among(self._is_present)
        return clustering.link(pairs, len(self._rows), self._one_to_one, self._values, self._originals), pairs

    def _doubts(self, pairs: Pairs, clusters: Clusters) -> pd.DataFrame:
        """Return the survivors that each row which stays may still belong to."""
        if self._is_linked:
            a, b = pairs.ends
        else:
            one, other = clusters.survivors[pairs.ends]
            a, b = np.where(self.ranks[one] > self.ranks[other], [one, other], [other, one])
        values = of_clusters(self._values, clusters.survivors)
        is_open = (a != b) & (clusters.survivors[a] == a) & ~disagree(values[a], values[b])
        found = pd.DataFrame({"a": a, "b": b, "score": pairs.probabilities.clip(0)})[is_open]
        is_faint = found["score"] < _LEAST_DOUBT
        likely = found[~is_faint].groupby(["a", "b"], as_index=False)["score"].mean()
        faint = found[is_faint].sort_values("score", ascending=False, kind="stable")
        found = pd.concat([likely, faint], ignore_index=True).drop_duplicates(["a", "b"])
        return found[(found["score"] >= _LEAST_DOUBT) | (found.groupby("a").cumcount() < _DOUBTS_OF_ANY_ROW)]


@dataclass(frozen=True)
class _Cells:
    version: str
    agreeing: tuple[int, ...]
    table: TableVersion = field(compare=False)
    meta: Json = field(compare=False)


@lru_cache(maxsize=1)  # each round of labels asks again
def _read(cells: _Cells) -> tuple[Ints, Ints]:
    """Return the values that must agree, and the groups of copies."""
    kinds = stored_kinds(cells.meta["kinds"])
    columns = columns_to_compare(cells.table.rows(), kinds)
    return agreed_values(columns, kinds, cells.agreeing), copies.groups_of_copies(columns, kinds)
