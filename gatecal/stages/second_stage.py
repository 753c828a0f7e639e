"""The second stage's scores, for the rows that the first stage escalates and no others."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.base.versions import versioned
from gatecal.calibration.plan import make_plan
from gatecal.encoders.model import EmbeddingModel
from gatecal.errors import InputError
from gatecal.stages.engine import Engine
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import load_scored_rows, rows_behind
from gatecal.stages.snapshots import save_rows
from gatecal.store.artifacts import Artifact

_SHAPES_THE_BAND = {
    "target",
    "empirical",
    "headroom",
    "growth_factor",
    "lower_is_better",
    "prevalence",
    "allow_truncated",
}


def build_second_scores(engine: Engine, recipe: GateInputs, scores: Artifact) -> Artifact:
    def make(folder: Path) -> Json:
        plan, scored = make_plan(load_scored_rows(recipe.settings, scores), recipe.settings)
        sent = plan.sends(scored)
        second, truncated = second_opinions(engine, recipe.second, rows_behind(recipe, scored), sent)
        save_rows(pd.DataFrame({"second_score": second, "second_truncated": truncated}), folder)
        return {"rows": len(sent), "sent": int(sent.sum())}

    inputs = {"scores": scores, **({"second_model": engine.model(recipe.second)} if recipe.second else {})}
    params = versioned("second_scores", recipe.settings.only(_SHAPES_THE_BAND))
    return engine.store.derive("scores", inputs, params, make)


def second_opinions(
    engine: Engine, second: EmbeddingModel | None, rows: Any, sent: Mask, cached: bool = True
) -> tuple[Floats, Mask]:
    """The second score of the rows that are sent, NaN for the others and where the second model cannot read a text;
    and which rows it truncated."""
    scores, truncated = np.full(len(rows), np.nan), np.zeros(len(rows), dtype=bool)
    if second is None:
        scores[sent] = rows["second_score"][sent] if "second_score" in rows else np.nan
    elif sent.any():
        roles = ["text_a", "text_b"] if "text_a" in rows else ["text", "nearest"]
        if not set(roles) <= set(rows):
            raise InputError(
                "A cross-encoder needs texts beside the vectors. Add them, or use a second-stage `column`."
            )
        pairs = [json.dumps(pair) for pair in rows.loc[sent, roles].to_numpy().tolist()]
        encoded = engine.embed_all(second, pairs, cached)
        scores[sent] = np.where(engine.unreadable(second, rows.loc[sent, roles]), np.nan, encoded.vectors[:, 0])
        truncated[sent] = encoded.truncated
    return np.where(np.isfinite(scores), scores, np.nan), truncated
