"""The labelled rows that the gate gets wrong, worst first."""

from pathlib import Path
from typing import Any

import numpy as np

from gatecal.base.arrays import Ints, Mask
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.report.rendering import Table
from gatecal.scoring.learned import LearnedScore, strongest
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.learned import with_signals
from gatecal.stages.scores import rows_behind
from gatecal.stages.snapshots import load_rows
from gatecal.wording.numbers import number

MOST_ROWS = 25
_LONGEST_TEXT = 400
_TEXTS = ("text", "text_a", "text_b", "nearest")


def how_many(what: str, total: int) -> str:
    """Return the note of a table of mistakes."""
    count = f"{what.capitalize()}: {total:,}."
    return f"{count} The worst {MOST_ROWS} are shown." if total > MOST_ROWS else count


def mistakes(record: Record, inputs: GateInputs, scored: ScoredRows) -> dict[str, Table]:
    accepted, rejected = scored.decisions(Policy.of(record))
    source = stored(inputs.engine.store, "labels_source", record.provenance.labels_source)
    places = load_rows(source)
    best_first = np.argsort(-scored.turned(scored.own_scores), kind="stable")
    names = [Path(file["path"]).name for file in source.meta["files"]]

    def table(order: Ints, wanted: Mask, what: str, *columns: str) -> Table:
        chosen = scored.where(order[wanted[order]][:MOST_ROWS])
        total = int(wanted.sum())
        if not total:
            return Table([], [], how_many(what, 0))
        rows = _described(record, inputs, chosen)
        at = places.take(chosen.rows["position"])
        rows = rows.filter(["score", "second score", *_TEXTS, *columns, "slice", "carried by"])
        rows["row"] = [f"{names[file]}:{row}" for file, row in zip(at["file"], at["row"], strict=True)]
        cells = [[cut_short(str(cell)) for cell in row] for row in rows.to_numpy().tolist()]
        return Table([name.replace("_", " ") for name in rows], cells, how_many(what, total))

    found = {
        "False accepts": table(best_first, accepted & ~scored.is_positive, "accepted negatives", "negative_type"),
        "Wrong answers": table(
            best_first,
            accepted & scored.mask("wrong_answer"),
            "positives that were accepted with another answer than their own",
            "answer",
            "served answer",
        ),
        "False rejects": table(best_first[::-1], rejected & scored.is_positive, "rejected positives"),
    }
    return {name: found[name] for name in found if name != "Wrong answers" or scored.mask("has_answer").any()}


def _described(record: Record, inputs: GateInputs, scored: ScoredRows) -> Any:
    rows = rows_behind(inputs, scored).assign(score=list(map(number, scored.own_scores)))
    if record.operating_point.second_cuts and scored.second_scores is not None:
        rows["second score"] = ["not asked" if np.isnan(score) else number(score) for score in scored.second_scores]
    if "has_answer" in scored.rows:
        served = scored.rows.get(f"serving:{scored.statistic}", scored.rows["nearest"])
        rows["served answer"] = inputs.engine.items(inputs.artifact("pool"))["answer"].take(served.to_numpy())
    if record.learned and record.learned.model:
        learned = LearnedScore(record.learned.model)
        signals = learned.signals(with_signals(inputs, scored))
        effects = learned.effects(signals)
        found = (strongest(signals, effects, row, 3) for row in range(len(scored)))
        rows["carried by"] = ["\n".join(f"{one['signal']} {one['effect']:+.1f}" for one in row) for row in found]
    return rows


def cut_short(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]}… ({more:,} more characters)" if more > 0 else text
