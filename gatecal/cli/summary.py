"""A record on the terminal."""

from itertools import groupby

from gatecal.cli.terminal import paragraph, say, table
from gatecal.record.schema import Record
from gatecal.report.histogram import bins, class_names
from gatecal.wording.promise import facts, promise, rules
from gatecal.wording.tables import answer_table, negative_table, slice_table

_HEIGHT = 6
_MOST_ROWS = 12
_VERDICT_COLOURS = {"certified": "green", "provisional": "yellow", "uninformative": "red", "refuted": "red"}
_BARS = {
    (True, False): ("█", "blue"),
    (False, True): ("░", "red"),
    (True, True): ("▒", "magenta"),
    (False, False): (" ", None),
}


def print_record(record: Record, standing: str = "", called: str | None = None) -> None:
    """`called` takes the place of the record's own verdict, where there is evidence against that."""
    called = called or record.verdict
    say(f"{record.gate}: ", bold=True, end="")
    say(called, _VERDICT_COLOURS[called], bold=True, end="")
    say(f"  (record {record.id}{', ' + standing if standing else ''})\n")
    if record.positive_set.n + record.negative_set.n:
        _print_histogram(record)
    for action, rule in rules(record).items():
        paragraph(rule, action)
    say()
    if called != "refuted":
        paragraph(promise(record), "promise")
    for label, text in facts(record).items():
        paragraph(text, label)
    for header, rows in (slice_table(record), negative_table(record), answer_table(record)):
        if rows:
            say()
            table(header, rows[:_MOST_ROWS])
            if len(rows) > _MOST_ROWS:
                paragraph(f"and {len(rows) - _MOST_ROWS:,} more: see --json")


def _print_histogram(record: Record) -> None:
    shares = bins(record)
    histogram = record.histogram
    legend = {
        _HEIGHT - 1: f"█ {record.positive_set.n:,} {class_names(record)[0]}",
        _HEIGHT - 2: f"░ {record.negative_set.n:,} {class_names(record)[1]}",
        _HEIGHT - 3: "▒ both",
    }
    # Heights are square roots, so that one tall bar does not flatten the tails, where the cuts are.
    for level in reversed(range(_HEIGHT)):
        say("  ", end="")
        for positive, negative in zip(shares.positives, shares.negatives, strict=True):
            say(*_BARS[positive**0.5 * _HEIGHT > level + 0.5, negative**0.5 * _HEIGHT > level + 0.5], end="")
        say(f"   {legend.get(level, '')}".rstrip())
    zones = [(action, len(list(cells))) for action, cells in groupby(shares.actions)]
    say("  " + "".join(("═" if action == "escalate" else "─") * width for action, width in zones))
    say("  " + "".join((action if len(action) < width else "").center(width) for action, width in zones).rstrip())
    low = f"{histogram.low:.3g}"
    high = f"{histogram.high:.3g}"
    say(f"  {low}{high.rjust(len(shares.actions) - len(low))}\n")
