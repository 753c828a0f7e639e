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
from gatecal.scoring.texts import unreadable_rows
from gatecal.stages.embeddings import usable_rows
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stages.second_stage import second_columns


def corrections(workspace: Workspace, gate: str, record: Record) -> dict[str, str]:
    """The reason for staleness with its sentence, or nothing. The record's models must still be the gate's."""
    inputs = workspace.as_calibrated(gate, record)
    stored = record_rows(workspace.store, record)
    scored = _under_todays_rules(inputs, stored)
    if _is_placed_alike(record, scored):
        return {}
    held_back = scored.mask("truncated") | scored.mask("second_truncated")
    causes = {
        ("labels", "a pair and its mirror now count once"): len(scored) < len(stored),
        ("labels", "rows that the model cannot read are now escalated"): scored.mask("unreadable").any(),
        ("labels", "truncated rows now count as escalated"): held_back.any() and not record.settings.allow_truncated,
        ("settings", "the slices' cuts are now certified together"): record.settings.per_slice,
        ("settings", "an error target is now tested from a stricter cut on"): record.settings.target.error,
    }
    found = [cause for cause, applies in causes.items() if applies] or [("settings", "the guards now count")]
    return {found[0][0]: f"corrected rules give other cuts or another verdict: {', and '.join(t for _, t in found)}"}


def _under_todays_rules(inputs: GateInputs, stored: ScoredRows) -> ScoredRows:
    labelled = usable_rows(inputs.artifact("labels"))
    repeats = labelled.index[exclusions.select(labelled, inputs.settings).reasons == exclusions.REPEATED]
    scored = replace(stored, rows=stored.rows[~stored.rows["position"].isin(repeats)].reset_index(drop=True))
    if inputs.checks_readability:
        scored.rows["unreadable"] = unreadable_rows(inputs.engine.encoder(inputs.model), rows_behind(inputs, scored))
    if inputs.second_model:
        today = second_columns(inputs, scored, np.isfinite(scored.rows["second_score"].to_numpy()))
        scored.rows["second_truncated"] = today["second_truncated"]
        scored.rows.loc[np.isnan(today["second_score"]), "second_score"] = np.nan
    return scored


def _is_placed_alike(record: Record, scored: ScoredRows) -> bool:
    try:
        today = replace(record, **vars(calibrate(scored, record.settings)))
    except FindingError:  # no row of a class is left
        return False
    return (Policy.of(today), today.verdict, today.statistic) == (Policy.of(record), record.verdict, record.statistic)
