"""Fitting the learned score, and giving it to every labelled row."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Mask, seeded
from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.kinds.registry import KINDS
from gatecal.kinds.steps import own_steps
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.scoring import training
from gatecal.scoring.learned import FIELD, LearnedScore, Signals, compared_texts, field_numbers, row_signals
from gatecal.scoring.prior import Prior
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.scorer import Scorer
from gatecal.scoring.word_signals import word_weights
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import EXCLUDED_FILE, MODEL_FILE, load_scored_rows, rows_behind
from gatecal.stages.snapshots import save_rows

_LEAST_OF_EACH_OUTCOME = 25
_LEAST_TO_ADJUST = 100  # rows; with fewer, the pool's own score is served as it is
_MOST_ROWS = 20_000
_ROWS_FOR_SHARES = 500
_ROWS_AT_ONCE = 50_000


def learn(gate: GateInputs, folder: Path) -> Json:
    inputs = {name: gate.artifact(name) for name in gate.inputs_of("learned")}
    kept = load_scored_rows(gate.settings, inputs)
    every = replace(kept.in_sample(), statistic=LEARNED)
    rows = with_signals(gate, every)
    folds = every.rows["fold"].to_numpy()
    usable = (folds >= 0) & ~every.mask("unreadable") & rows.filter(regex=f"^{SIGNAL}").notna().any(axis=1).to_numpy()
    fitting = seeded(gate.settings.seed, "fitting").permutation(np.flatnonzero(usable))[:_MOST_ROWS]
    prior: Prior | None = kept.meta.get("prior")
    fitted = None
    if not prior or len(fitting) >= _LEAST_TO_ADJUST:
        fitted = _fit(every.where(fitting), rows.iloc[fitting], gate.settings.seed, prior)
    if fitted is None and prior:  # no label is spent on it, so all of them certify
        fitting = fitting[:0]
        fitted = training.Fitted(prior.model, np.empty(0), is_from_the_pool=True)
    if fitted is None:
        return {"rows": 0}
    scorer = Scorer(KINDS[gate.settings.kind], str(gate.settings.metric), learned=LearnedScore(fitted.model))
    scores = _scores(scorer, rows)
    found = pd.DataFrame({LEARNED: scores, f"as_served:{LEARNED}": scores})
    found.loc[fitting, LEARNED] = fitted.held_out  # so that the choice between this and a plain score is a fair one
    save_rows(found[: len(kept)], folder)
    save_rows(found[len(kept) :], folder, EXCLUDED_FILE)
    (folder / MODEL_FILE).write_text(json.dumps(fitted.model.to_json()))
    _, sample = scorer.learned_scores(
        rows.iloc[fitting][:_ROWS_FOR_SHARES] if len(fitting) else rows[:_ROWS_FOR_SHARES]
    )
    origin = {"from_the_pool": True} if fitted.is_from_the_pool else {}
    return {"rows": len(fitting), "shares": LearnedScore(fitted.model).shares(sample), **origin}


def _fit(scored: ScoredRows, rows: pd.DataFrame, seed: int, prior: Prior | None) -> training.Fitted | None:
    """Fit the model, or return None where the labels are too few."""
    right = scored.is_right
    folds = scored.rows["fold"].to_numpy()
    outcomes = [(right[folds != fold] == outcome).any() for fold in set(folds) for outcome in (True, False)]
    if min(right.sum(), (~right).sum()) < _LEAST_OF_EACH_OUTCOME or not all(outcomes):
        return None
    texts = compared_texts(rows)
    # Beside the signals from a pool's answers, the words of its nearest item add nothing.
    compares_words = texts and f"{SIGNAL}served_cosine" not in rows
    words = word_weights(rows[texts].to_numpy().ravel()) if compares_words else None
    known = row_signals(rows, words)
    if not (signals := _varying(known, scored.trains)):
        return None
    fitted = training.fit_model(signals, right, folds, seed, words)
    if any(name.startswith(FIELD) for name in signals):
        fitted.model.fields = max(field_numbers(rows), default=0)
    fitted.model.reads_values = bool(field_numbers(rows))
    if words is not None and right[is_equal := known["equal_texts"] == 1].all():
        fitted.model.accepts_equal_texts = True
        fitted.held_out[is_equal] = 1
    return training.better_of(fitted, prior.model, known, right, folds) if prior else fitted


def scored_as(gate: GateInputs, record: Record) -> ScoredRows:
    """Return the gate's rows with the record's own first score. Nothing is fitted."""
    if own := own_steps(KINDS[record.kind]).scored_as:
        return own(gate, record)
    scored = load_scored_rows(gate.settings, {"scores": gate.artifact("scores")}).as_served(record)
    if (scorer := Scorer.of(record)).learned:
        scored.rows[LEARNED] = _scores(scorer, with_signals(gate, scored))
    return scored


def with_signals(gate: GateInputs, scored: ScoredRows) -> pd.DataFrame:
    """Return the rows' texts and fields, with the signals that the scores stage has stored."""
    return rows_behind(gate, scored).assign(**scored.rows.filter(regex=f"^{SIGNAL}").reset_index(drop=True))


def _scores(scorer: Scorer, rows: pd.DataFrame) -> Floats:
    parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return np.concatenate([[], *(scorer.learned_scores(part)[0] for part in parts)])


def _varying(signals: Signals, trains: Mask) -> Signals:
    """A signal that only review sheets have, or that no row differs in, says nothing about the rows that certify."""
    return {
        name: values for name, values in signals.items() if len(np.unique(values[trains & np.isfinite(values)])) > 1
    }
