"""What the page shows of a merged table: its largest clusters, its weakest merges, and what is left to review."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gatecal.base.roles import field_roles
from gatecal.kinds.table.layers import TableVersion
from gatecal.kinds.table.scores_stage import proposals_in
from gatecal.kinds.table.settling import settle
from gatecal.labels.judgements import Judgements
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.report.differences import Comparison, compare
from gatecal.stages.graph import stored_inputs
from gatecal.store.artifacts import Store

_CLUSTERS_SHOWN = 5
_MEMBERS_SHOWN = 5  # beside the survivor
_PAIRS_SHOWN = 10
_MOST_DECIMALS = 12


class Section(NamedTuple):
    heading: str
    note: str
    comparisons: list[Comparison]


def sections(store: Store, record: Record) -> list[Section]:
    table = not_none(record.table)
    found = stored_inputs(store, record)
    proposals = proposals_in(found["scores"], record.settings)
    judgements = Judgements.load(found["judgements"])
    settled = settle(proposals, record.operating_point.t_high, judgements.right, judgements.own)
    version = TableVersion([found[name] for name in ("labels", "against") if name in found], table.fields)
    rows = version.rows().set_index("key")
    survivor = "match" if table.is_linked else "survivor"
    merged = np.flatnonzero(settled.is_merged)
    weakest_first = merged[np.argsort(settled.scores[merged], kind="stable")]
    sizes = np.bincount(settled.survivors[merged], minlength=len(settled.survivors))

    def side_by_side(caption: str, places: Sequence[int], first: str = survivor) -> Comparison:
        shown = rows.loc[proposals.rows["key"].iloc[list(places)]]
        head, *others = shown["id"]
        cells = zip(table.fields, field_roles(len(table.fields)), strict=True)
        return compare(caption, [f"{head} ({first})", *others], {name: shown[role].tolist() for name, role in cells})

    def cluster(place: int) -> Comparison:
        members = weakest_first[settled.survivors[weakest_first] == place]
        caption = f"{len(members) + (not table.is_linked):,} rows"
        if len(members) > _MEMBERS_SHOWN:
            caption += f", of which the {_MEMBERS_SHOWN} that score lowest are shown beside the {survivor}"
        return side_by_side(caption, [place, *members[:_MEMBERS_SHOWN]])

    largest = [place for place in np.argsort(-sizes, kind="stable")[:_CLUSTERS_SHOWN] if sizes[place] > table.is_linked]
    weakest = weakest_first[~(settled.is_labelled | settled.is_copy)[weakest_first]][:_PAIRS_SHOWN]
    how_to_read = f"Words that differ from the {survivor}'s are marked, and a field in which all agree is shown once."
    return [
        Section(
            "Largest clusters",
            f"A cluster that is far larger than you expect may be held together by a common value. {how_to_read}",
            list(map(cluster, largest)),
        ),
        Section(
            f"Weakest {'matches' if table.is_linked else 'merges'}",
            f"No label vouches for these, and they have the lowest scores, so they are the likeliest to be wrong. "
            f"{how_to_read}",
            [side_by_side(_score(settled.scores[row]), [settled.survivors[row], row]) for row in weakest],
        ),
        Section(
            "Left to review",
            f"The likeliest of {table.to_review:,}. `gatecal apply --review` writes them all, and a result in Python "
            "has them as `review`.",
            [
                side_by_side(_score(pair.score), [pair.b, pair.a], f"possible {survivor}")
                for pair in settled.review[:_PAIRS_SHOWN].itertuples()
            ],
        ),
    ]


def _score(probability: float) -> str:
    """Scores crowd near 1, so each gets three digits after its nines."""
    nines = math.floor(-math.log10(max(1 - probability, 10**-_MOST_DECIMALS)))
    return f"Score {probability:.{nines + 3}f}".rstrip("0").rstrip(".")
