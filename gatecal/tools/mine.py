"""Rows worth labelling. They come with an empty label: nothing here judges them."""

from typing import Any

import numpy as np
import pandas as pd

from gatecal.arrays import seeded
from gatecal.config import Source
from gatecal.errors import InputError
from gatecal.pool.exact import ExactSearch
from gatecal.pool.neighbours import MISSING, Hiding
from gatecal.pool.vectors import Vectors
from gatecal.tables.read import read_table
from gatecal.tables.sheets import review_sheet
from gatecal.tables.spec import TableSpec
from gatecal.workspace import Workspace

_NEIGHBOURS = 5


def mine(workspace: Workspace, gate: str, count: int, source: str | None, seed: int | None) -> Any:
    """A review sheet. `source` stands in for the corpus of a pair gate, or the traffic of a pool gate."""
    config, space = workspace.project.gate(gate), workspace.gate_space(gate)
    if space is None or space.model.backend == "vectors":
        raise InputError(f"Gate '{gate}' has no texts to propose: mining needs a model that gatecal runs.")
    labelled, random = (
        read_table(workspace.project.labels_table(gate)).frame,
        seeded(config.seed if seed is None else seed, "mining"),
    )
    if config.kind == "pair":
        sheet = review_sheet(
            _near_pairs(workspace, gate, labelled, count, source, random), "near neighbours in the corpus"
        )
    else:
        sheet = review_sheet(
            _drawn_queries(workspace, gate, labelled, count, source, random), "drawn at random from traffic"
        )
    if sheet.empty:
        raise InputError(
            "There is nothing to propose: every candidate is labelled already. Name more rows with --from."
        )
    return sheet


def _drawn_queries(workspace: Workspace, gate: str, labelled: Any, count: int, source: str | None, random: Any) -> Any:
    config = workspace.project.gates[gate]
    if not (traffic := source or config.traffic):
        raise InputError(f"Gate '{gate}' has no traffic to draw from. Set traffic = FILE for it, or pass --from FILE.")
    rows = read_table(workspace.project.extra_table(gate, traffic)).frame
    rows = rows[rows["text"] != ""]
    if config.repeats == "drop":  # the guarantee is then about distinct texts, so each has the same chance
        rows = rows[~rows["text"].isin(labelled["text"])].drop_duplicates("text")
    return rows.iloc[random.permutation(len(rows))[:count]].filter(["text", "slice"])


def _near_pairs(workspace: Workspace, gate: str, labelled: Any, count: int, source: str | None, random: Any) -> Any:
    project, space = workspace.project, workspace.gate_space(gate)
    assert space
    pool = project.gates[gate].pool
    if source:
        corpus = read_table(
            TableSpec(project.folder, Source(data=source), ("text",), (), limits=project.options.limits)
        ).frame["text"]
    else:
        corpus = (
            read_table(project.pool_table(pool)).frame["text"]
            if pool
            else pd.concat([labelled["text_a"], labelled["text_b"]])
        )
    texts = sorted(set(corpus) - {""})
    if len(texts) < 2:
        return pd.DataFrame(columns=["text_a", "text_b"])
    vectors = Vectors(
        workspace.engine.embed_all(space, [space.model.query_prefix + text for text in texts]).vectors,
        np.arange(len(texts)),
    )
    anchors = random.permutation(len(texts))[: 4 * count]
    near = ExactSearch(vectors, vectors[anchors], project.gates[gate].metric, Hiding(anchors, vectors.slots)).nearest(
        _NEIGHBOURS
    )
    known, pairs = set(map(frozenset, zip(labelled["text_a"], labelled["text_b"], strict=True))), []
    closest_first = np.argsort(-near.closeness[:, 0], kind="stable")
    for anchor, ids in zip(anchors[closest_first], near.ids[closest_first], strict=True):
        fresh = ((texts[anchor], texts[other]) for other in ids if other != MISSING)
        if pair := next((pair for pair in fresh if frozenset(pair) not in known), None):
            known.add(frozenset(pair))
            pairs.append(pair)
    return pd.DataFrame(pairs[:count], columns=["text_a", "text_b"])
