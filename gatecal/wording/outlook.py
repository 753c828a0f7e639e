"""What further labels are likely to bring a queue, in words."""

import math
from typing import NamedTuple, Protocol

from gatecal.record.schema import QueueProgress
from gatecal.record.settings import Settings
from gatecal.stats.slips import Slips
from gatecal.wording.numbers import counted, percent
from gatecal.wording.promise import WORDINGS
from gatecal.wording.slips import slips_as_the_cause


class Forecast(NamedTuple):
    """The coverage that is expected after a number of further labels."""

    labels: int
    low: float
    likely: float
    high: float


class Advice(NamedTuple):
    """A user was told that no cut is in reach, and that this error target would be."""

    about: str  # It holds for the score and the target that have this digest.
    target: float


class OutlookFigures(Protocol):
    """Several of these take a simulation, so each is read only where a sentence needs it."""

    error_target: float
    coverage: float
    training_labels_left: int
    slips: Slips

    @property
    def progress(self) -> QueueProgress: ...

    @property
    def rows_to_review(self) -> int | None: ...

    @property
    def forecasts(self) -> list[Forecast]: ...

    @property
    def is_a_cut_in_reach(self) -> bool: ...

    @property
    def is_worth_more(self) -> bool: ...

    @property
    def lacks_rows(self) -> bool: ...

    @property
    def least_share(self) -> float | None: ...

    @property
    def target_in_reach(self) -> float | None: ...

    @property
    def coverage_in_reach(self) -> float: ...


def accepted_share(coverage: float, settings: Settings) -> str:
    return f"{coverage:.1%} of {WORDINGS[settings.sampling].population}"


def what_labels_would_bring(outlook: OutlookFigures) -> str:
    outdated = outlook.progress.outdated
    return _ahead(outlook) + f" {outdated:,} labelled rows would now get another answer." * bool(outdated)


def _ahead(outlook: OutlookFigures) -> str:
    needs = outlook.progress.next_needs
    if count := outlook.training_labels_left:
        return (
            f"It takes {counted(count, 'more label')} to find where a cut can lie, and then about "
            f"{(needs or 0) - count:,} more labels for a first cut, or more if errors are common."
        )
    if needs == 0:
        return _all_have_passed(outlook)
    if not outlook.coverage and (cause := slips_as_the_cause(outlook.slips, outlook.error_target)):
        return cause
    if not outlook.is_a_cut_in_reach:
        return _out_of_reach(outlook)
    soon, later = outlook.forecasts
    if not outlook.is_worth_more:
        more = " More traffic in the log would help." * outlook.lacks_rows
        return f"More labels are hardly worth it: {later.labels} more are likely to certify {_range(later)}.{more}"
    first = f" A first cut is likely to take about {needs:,} more labels." if needs and not outlook.coverage else ""
    return (
        f"The next {soon.labels} labels are likely to certify {_range(soon)}, "
        f"and the next {later.labels}, {_range(later)}.{first}"
    )


def _all_have_passed(outlook: OutlookFigures) -> str:
    count = outlook.rows_to_review
    if count is None:
        return "Every cut has passed."
    if count:
        return f"{count:,} doubtful row{'s are' if count > 1 else ' is'} left, which further labels settle."
    if not outlook.progress.rows:
        return "No row is likely to have a duplicate."
    return "Nothing is left to review. Further labels only let the gate take in new rows without asking."


def _out_of_reach(outlook: OutlookFigures) -> str:
    cause = f"No cut is in reach at {percent(outlook.error_target)}: "
    if share := outlook.least_share:
        cause += (
            f"in so small a log, a cut must accept at least {share:.0%} of the rows, and too many of those are wrong. "
            "Log a few thousand more, and start again with --restart."
        )
    else:
        cause += "too few rows are nearly always right. Try another score or model, or label a larger log."
    rate = outlook.target_in_reach
    if coverage := outlook.coverage_in_reach:
        return f"{cause} With a target of error = {rate:g}, these labels already certify {coverage:.0%}."
    return cause + (f" A target of error = {rate:g} would be in reach." if rate else "")


def _range(forecast: Forecast) -> str:
    low = f"{math.floor(100 * forecast.low)}%" if forecast.low else "nothing"
    return f"{low} to {math.ceil(100 * forecast.high)}%" if forecast.high else "nothing yet"
