"""What the page shows of a merged table: its largest clusters, its weakest merges, and what is left to review."""

import numpy as np

from gatecal.base.roles import field_roles
from gatecal.kinds.table.layers import TableVersion
from gatecal.kinds.table.scores_stage import proposals_in
from gatecal.kinds.table.settling import settle
from gatecal.labels.judgements import Judgements
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.report.rendering import Table
from gatecal.stages.graph import stored_inputs
from gatecal.store.artifacts import Store

_SHOWN = 10
_LONGEST = 240


def sections(store: Store, record: Record) -> dict[str, Table]:
    table = not_none(record.table)
    found = stored_inputs(store, record)
    proposals = proposals_in(found["scores"], record.settings)
    judgements = Judgements.load(found["judgements"])
    settled = settle(proposals, record.operating_point.t_high, judgements.right, judgements.own)
    version = TableVersion([found[name] for name in ("labels", "against") if name in found], table.fields)
    rows = version.rows().set_index("key")

    def shown(place: int) -> str:
        row = rows.loc[proposals.rows["key"].iloc[place]]
        text = " | ".join(filter(None, row[field_roles(len(table.fields))]))
        return f"{row['id']}: {text[:_LONGEST]}{'…' * (len(text) > _LONGEST)}"

    merged = np.flatnonzero(settled.is_merged)
    sizes = np.bincount(settled.survivors[merged], minlength=len(settled.survivors))
    largest = [place for place in np.argsort(-sizes, kind="stable")[:_SHOWN] if sizes[place] > table.is_linked]
    unlabelled = merged[~(settled.is_labelled | settled.is_copy)[merged]]
    weakest = unlabelled[np.argsort(settled.scores[unlabelled], kind="stable")[:_SHOWN]]
    survivor = "match" if table.is_linked else "survivor"
    return {
        "Largest clusters": Table(
            ["rows", survivor],
            [[f"{sizes[place] + (not table.is_linked):,}", shown(place)] for place in largest],
            "A cluster that is far larger than you expect may be held together by a common value.",
        ),
        "Weakest merges": Table(
            ["score", "row", survivor],
            [[f"{settled.scores[row]:.4f}", shown(row), shown(settled.survivors[row])] for row in weakest],
            "These were merged with no label, and are the likeliest to be wrong.",
        ),
        "Left to review": Table(
            ["score", "row", f"possible {survivor}"],
            [[f"{pair.score:.2f}", shown(pair.a), shown(pair.b)] for pair in settled.review[:_SHOWN].itertuples()],
            f"The likeliest of {table.to_review:,}. `gatecal apply --review` writes them all.",
        ),
    }
