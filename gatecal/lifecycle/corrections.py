"""Whether today's rules would place a record otherwise than the older rules that made it.

The record's stored scores are used again, so this embeds and searches nothing.
"""

from dataclasses import replace

import numpy as np

from gatecal.calibration import exclusions
from gatecal.calibration.figures import calibrate
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.errors import FindingError
from gatecal.project.workspace import Workspace
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.sources.spec import TEXT_ROLES
from gatecal.stages.embeddings import usable_rows
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stages.second_stage import second_opinions


def corrections(workspace: Workspace, gate: str, record: Record) -> dict[str, str]:
    """The reason for staleness with its sentence, or nothing. The record's models must still be the gate's."""
    recipe = replace(
        GateInputs.of_record(workspace.store, record),
        space=workspace.gate_model(gate),
        second=workspace.second_model(gate),
    )
    stored = record_rows(workspace.store, record)
    scored = _under_todays_rules(workspace, recipe, stored)
    if _is_placed_alike(record, scored, recipe.settings):
        return {}
    held_back = scored.mask("truncated") | scored.mask("second_truncated")
    causes = {
        ("labels", "a pair and its mirror now count once"): len(scored) < len(stored),
        ("labels", "rows that the model cannot read are now escalated"): scored.mask("unreadable").any(),
        ("labels", "truncated rows now count as escalated"): held_back.any() and not recipe.settings.allow_truncated,
        ("settings", "the slices' cuts are now certified together"): recipe.settings.per_slice,
        ("settings", "an error target is now tested from a stricter cut on"): recipe.settings.target.error,
    }
    found = [cause for cause, applies in causes.items() if applies] or [("settings", "the guards now count")]
    return {found[0][0]: f"corrected rules give other cuts or another verdict: {', and '.join(t for _, t in found)}"}


def _under_todays_rules(workspace: Workspace, recipe: GateInputs, stored: ScoredRows) -> ScoredRows:
    labelled = usable_rows(recipe.labels)
    repeats = labelled.index[exclusions.select(labelled, recipe.settings).reasons == exclusions.REPEATED]
    scored = replace(stored, rows=stored.rows[~stored.rows["position"].isin(repeats)].reset_index(drop=True))
    texts = rows_behind(recipe, scored)
    if recipe.space:
        scored.rows["unreadable"] = workspace.engine.unreadable(recipe.space, texts.filter(TEXT_ROLES))
    if recipe.second:
        sent = np.isfinite(scored.rows["second_score"].to_numpy())
        opinions, scored.rows["second_truncated"] = second_opinions(workspace.engine, recipe.second, texts, sent)
        scored.rows.loc[np.isnan(opinions), "second_score"] = np.nan
    return scored


def _is_placed_alike(record: Record, scored: ScoredRows, settings: Settings) -> bool:
    try:
        today = replace(record, **vars(calibrate(scored, settings)))
    except FindingError:  # no row of a class is left
        return False
    return (Policy.of(today), today.verdict, today.statistic) == (Policy.of(record), record.verdict, record.statistic)
