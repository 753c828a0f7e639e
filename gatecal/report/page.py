"""One self-contained page about a record."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.calibration.grading import gradable, grade
from gatecal.calibration.plan import Plan
from gatecal.errors import Check, InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.feedback_ledger import Head
from gatecal.labels.queues import Labelling
from gatecal.project.outputs import Output
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.release.lineage.trace import lineage, tree_text
from gatecal.release.verdict import Verdict
from gatecal.report import charts, history, learning, thresholds
from gatecal.report.cuts import for_reading
from gatecal.report.examples import mistakes
from gatecal.report.histogram import histogram_svg
from gatecal.report.kinds import page_of
from gatecal.report.picture import IMAGE_FORMATS, write_picture
from gatecal.report.production import Production
from gatecal.report.queue import labels_spent, log_of, wrong_rows
from gatecal.report.rendering import Table, write_page
from gatecal.report.what_if import WhatIf
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.stages.engine import Engine
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import rows_of_record
from gatecal.stages.scores import record_rows
from gatecal.store.records import GateRecords
from gatecal.wording.checks import record_checks
from gatecal.wording.figures import grade_in_words
from gatecal.wording.numbers import percent
from gatecal.wording.promise import WORDINGS, facts, promise, rules
from gatecal.wording.rules import served_table

_MOST_SLICES = 12
_MOST_MEMORIES = 10


class InProject(NamedTuple):
    """It holds what is known of a record's gate today."""

    records: GateRecords
    verdict: Verdict | None = None  # only of the current record
    drift: Sequence[Check] = ()
    labelling: Labelling | None = None
    production: Production | None = None
    head: Head | None = None  # of the ledger of a gate that learns


def write_report(
    output: Output,
    engine: Engine,
    record: Record,
    title: str,
    *,
    current: float | None = None,
    gate: InProject | None = None,
) -> Json | None:
    """Return the grade of the `current` threshold."""
    if record.learning:
        _write_the_days(output, engine, record, title, current, gate)
        return None
    if (own := page_of(record).own) and output.path.suffix.lower() not in IMAGE_FORMATS:
        template, sections_of = own
        sections, own_grade = sections_of(engine.store, record, current)
        _write_its_own(output, template, engine, record, title, gate, sections)
        return own_grade
    is_random_sample = can_grade_other_scores(record.settings)
    if current is not None and not is_random_sample:
        KINDS[record.kind].check_it_can("grade a threshold outside its page", record.gate)
        raise InputError("A queue's labels were picked by their scores, so they cannot grade another threshold.")
    everything = record_rows(engine.store, record) if is_random_sample else None
    graded = grade(record, everything, current) if everything and current is not None else None
    if output.path.suffix.lower() in IMAGE_FORMATS:
        write_picture(output, record)
        return graded
    drift = gate.drift if gate else ()
    verdict = gate.verdict if gate else None
    notice = history.notice(gate.records, record) if gate and not verdict else None
    warnings = [check for check in record_checks(record) if not check.passed]
    is_well = not notice and (verdict.health == "ok" if verdict else not warnings)
    is_past = bool((verdict.changes or verdict.stops) if verdict else notice and notice[0] != "never promoted")
    shown = for_reading(record)
    queue = _from_the_queue(engine, record, gate) if record.queue and record.queue.rows else None
    write_page(
        output,
        "record.html",
        title=title,
        record=record,
        notice=notice,
        verdict=verdict,
        called=verdict.called(record) if verdict else record.verdict,
        verdict_level="past" if record.verdict == "certified" and not is_well else record.verdict,
        is_past=is_past,
        promise=promise(record),
        rules=rules(shown),
        about_the_cuts=_about_the_cuts(record, shown),
        served=Table(*served_table(shown)),
        facts=facts(shown) | _lifetime(record),
        warnings=warnings,
        histogram=Markup(histogram_svg(shown, queue["log"] if queue else None)),
        graded=graded and grade_in_words(graded, record.settings.target.rates),
        sample=everything and _from_the_sample(engine, record, everything, current and float(current), is_past),
        queue=queue,
        production=gate and gate.production and _in_production(gate.production, record),
        tables=page_of(record).tables(engine.store, record),
        stacks_wide_tables=page_of(record).stacks_wide_tables,
        history=gate and _history(gate.records, record),
        drift=drift,
        lineage=tree_text(lineage(engine.store, record.gate, record)),
    )
    return graded


def _write_the_days(
    output: Output, engine: Engine, record: Record, title: str, current: float | None, gate: InProject | None
) -> None:
    if current is not None or output.path.suffix.lower() in IMAGE_FORMATS:
        raise InputError(f"Gate '{record.gate}' learns, and has no fixed cut to draw or to grade. Write an .html page.")
    sections = learning.sections(engine.store, record, gate.head if gate else None)
    _write_its_own(output, "learning.html", engine, record, title, gate, sections)


