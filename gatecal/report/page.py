"""One self-contained page about a record."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.calibration import wording
from gatecal.calibration.certify import certify
from gatecal.calibration.checks import record_checks
from gatecal.calibration.plan import Plan, make_plan
from gatecal.calibration.promise import promise
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.calibration.wording import number, percent, share
from gatecal.errors import Check, DamagedError
from gatecal.lineage.trace import lineage, tree_text
from gatecal.project.outputs import Output
from gatecal.record.policy import Policy
from gatecal.record.schema import Record, printed_cut
from gatecal.record.settings import LEARNED
from gatecal.report import charts
from gatecal.report.histogram import histogram_svg
from gatecal.report.picture import IMAGE_FORMATS, write_picture
from gatecal.scoring.learned import LearnedScore, strongest
from gatecal.stages.engine import Engine
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.learned import with_signals
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stages.snapshots import load_rows
from gatecal.stats.rounding import decimals_for
from gatecal.store.artifacts import Store

Table = tuple[list[str], list[list[str]]]

_OTHER_TARGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
_WORST_ROWS = 10
_MOST_SLICES = 12
_LONGEST_TEXT = 400
# A queue's labelled rows were picked by their scores, so no curve can be read off them.
_NO_SAMPLE: Json = {"charts": {}, "targets": ([], []), "transfer": ([], []), "worst": {}}


def write_report(output: Output, engine: Engine, record: Record, title: str, drift: Sequence[Check] = ()) -> None:
    if output.path.suffix.lower() in IMAGE_FORMATS:
        return write_picture(output, record)
    store = engine.store
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title,
        record=record,
        promise=promise(record),
        rules=wording.rules(record),
        facts=wording.facts(record),
        warnings=[check for check in record_checks(record, require_certified=False) if not check.passed],
        histogram=Markup(histogram_svg(record)),
        slices=wording.slice_table(record),
        negative_types=wording.negative_table(record),
        signals=wording.signal_table(record),
        answers=wording.answer_table(record),
        **(_NO_SAMPLE if record.sampling else _from_the_sample(engine, record)),
        drift=drift,
        lineage=tree_text(lineage(store, record.gate, record)),
    )
    with output.replacing() as temporary:
        temporary.write_bytes(page.encode())


def _from_the_sample(engine: Engine, record: Record) -> Json:
    store = engine.store
    inputs, everything = GateInputs.of_record(engine, record), record_rows(store, record)
    plan, _ = make_plan(everything, record.settings)
    scored, promotions = everything.certified_by(record), _promotions(store, record)
    drawn = {
        "ROC": charts.roc(record, scored.classes),
        "Coverage against error": charts.coverage(record, scored),
        **({"Load curve": charts.load(record)} if record.load_curve else {}),
        **({"Cuts over time": charts.cuts_over_time(promotions)} if promotions else {}),
    }
    return {
        "charts": {name: Markup(svg) for name, svg in drawn.items()},
        "targets": _other_targets(scored, plan, inputs.settings.per_slice, everything.every_score()),
        "transfer": transfer_table(scored, plan),
        "worst": _worst_rows(store, record, inputs, scored),
    }


def _promotions(store: Store, record: Record) -> list[tuple[str, Record]]:
    """Those whose cuts are on the same kind of score."""
    records, found = store.gate(record.gate), []
    for entry in records.history():
        with suppress(DamagedError):
            found.append((entry["at"], records.load(entry["record"])))
    return [
        (at, other)
        for at, other in found
        if (other.metric, other.statistic, other.sampling) == (record.metric, record.statistic, None)
    ]


def _other_targets(scored: ScoredRows, plan: Plan, per_slice: bool, scores: Floats) -> Table:
    names = [name for name in ("far", "error", "frr") if getattr(plan.goal, name)]
    changes: list[Json] = [dict.fromkeys(names, rate) for rate in _OTHER_TARGETS]
    goals = {plan.goal, *(plan.goal._replace(**change) for change in changes)}
    rows = []
    for goal in sorted(goals, key=lambda goal: [getattr(goal, name) for name in names]):
        certificate = certify(scored, replace(plan, goal=goal), per_slice)
        cuts, outcome = certificate.policy.cuts[:2], certificate.outcome
        verdict = "certified" if certificate.meets_goal else "not certified by these labels"
        shares = [
            share(outcome.accepted / outcome.rows),
            share(outcome.undecided),
            share(outcome.rejected / outcome.rows),
        ]
        targets = " / ".join(percent(getattr(goal, name)) for name in names)
        rows.append(
            [
                targets,
                *(printed_cut(cut, decimals_for((cuts, scores))) for cut in cuts),
                *shares,
                verdict + " (this record)" * (goal == plan.goal),
            ]
        )
    heading = " / ".join(wording.RATE_NAMES[name] for name in names)
    return [f"target {heading}", "t_low", "t_high", "accepted", "escalated", "rejected", ""], rows


def transfer_table(scored: ScoredRows, plan: Plan) -> Table:
    """FAR and FRR on each slice under the cuts of each, for the largest slices."""
    usable = [(name, rows) for name, rows in scored.groups("slice").items() if rows.classes.has_both]
    largest = dict(sorted(usable, key=lambda item: -len(item[1]))[:_MOST_SLICES])
    table = []
    for name, rows in largest.items() if len(largest) > 1 else ():
        cuts, _ = plan.fit(rows)
        outcomes = [plan.outcome(other, cuts) for other in largest.values()]
        table.append([name, *(f"{outcome.rate('far'):.1%} / {outcome.rate('frr'):.1%}" for outcome in outcomes)])
    return ["calibrated on", *largest], table


def _worst_rows(store: Store, record: Record, inputs: GateInputs, scored: ScoredRows) -> dict[str, Table]:
    accepted, rejected = scored.decisions(Policy.of(record))
    source = stored(store, "labels_source", record.provenance.labels_source)
    places, scores = load_rows(source).take(scored.rows["position"]), scored.own_scores
    rows = rows_behind(inputs, scored).filter(["text", "text_a", "text_b", "nearest", "negative_type", "slice"])
    best_first = np.argsort(-scored.turned(scores), kind="stable")

    def table(order: Any, wanted: Any) -> Table:
        lines, chosen = [], order[wanted[order]][:_WORST_ROWS]
        for row, carried in zip(chosen, _carried_by(record, inputs, scored.where(chosen)), strict=True):
            place = f"{Path(source.meta['files'][places['file'].iloc[row]]['path']).name}:{places['row'].iloc[row]}"
            texts = [text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…" for text in rows.iloc[row]]
            lines.append([number(scores[row]), *texts, *carried, place])
        return [
            "score",
            *(name.replace("_", " ") for name in rows),
            *["carried by"] * (record.statistic == LEARNED),
            "row",
        ], lines

    return {
        "Worst false accepts": table(best_first, accepted & ~scored.is_positive),
        "Worst false rejects": table(best_first[::-1], rejected & scored.is_positive),
    }


def _carried_by(record: Record, inputs: GateInputs, scored: ScoredRows) -> list[list[str]]:
    """For each row, a cell with the signals that moved its learned score most; or no cell."""
    if not (record.learned and record.learned.model and len(scored)):
        return [[]] * len(scored)
    learned = LearnedScore(record.learned.model)
    signals = learned.signals(with_signals(inputs, scored))
    effects = learned.effects(signals)
    found = (strongest(signals, effects, row, 3) for row in range(len(scored)))
    return [["\n".join(f"{one['signal']} {one['effect']:+.1f}" for one in row)] for row in found]
