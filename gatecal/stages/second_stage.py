"""The second stage's scores, for the rows that the first stage may escalate."""

from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.labels.queues import uses_at
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.scoring.texts import second_opinions
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import first_scores, rows_behind
from gatecal.stages.snapshots import save_rows

_MOST_PILOT_ROWS = 500
_MOST_OF_A_PART = 2500


def score_band(gate: GateInputs, folder: Path) -> Json:
    scored = first_scores(gate)
    if "label" in scored.rows:
        plan, scored = make_plan(scored, gate.settings)
        sent = plan.sends(scored)
    else:  # a queue's band is not known until its first labels are
        sent = has_a_second_score(rows_behind(gate, scored)["place"]) | (gate.second_model is None)
    save_rows(pd.DataFrame(second_columns(gate, scored, sent)), folder)
    return {"rows": len(sent), "sent": int(sent.sum())}


def has_a_second_score(places: pd.Series) -> Mask:
    """A second model is slow or costs money, so a queue keeps only the first rows of each of its parts."""
    numbers = places.str[-8:].astype(int)
    drawn = uses_at(places)
    first = numbers.groupby(drawn["part"]).transform("min")
    most = np.where(drawn["use"] == "train", _MOST_PILOT_ROWS, _MOST_OF_A_PART)
    return np.asarray((numbers - first < most) | drawn["is_picked"])


def second_columns(gate: GateInputs, scored: ScoredRows, sent: Mask) -> Json:
    cross_encoder = gate.engine.encoder(gate.second_model) if gate.second_model else None
    scores, truncated = second_opinions(cross_encoder, rows_behind(gate, scored), sent)
    if cross_encoder and cross_encoder.problem:  # the cuts would be certified for a judge that is often silent
        raise InputError(cross_encoder.problem)
    return {"second_score": scores, "second_truncated": truncated}