def _write_its_own(
    output: Output, template: str, engine: Engine, record: Record, title: str, gate: InProject | None, sections: Json
) -> None:
    """Write the page of a gate that two cuts on a histogram would not describe."""
    write_page(
        output,
        template,
        called=gate.verdict.called(record) if gate and gate.verdict else record.verdict,
        warnings=[check for check in record_checks(record) if not check.passed],
        title=title,
        record=record,
        notice=history.notice(gate.records, record) if gate and not gate.verdict else None,
        verdict=gate and gate.verdict,
        drift=gate.drift if gate else (),
        promise=promise(record),
        facts=facts(record),
        **sections,
        history=gate
        and history.history_table(gate.records, history.promotions(gate.records)[-_MOST_MEMORIES:], record),
        lineage=tree_text(lineage(engine.store, record.gate, record)),
    )


def _about_the_cuts(record: Record, shown: Record) -> str:
    sentences = []
    if record.statistic == LEARNED:
        sentences.append("A learned score is no cosine, so its cuts cannot be copied into a vector store.")
    if shown.decimals != record.decimals and not record.operating_point.accepts_nothing:
        sentences.append("The cuts are rounded here. The record has them in full.")
    return " ".join(sentences)


def _lifetime(record: Record) -> dict[str, str]:
    if not record.pool_size:
        return {}
    sentence = f"{record.pool_size:,} items. The gate goes stale at {charts.stale_at(record):,}"
    if record.settings.turnover:
        least = math.floor(record.pool_size / record.settings.growth_factor)
        sentence += f", or at {least:,} and fewer. Items may come and go in between"
    return {"pool": f"{sentence}."}


def _from_the_queue(engine: Engine, record: Record, gate: InProject | None) -> Json:
    scored = rows_of_record(engine.store, record)
    inputs = GateInputs.of_record(engine, record)
    spent = labels_spent(engine.store, record, gate.labelling if gate else None)
    subject = WORDINGS[record.sampling].population
    has_a_course = len(spent) > 2  # its two ends alone would suggest that only the last label bought anything
    return {
        "log": log_of(record, scored),
        "spent": Markup(charts.coverage_by_labels(spent, subject)) if has_a_course else None,
        "wrong": wrong_rows(record, inputs, scored) if page_of(record).lists_wrong_rows else None,
    }


def _in_production(found: Production, record: Record) -> Json | None:
    drawn = charts.of_production(found, record.settings.target.error)
    return {"sentence": found.sentence, "charts": {name: Markup(drawn[name]) for name in drawn}} if drawn else None


def _history(records: GateRecords, record: Record) -> Json:
    found = history.promotions(records)
    drawn = charts.over_time(found, record) if len(found) > 1 else {}
    return {"table": history.history_table(records, found, record), "charts": {n: Markup(drawn[n]) for n in drawn}}


def _from_the_sample(
    engine: Engine, record: Record, everything: ScoredRows, current: float | None, is_past: bool
) -> Json:
    inputs = GateInputs.of_record(engine, record)
    scored = everything.certified_by(record)
    what_if = WhatIf(record, inputs, everything, is_past)
    point = record.operating_point
    own_cut = float(for_reading(record).printed(point.t_low if record.lower_is_better else point.t_high))
    targets = {name: [rate] for name, rate in record.settings.target.rates.items()} | what_if.targets
    scores = gradable(record, everything)
    start = own_cut if len(scores) == 1 else float(f"{np.nanmedian(next(iter(scores.values())).scores):.2g}")
    start = start if current is None else current
    explorer = {
        "scores": [thresholds.steps(record, rows, targets, [own_cut, start]) for rows in scores.values()],
        "start": start,
        "targets": targets,
        "grid": what_if.grid(),
    }
    return {
        "explorer": json.dumps(explorer, separators=(",", ":")),
        "scores": list(scores),
        "choices": {
            name: [(percent(rate), rate == own) for rate in rates]
            for (name, rates), own in zip(what_if.targets.items(), what_if.own, strict=True)
        },
        "targets": what_if.table(),
        "charts": {name: (Markup(svg), note) for name, (svg, note) in charts.of_the_sample(record, scored).items()},
        "transfer": _transfer_table(scored, make_plan(everything, record.settings)[0]),
        "mistakes": mistakes(record, inputs, scored),
    }


def _transfer_table(scored: ScoredRows, plan: Plan) -> Table:
    usable = [(name, rows) for name, rows in scored.groups("slice").items() if rows.classes.has_both]
    largest = dict(sorted(usable, key=lambda item: -len(item[1]))[:_MOST_SLICES])
    table = []
    for name, rows in largest.items() if len(largest) > 1 else ():
        cuts, _ = plan.fit(rows)
        outcomes = [plan.outcome(other, cuts) for other in largest.values()]
        table.append([name, *(f"{outcome.rate('far'):.1%} / {outcome.rate('frr'):.1%}" for outcome in outcomes)])
    note = "FAR / FRR on each column's slice, with cuts calibrated on the row's. Expect as much in a new domain."
    shown = f" The {len(largest)} largest of {len(usable):,} slices are shown." * (len(usable) > len(largest))
    return Table(["calibrated on", *largest], table, note + shown)
