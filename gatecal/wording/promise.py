"""What a record promises and what was observed, in the words that suit the way it was certified."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gatecal.kinds.context import wording as context
from gatecal.record.sampling import FALLBACK, FIXED_SAMPLE, QUESTION_QUEUE, QUESTIONS, QUEUE, TABLE
from gatecal.record.schema import Record
from gatecal.wording import fixed_sample, learning, queue, table
from gatecal.wording.rules import rules_of_the_cuts


class Wording(NamedTuple):
    promise: Callable[[Record], str]
    facts: Callable[[Record], dict[str, str]]
    why_provisional: Callable[[Record], str]
    relabelling: str  # This is the remedy for a failed audit. It may hold {gate}.
    population: str = "the log"  # A coverage is a share of this.
    label_names: tuple[str, str, str] = ("requests", "right", "wrong")  # A chart calls the rows and their labels so.
    fault: str = "are labelled wrong"
    holds_on: str = "on its own pool and model"
    rules: Callable[[Record], dict[str, str]] = rules_of_the_cuts


_RESTART = "Run `gatecal label {gate} --restart`, label the new queue, and run the gate: it then accepts again"
_DIFFER = "differ from the fallback's answer"
_OF_QUESTIONS = Wording(
    context.promise,
    context.facts,
    context.why_provisional,
    "Recalibrate on freshly labelled questions",
    "the questions that can be served",
    ("questions", "with a relevant passage", "with no answer"),
    rules=context.rules,
)

WORDINGS: dict[str | None, Wording] = {
    FIXED_SAMPLE: Wording(
        fixed_sample.promise,
        fixed_sample.facts,
        fixed_sample.why_provisional,
        "Recalibrate on fresh labels, which must be at least half of the labelled rows",
    ),
    QUEUE: Wording(queue.promise, queue.facts, queue.why_provisional, _RESTART),
    TABLE: Wording(
        table.promise,
        table.facts,
        table.why_provisional,
        _RESTART,
        "the likely duplicates",
        ("likely duplicates", "the same", "not the same"),
        holds_on="for the rows that it was made for",
        rules=table.rules,
    ),
    QUESTIONS: _OF_QUESTIONS,
    QUESTION_QUEUE: _OF_QUESTIONS._replace(relabelling=_RESTART),
    # These are the records of an earlier release, which tested a cut on drawn requests.
    FALLBACK: Wording(
        partial(queue.promise, fault=_DIFFER),
        partial(queue.facts, fault=_DIFFER),
        lambda _: "No cut was certified.",
        "Run `gatecal run {gate}`",
        fault=_DIFFER,
    ),
}
_LEARNING = WORDINGS[FALLBACK]._replace(promise=learning.promise, facts=learning.facts, rules=learning.rules)


def _wording_of(record: Record) -> Wording:
    return _LEARNING if record.learning else WORDINGS[record.sampling]


def promise(record: Record) -> str:
    """The promise claims no more than was certified."""
    return _wording_of(record).promise(record)


def facts(record: Record) -> dict[str, str]:
    """Say what was observed, and under which conditions, by heading."""
    return _wording_of(record).facts(record)


def rules(record: Record) -> dict[str, str]:
    """Say when each action is taken."""
    return _wording_of(record).rules(record)


def why_provisional(record: Record) -> str:
    """Say why the record is not certified, and what it would take."""
    return WORDINGS[record.sampling].why_provisional(record)


def how_to_label_afresh(record: Record, gate: str) -> str:
    return WORDINGS[record.sampling].relabelling.format(gate=gate)
