"""How `verify` checks a record that was made under rules which have since been corrected."""

from typing import NamedTuple

import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.versions import is_outdated
from gatecal.calibration.breakdown import separability
from gatecal.calibration.certifiers import certifier_for
from gatecal.record.parts import not_none
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.sampling import FALLBACK
from gatecal.record.schema import Record
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.graph import SCRIPTS_RULE, STAGES, stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import rows_of_record
from gatecal.stages.scores import record_rows
from gatecal.store.artifacts import Store

_MOST_NEIGHBOURS_AS_BEFORE = 100  # above this, the first release derived the temperature from a larger sample


class Recount(NamedTuple):
    figures: Json  # These can still be checked.
    note: str


def before_recomputing(store: Store, record: Record) -> Recount | None:
    """Return the recount of an earlier queue or table, or of a fallback's epoch, which today's rules cannot test."""
    if not record.queue:
        return None
    if not (record.queue.teaching is None or record.sampling == FALLBACK or _is_an_earlier_table(store, record)):
        return None
    rows = rows_of_record(store, record)
    read, is_wrong = certifier_for(rows, record.settings).accepted_errors(record)
    figures = {
        "coverage": float(rows.decisions(Policy.of(record))[0].mean()) if len(rows) else 0.0,
        "error_rate": float(is_wrong.mean()) if len(read) else 0.0,
        "queue": {"rows": len(rows), "read": len(read)},
    }
    return Recount(figures, "was tested by earlier rules, so its rows were counted at its own cut.")


def after_recomputing(store: Store, record: Record) -> Recount | None:
    """Return a recount, if earlier rules explain why today's give other values."""
    if record.rules_version == 1 and _rules_have_changed_for(record):
        note = "was placed by earlier rules, so its rates were counted at its own cuts."
        return Recount(_recount(record, record_rows(store, record)), note)
    return None


def stages_that_differ(store: Store, record: Record) -> list[str]:
    """A table's scores are trained anew, and by other rules, whenever its candidates have a new version."""
    if _is_an_earlier_table(store, record):
        return ["scores"]
    return ["temperature"] if record.settings.k > _MOST_NEIGHBOURS_AS_BEFORE else []


def with_its_readability(inputs: GateInputs, record: Record) -> GateInputs:
    """A record that was made when spelled-out texts counted as readable keeps what it found then."""
    names = [name for name in ("readability", "second_scores") if name in record.inputs and STAGES[name].extra(inputs)]
    found = {name: stored(inputs.engine.store, name, record.inputs[name]) for name in names}
    return inputs.using(
        None, **{name: one for name, one in found.items() if SCRIPTS_RULE not in one.manifest["params"]}
    )


def as_its_rules_kept(record: Record, old: pd.DataFrame, new: ScoredRows, has_second_scores: bool) -> pd.DataFrame:
    """Return the new rows by position. Today's rules may leave out more rows, and send others to a second stage."""
    rows = new.rows.set_index("position")
    if record.rules_version == 1:
        rows = pd.concat([rows, not_none(new.left_out).set_index("position")]).reindex(old.index)
        if has_second_scores:
            was = old["second_score"]
            now = rows["second_score"]
            rows["second_score"] = now.where(was.notna() & now.notna(), was)
    return rows


def _is_an_earlier_table(store: Store, record: Record) -> bool:
    if not record.table:
        return False
    return is_outdated("candidates", stored(store, "candidates", record.inputs["candidates"]).manifest)


def _rules_have_changed_for(record: Record) -> bool:
    """Return whether a record of the first release uses a feature whose rules have since been corrected."""
    settings = record.settings
    ends = (record.histogram.low, record.histogram.high)
    held_back = record.tallies.truncated or any(map(Guards.of(settings).is_impossible, ends))
    return bool(settings.per_slice or settings.target.error or held_back)


def _recount(record: Record, everything: ScoredRows) -> Json:
    """Return the figures of such a record that follow from its cuts, as that release counted them: with no guards."""
    scored = everything.certified_by(record)

    def rates(rows: ScoredRows, cuts: Cuts) -> Json:
        return {name: rows.outcome(Policy(cuts)).rate(name) for name in ("far", "frr")}

    outcome = scored.outcome(Policy(Cuts.of(record)))
    slices = scored.groups("slice")
    return {
        **separability(scored).to_json(),
        "operating_point": rates(scored, Cuts.of(record)),
        "slices": {name: rates(slices[name], cuts) for name, cuts in Policy.of(record).slices.items()},
        "coverage": outcome.accepted / outcome.rows,
        "error_rate": outcome.rate("error"),
    }
