"""One new row held against a merged table, by the steps that scored the table's own rows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json
from gatecal.kinds.table import candidates, signals
from gatecal.kinds.table.agreement import agreed_in, agreed_values, agreeing_fields, disagree
from gatecal.kinds.table.cells import columns_to_compare, stored_kinds
from gatecal.kinds.table.clustering import linkage
from gatecal.kinds.table.conflicts import Conflicts
from gatecal.kinds.table.encoding import Encoded, Weights, encode, fields_of
from gatecal.kinds.table.rows import texts_of
from gatecal.kinds.table.settling import WORTH_A_LOOK
from gatecal.record.parts import not_none
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.scoring.decider import Decided, Decider
from gatecal.stats.similarity import unit

ROWS = "table/rows.parquet"
WEIGHTS = "table/weights.npz"
VECTORS = "table/vectors.npy"
BESTS = "table/bests.npy"
ABOUT = "table/about.json"

_COMPARISONS_AT_ONCE = 4_000_000


class SearchedTable:
    """It holds the rows that a new one can match, each with its `survivor`."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        about = json.loads(files[ABOUT].read_bytes())
        self.kinds = stored_kinds(about["kinds"])
        self.harmless: list[str] = about.get("harmless", [])
        self.rows = pd.read_parquet(files[ROWS])
        self.weights = Weights.load(files[WEIGHTS])
        self.encoded = self.encode(self.rows, np.load(files[VECTORS]) if VECTORS in files else None)
        self.searched = candidates.transposed(self.encoded)
        self.bests = np.load(files[BESTS])
        self.survivors = self.rows["survivor"].to_numpy()
        self.values = agreed_in(self.rows)
        self.sizes = np.bincount(self.survivors, minlength=len(self.rows))

    def encode(self, rows: Any, vectors: Floats | None) -> Encoded:
        return encode(fields_of(columns_to_compare(rows, self.kinds), self.kinds), self.weights, vectors)


@dataclass(frozen=True)
class TableDecider(Decider):
    table: SearchedTable = field(kw_only=True)

    def decide(self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool = False) -> Decided:
        table = self.table
        count = len(table.kinds)
        meanings = None
        if self.encoder:
            texts = [self.prefix + (text or "-") for text in texts_of(rows, count)]
            meanings = np.nan_to_num(unit(self.encoder.encode(texts).vectors)).astype(np.float32)
        queries = table.encode(rows, meanings)
        step = max(_COMPARISONS_AT_ONCE // table.encoded.size, 1)
        agreeing = agreeing_fields(self.record.settings, not_none(self.record.table).fields)
        values = agreed_values(columns_to_compare(rows, table.kinds), table.kinds, agreeing)
        parts = (slice(start, start + step) for start in range(0, queries.size, step))
        found = [self._best(queries.take(part), values[part]) for part in parts]
        best = pd.concat(found, ignore_index=True)
        scores = best["score"].to_numpy()
        is_near = scores >= WORTH_A_LOOK
        is_accepted = self.policy.decide(scores)[0]
        matches = table.rows.take(best["survivor"].fillna(0).astype(int))
        ids = np.where(is_near, matches["id"], "")
        is_trained = bool(not_none(self.record.learned).rows)
        cases = [is_accepted, is_near | (not is_trained)]
        columns: Json = {
            "score": scores,
            "action": np.select(cases, [ACCEPT, ESCALATE], REJECT),
            "reason": np.select(cases, ["past the cut", "between the cuts"], "no likely match"),
            "served_answer": ids,
            "nearest_id": ids,
            "nearest": np.where(is_near, texts_of(matches, count), ""),
        }
        return Decided(columns, None, {}, None)

    def _best(self, queries: Encoded, values: Ints) -> pd.DataFrame:
        """Return each query's likeliest survivor and its score, of those whose cluster agrees with its `values`."""
        table = self.table
        asked, near = np.unique(candidates.nearest_of(table.searched, queries), axis=1)
        found = signals.between(table.kinds, (queries.take(asked), table.encoded.take(near)))
        own = signals.with_bests_of(found, asked[None], signals.no_bests(queries.size))
        stored = table.bests[..., near]
        # A row that the table has already is not its own rival.
        is_stored = np.array([found[name] for name in signals.RIVALLED]) == stored[:, 0]
        theirs = np.where(is_stored[:, None], stored, signals.with_bests_of(found, np.arange(len(near))[None], stored))
        found |= signals.against_rivals(found, [own[..., asked], theirs])
        probabilities: Floats = np.zeros(len(asked))
        if self.scorer.learned and self.scorer.learned.names and len(asked):
            probabilities = self.scorer.learned.score({name: values.astype(float) for name, values in found.items()})
            probabilities = Conflicts(found).doubting(probabilities, table.harmless)
        pairs = pd.DataFrame({"row": asked, "survivor": table.survivors[near], "probability": probabilities})
        pairs = pairs[~disagree(values[asked], table.values[table.survivors[near]])]
        groups = pairs.groupby(["row", "survivor"], as_index=False)["probability"].agg(["sum", "size"])
        sizes = table.sizes[groups["survivor"]]
        scores = np.array(list(map(linkage, groups["sum"], groups["size"], repeat(1), sizes)))
        best = groups.assign(score=scores).sort_values("score", ascending=False, kind="stable").drop_duplicates("row")
        return best.set_index("row").reindex(range(queries.size))
