"""Rows worth labelling. They come with an empty label: nothing here judges them."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints, seeded
from gatecal.calibration.exclusions import in_population
from gatecal.encoders.base import PAIR
from gatecal.errors import InputError
from gatecal.project.workspace import Workspace
from gatecal.scoring.kinds import KINDS
from gatecal.search.exact import ExactSearcher
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.search.vectors import Vectors
from gatecal.sources.read import read_batches, read_table
from gatecal.sources.sheets import DRAWN_FROM_NEIGHBOURS, DRAWN_FROM_TRAFFIC, MINED, review_sheet
from gatecal.sources.spec import TableSpec
from gatecal.stages.pools import open_pool

_NEIGHBOURS = 5
_LEAST_ANCHORS = 256


def mine(workspace: Workspace, gate: str, count: int, source: str | None, seed: int | None) -> Any:
    """A review sheet. `source` stands in for the corpus of a pair gate, or the traffic of a pool gate."""
    config, model = workspace.project.gate(gate), workspace.gate_model(gate)
    if model is None or not model.settings.embeds_texts:
        raise InputError(f"Gate '{gate}' has no texts to propose: mining needs a model that gatecal runs.")
    labelled = _labelled(workspace, gate)
    # Where rows may recur, none is passed over, so each sheet needs a draw of its own.
    purpose = f"mining after {len(labelled)}" if config.repeats == "keep" else "mining"
    random = seeded(config.seed if seed is None else seed, purpose)
    if KINDS[config.kind].has_pairs:
        sheet = review_sheet(_near_pairs(workspace, gate, labelled, count, source, random), DRAWN_FROM_NEIGHBOURS)
    else:
        sheet = review_sheet(_drawn_queries(workspace, gate, labelled, count, source, random), DRAWN_FROM_TRAFFIC)
        if config.pool_name and "answer" in workspace.pool(config.pool_name).summary["roles"]:
            sheet.insert(sheet.columns.get_loc("label") + 1, "answer", "")
    if sheet.empty:
        raise InputError(
            "There is nothing to propose: every candidate is labelled already. Name more rows with --from."
        )
    return sheet


def _labelled(workspace: Workspace, gate: str) -> Any:
    """A gate that has no labels yet can be mined for too."""
    spec = workspace.project.labels_table(gate)
    try:
        spec.files()
    except InputError:
        return pd.DataFrame(columns=spec.texts, dtype=str)
    is_empty = workspace.project.gates[gate].has_queue or next(read_batches(spec), None) is None
    return pd.DataFrame(columns=spec.texts, dtype=str) if is_empty else read_table(spec).frame


def _drawn_queries(workspace: Workspace, gate: str, labelled: Any, count: int, source: str | None, random: Any) -> Any:
    config = workspace.project.gates[gate]
    if not (traffic := source or config.traffic):
        raise InputError(f"Gate '{gate}' has no traffic to draw from. Set traffic = FILE for it, or pass --from FILE.")
    spec = workspace.project.extra_table(gate, traffic).as_log()
    rows = read_table(replace(spec, optional=(*spec.optional, "id"))).frame
    rows = rows[rows["text"] != ""]
    if config.repeats == "drop":  # the guarantee is then about distinct texts, so each has the same chance
        # A text from a review sheet stays in the draw: without those, the draw would lack the hard ones.
        rows = rows[~rows["text"].isin(labelled["text"][in_population(labelled, [])])].drop_duplicates("text")
    rows, inputs = (
        rows.iloc[random.permutation(len(rows))[:count]].filter(["id", "text", "slice"]),
        workspace.inputs(gate),
    )
    if rows.empty:
        return rows
    (pool, searcher), texts = open_pool(inputs), ([inputs.prefix + text for text in rows["text"]])
    nearest = pool.describe(searcher.nearest(workspace.engine.encoder(inputs.model).encode(texts).vectors, 1).ids[:, 0])
    return rows.assign(**{f"nearest_{role}".removesuffix("_text"): values for role, values in nearest.items()})


def _near_pairs(workspace: Workspace, gate: str, labelled: Any, count: int, source: str | None, random: Any) -> Any:
    project, model = workspace.project, workspace.gate_model(gate)
    assert model
    pool = project.gates[gate].pool_name
    if source:
        spec = TableSpec.of_files(source, "text", base=project.folder, limits=project.options.limits)
        corpus = read_table(replace(spec, optional=("id",))).frame
    elif pool:
        corpus = read_table(project.pool_table(pool)).frame
    else:
        corpus = pd.concat(
            [
                labelled.rename(columns=lambda name, role=role: name.replace(role, "text"))
                for role in ("text_a", "text_b")
            ]
        )
    corpus = corpus.filter(regex=r"^(id|text(\.\d+)?)$").drop_duplicates("text").set_index("text", drop=False)
    texts = sorted(set(corpus["text"]) - {""})
    if len(texts) < 2:
        return pd.DataFrame(columns=["text_a", "text_b"])
    vectors = Vectors(
        workspace.engine.encoder(model).encode([model.prefix(PAIR) + text for text in texts]).vectors,
        np.arange(len(texts)),
    )
    numbers = {text: number for number, text in enumerate(texts)}
    known = (
        pd.DataFrame({side: labelled[side].map(numbers) for side in ("text_a", "text_b")}).fillna(MISSING).astype(int)
    )
    mined = in_population(labelled, [MINED])
    ordinary, taken = (set(map(frozenset, known[rows].to_numpy().tolist())) for rows in (~mined, mined))

    def partners(anchors: Ints) -> Ints:
        """Each text's nearest neighbour, those aside that it is labelled with. Mining does not change this."""
        searcher = ExactSearcher(vectors, str(project.gates[gate].metric))
        near = searcher.nearest(vectors[anchors], _NEIGHBOURS, ExcludedItems(anchors, vectors.slots))
        return np.array(
            [
                next((other for other in ids if frozenset((anchor, other)) not in ordinary), MISSING)
                for anchor, ids in zip(anchors, near.ids, strict=True)
            ]
        )

    order, pairs = random.permutation(len(texts)), list[tuple[str, str]]()
    for anchors in np.array_split(order, len(order) // (4 * count + _LEAST_ANCHORS) + 1):
        found = partners(anchors)
        # Two texts that are each other's nearest are one candidate, and must not have two chances.
        counts = (found != MISSING) & ((partners(np.maximum(found, 0)) != anchors) | (anchors < found))
        drawn = zip(anchors[counts], found[counts], strict=True)
        pairs += [(texts[a], texts[b]) for a, b in drawn if frozenset((a, b)) not in taken]
        if len(pairs) >= count:
            break
    sides = [
        corpus.loc[[pair[i] for pair in pairs[:count]]].rename(columns=partial(re.sub, "^(id|text)", rf"\1_{side}"))
        for i, side in enumerate("ab")
    ]
    return pd.concat([side.reset_index(drop=True) for side in sides], axis=1)
