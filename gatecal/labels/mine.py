"""Rows worth labelling. They come with an empty label: nothing here judges them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import seeded
from gatecal.base.roles import SHEET_MARK, is_field
from gatecal.calibration.exclusions import in_population
from gatecal.encoders.base import PAIR
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.candidates_stage import near_pairs, side_of_texts
from gatecal.project.workspace import Workspace
from gatecal.record.settings import NEIGHBOURS
from gatecal.sources.read import read_batches, read_table
from gatecal.sources.settings import TableSettings
from gatecal.sources.sheets import DRAWN_FROM_NEIGHBOURS, DRAWN_FROM_TRAFFIC, mined_among, most_neighbours
from gatecal.sources.spec import TableSpec
from gatecal.sources.writing.review_sheet import review_sheet
from gatecal.stages.pools import open_pool


class Corpus(NamedTuple):
    """Rows are drawn from this, in place of a pair gate's own corpus or a pool gate's traffic."""

    source: str | None = None
    fields: Sequence[str] = ()
    against: str | None = None
    against_fields: Sequence[str] = ()


def mine(workspace: Workspace, gate: str, count: int, corpus: Corpus, seed: int | None, neighbours: int | None) -> Any:
    """Return a review sheet of rows that are drawn at random."""
    config = workspace.project.gate(gate)
    model = workspace.models.of_gate(gate)
    if model is None or not model.settings.embeds_texts:
        raise InputError(f"Gate '{gate}' has no texts to propose: mining needs a model that gatecal runs.")
    labelled = _labelled(workspace, gate)
    # Where rows may recur, none is passed over, so each sheet needs a draw of its own.
    purpose = f"mining after {len(labelled)}" if config.repeats == "keep" else "mining"
    random = seeded(config.seed if seed is None else seed, purpose)
    if KINDS[config.kind].has_pairs:
        if neighbours is None:
            neighbours = most_neighbours(labelled.get(SHEET_MARK, ())) or NEIGHBOURS
        pairs = _drawn_pairs(workspace, gate, labelled, count, corpus, neighbours, random)
        sheet = review_sheet(pairs, DRAWN_FROM_NEIGHBOURS.format(neighbours))
    elif neighbours is not None or any(corpus[1:]):
        raise InputError(f"--neighbours, --fields and --against are for a pair gate, and '{gate}' is none.")
    else:
        sheet = review_sheet(
            _drawn_queries(workspace, gate, labelled, count, corpus.source, random), DRAWN_FROM_TRAFFIC
        )
        if config.pool_name and "answer" in workspace.tables.pool(config.pool_name).summary["roles"]:
            sheet.insert(sheet.columns.get_loc("label") + 1, "answer", "")
    if sheet.empty:
        raise InputError(
            "There is nothing to propose: every candidate is labelled already. Name more rows with --from."
        )
    return sheet


def _labelled(workspace: Workspace, gate: str) -> pd.DataFrame:
    """A gate that has no labels yet can be mined for too."""
    spec = workspace.project.labels_table(gate)
    try:
        spec.files()
    except InputError:
        return pd.DataFrame(columns=spec.texts, dtype=str)
    is_empty = "label" not in spec.required or next(read_batches(spec), None) is None
    return pd.DataFrame(columns=spec.texts, dtype=str) if is_empty else read_table(spec).frame


def _drawn_queries(
    workspace: Workspace,
    gate: str,
    labelled: pd.DataFrame,
    count: int,
    source: str | None,
    random: np.random.RandomState,
) -> pd.DataFrame:
    config = workspace.project.gates[gate]
    if not (traffic := source or config.traffic):
        raise InputError(f"Gate '{gate}' has no traffic to draw from. Set traffic = FILE for it, or pass --from FILE.")
    spec = workspace.project.extra_table(gate, traffic).as_log()
    rows = read_table(replace(spec, optional=(*spec.optional, "id"))).frame
    rows = rows[rows["text"] != ""]
    if config.repeats == "drop":  # the guarantee is then about distinct texts, so each has the same chance
        # A text from a review sheet stays in the draw: without those, the draw would lack the hard ones.
        rows = rows[~rows["text"].isin(labelled["text"][in_population(labelled, [])])].drop_duplicates("text")
    rows = rows.iloc[random.permutation(len(rows))[:count]].filter(["id", "text", "slice"])
    inputs = workspace.inputs(gate)
    if rows.empty:
        return rows
    pool, searcher = open_pool(inputs)
    texts = [inputs.prefix + text for text in rows["text"]]
    nearest = pool.describe(searcher.nearest(workspace.engine.encoder(inputs.model).encode(texts).vectors, 1).ids[:, 0])
    return rows.assign(**{f"nearest_{role}".removesuffix("_text"): values for role, values in nearest.items()})


def _drawn_pairs(
    workspace: Workspace,
    gate: str,
    labelled: pd.DataFrame,
    count: int,
    named: Corpus,
    neighbours: int,
    random: np.random.RandomState,
) -> Any:
    """Each pair that `apply --within` or `--against` would judge has the same chance, unless it was drawn before."""
    model = workspace.models.of_gate(gate)
    assert model
    if not named.source and any(named[1:]):
        raise InputError("--fields and --against are about the table that --from names. Name one.")
    corpus = _corpus(workspace, gate, named.source, named.fields)
    if corpus is None and labelled.empty:
        return labelled
    if corpus is None:  # with no table to serve, the gate's own texts only give it harder rows to learn from
        sides = (
            labelled.rename(columns=lambda name, end=end: name.replace(end, "text")) for end in ("text_a", "text_b")
        )
        corpus = pd.concat(sides, ignore_index=True).filter(regex="^(?!text_[ab])")
        known = labelled
    else:
        known = labelled[labelled.get(SHEET_MARK, pd.Series("", labelled.index)) == mined_among(neighbours)]
    tables = [corpus]
    if named.against:
        tables.append(_corpus(workspace, gate, named.against, named.against_fields or named.fields))
    found = [side_of_texts(table, workspace.engine.encoder(model), model.prefix(PAIR)) for table in tables]
    pairs = near_pairs(found[0], found[-1], str(workspace.project.gates[gate].metric), neighbours)
    taken = set(map(frozenset, zip(known["text_a"], known["text_b"], strict=True)))
    drawn = pairs.iloc[random.permutation(len(pairs))[: count + len(taken)]]
    rows = pd.DataFrame(
        {
            name.replace("text", f"text_{end}") if name != "id" else f"id_{end}": side.cells(name, drawn[end])
            for end, side in (("a", found[0]), ("b", found[-1]))
            for name in side.rows
            if name in ("id", "text") or (name.startswith("text.") and is_field(name))
        }
    )
    is_new = [frozenset(pair) not in taken for pair in zip(rows["text_a"], rows["text_b"], strict=True)]
    return rows[np.array(is_new, dtype=bool)][:count]


def _corpus(workspace: Workspace, gate: str, source: str | None, fields: Sequence[str]) -> pd.DataFrame:
    project = workspace.project
    if source:
        table = TableSettings.model_validate({"data": source, "columns": {"text": list(fields)} if fields else {}})
        return read_table(TableSpec(project.folder, table, ("text",), ("id",), limits=project.options.limits)).frame
    pool = project.gates[gate].pool_name
    return read_table(project.pool_table(pool)).frame if pool else None
