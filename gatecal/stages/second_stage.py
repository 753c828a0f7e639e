"""The second stage's scores, for the rows that the first stage escalates and no others."""

from pathlib import Path

import pandas as pd

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.calibration.plan import make_plan
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.errors import InputError
from gatecal.scoring.texts import second_opinions
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import first_scores, rows_behind
from gatecal.stages.snapshots import save_rows


def score_band(gate: GateInputs, folder: Path) -> Json:
    plan, scored = make_plan(first_scores(gate), gate.settings)
    sent = plan.sends(scored)
    save_rows(pd.DataFrame(second_columns(gate, scored, sent)), folder)
    return {"rows": len(sent), "sent": int(sent.sum())}


def second_columns(gate: GateInputs, scored: ScoredRows, sent: Mask) -> Json:
    cross_encoder = gate.engine.encoder(gate.second_model) if gate.second_model else None
    scores, truncated = second_opinions(cross_encoder, rows_behind(gate, scored), sent)
    if cross_encoder and cross_encoder.problem:  # the cuts would be certified for a judge that is often silent
        raise InputError(cross_encoder.problem)
    return {"second_score": scores, "second_truncated": truncated}
