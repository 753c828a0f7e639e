"""One self-contained page about a record."""

import json
import math
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.calibration.grading import gradable, grade
from gatecal.calibration.plan import Plan
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.feedback_ledger import Head
from gatecal.labels.queues import Labelling
from gatecal.project.outputs import Output
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.release.lineage.trace import lineage, tree_text
from gatecal.release.status import GateStatus
from gatecal.report import charts, history, learning, thresholds
from gatecal.report.cuts import for_reading
from gatecal.report.examples import mistakes
from gatecal.report.histogram import histogram_svg
from gatecal.report.kinds import page_of
from gatecal.report.picture import IMAGE_FORMATS, write_picture
from gatecal.report.production import Production
from gatecal.report.queue import labels_spent, log_of, wrong_rows
from gatecal.report.rendering import Table, write_page
from gatecal.report.standing import Standing, standing_alone, standing_in_project, standing_of_gate
from gatecal.report.titles import what_it_is
from gatecal.report.what_if import WhatIf
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.stages.engine import Engine
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import rows_of_record
from gatecal.stages.scores import record_rows
from gatecal.store.records import GateRecords
from gatecal.wording.figures import grade_in_words
from gatecal.wording.numbers import percent
from gatecal.wording.promise import WORDINGS, rules
from gatecal.wording.rules import served_table

_MOST_SLICES = 12
_MOST_MEMORIES = 10
_DETAILS = ("score", "signals", "fields")  # These figures name models and signals, and stand at the end of a page.


class InProject(NamedTuple):
    """It holds what is known of a record's gate today."""

    records: GateRecords
    status: GateStatus | None = None  # A gate that has left the project file has none.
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
    standing = standing_in_project(record, gate.records, gate.status) if gate else standing_alone(record)
    is_picture = output.path.suffix.lower() in IMAGE_FORMATS

    def write(template: str, sections: Json) -> None:
        write_page(output, template, **_on_every_page(engine, record, title, standing, gate), **sections)

    if record.learning:
        if current is not None or is_picture:
            problem = f"Gate '{record.gate}' learns, and has no fixed cut to draw or to grade."
            raise InputError(f"{problem} Write an .html page.")
        write("learning.html", learning.sections(engine.store, record, gate.head if gate else None))
        return None
    if (own := page_of(record).own) and not is_picture:
        template, sections_of = own
        sections, own_grade = sections_of(engine.store, record, current)
        write(template, sections)
        return own_grade
    is_random_sample = can_grade_other_scores(record.settings)
    if current is not None and not is_random_sample:
        KINDS[record.kind].check_it_can("grade a threshold outside its page", record.gate)
        raise InputError("A queue's labels were picked by their scores, so they cannot grade another threshold.")
    everything = record_rows(engine.store, record) if is_random_sample else None
    graded = grade(record, everything, current) if everything and current is not None else None
    if is_picture:
        write_picture(output, record, standing.caption)
        return graded
    shown = for_reading(record)
    queue = _from_the_queue(engine, record, gate) if record.queue and record.queue.rows else None
    sections = {
        "rules": rules(shown),
        "about_the_cuts": _about_the_cuts(record, shown),
        "served": Table(*served_table(shown)),
        "histogram": Markup(histogram_svg(shown, queue["log"] if queue else None)),
        "graded": graded and grade_in_words(graded, record.settings.target.rates),
        "sample": everything
        and _from_the_sample(engine, record, everything, current and float(current), standing.is_past),
        "queue": queue,
        "comparisons": page_of(record).comparisons(engine.store, record),
        "tables": page_of(record).tables(record),
    }
    write("record.html", sections)
    return graded


def write_verdict(output: Output, status: GateStatus) -> None:
    """Write the page of a gate that has no record, or whose record cannot be read."""
    write_page(output, "verdict.html", title=status.look.gate, about="", standing=standing_of_gate(status))


def _on_every_page(engine: Engine, record: Record, title: str, standing: Standing, gate: InProject | None) -> Json:
    found = standing.figures(for_reading(record))
    return {
        "title": title,
        "about": what_it_is(record),
        "record": record,
        "standing": standing,
        "facts": {name: text for name, text in found.items() if name not in _DETAILS} | _lifetime(record),
        "details": {name: text for name, text in found.items() if name in _DETAILS},
        "production": gate and gate.production and _in_production(gate.production, record),
        "history": gate and _history(gate, record),
        "lineage": _lineage(engine, record, standing),
    }


def _lineage(engine: Engine, record: Record, standing: Standing) -> str:
    """The verdict that a record was made with is left out once it says nothing about today."""
    tree = tree_text(lineage(engine.store, record.gate, record))
    return tree if standing.is_well else tree.replace(", certified,", ",", 1)


def _about_the_cuts(record: Record, shown: Record) -> str:
    sentences = []
    if record.statistic == LEARNED:
        sentences.append("A learned score is no cosine, so its cuts cannot be copied into a vector store.")
    if shown.decimals != record.decimals and not record.operating_point.accepts_nothing:
        sentences.append("The cuts are rounded here. The record has them in full.")
    return " ".join(sentences)


def _lifetime(record: Record) -> dict[str, str]:
    if not record.pool_size or record.learning:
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
    if not (found.days or found.audits):
        return None
    drawn = charts.of_production(found, record.settings.target.error)
    return {
        "sentence": found.sentence,
        "charts": {name: Markup(drawn[name]) for name in drawn},
        "audits": found.audit_table(),
    }


def _history(gate: InProject, record: Record) -> Json:
    found = history.promotions(gate.records)
    if record.learning:  # It makes a record whenever its memory has grown.
        found = found[-_MOST_MEMORIES:]
    has_cuts = not (record.learning or page_of(record).own)
    drawn = charts.over_time(found, record) if has_cuts and len(found) > 1 else {}
    audited = gate.production.by_record if gate.production else {}
    return {
        "table": history.history_table(gate.records, found, record, audited),
        "charts": {name: Markup(drawn[name]) for name in drawn},
    }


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
        "is_past": is_past,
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
