"""The report's line charts, as inline SVG. No text of a user's goes into them."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from gatecal.learning.tally import Tally
from gatecal.record.schema import NEVER, Record
from gatecal.report.histogram import BAND_COLOUR, NEGATIVE_COLOUR, POSITIVE_COLOUR
from gatecal.report.history import Promotion, when
from gatecal.report.periods import Estimate
from gatecal.report.production import ACTIONS, Production
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.separation import Separation

_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888",
    "axes.grid": True,
    "grid.color": "#eee",
    "legend.frameon": False,
}
_POINTS = 400
_MOST_PERIODS = 30
_COLOURS = (POSITIVE_COLOUR, NEGATIVE_COLOUR, "#7a3fa0", "#8a6a3b")


def _chart(x_label: str, y_label: str, draw: Callable[[Any], None]) -> str:
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": y_label}):
        figure = Figure(figsize=(4.2, 3.3), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        draw(axes)
        figure.legend(loc="outside upper center", ncols=2)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _as_percent(*sides: Any) -> None:
    for side in sides:
        side.set_major_formatter(PercentFormatter(1))


def _accept_cut(record: Record) -> float:
    point = record.operating_point
    return float(-point.t_low if record.lower_is_better else point.t_high)


def _cut_label(record: Record) -> str:
    return "accept cut of other slices" if record.served_slices else "accept cut"


def stale_at(record: Record) -> int:
    return math.ceil(round((record.pool_size or 0) * record.settings.growth_factor, 6))


def of_the_sample(record: Record, scored: ScoredRows) -> dict[str, tuple[str, str]]:
    """Return each chart under its heading, with how to read it."""
    first = " It shows the first score under one cut for all rows." * bool(
        record.served_slices or record.operating_point.second_cuts
    )
    prevalence = record.operating_point.prevalence
    mix = f" It is drawn for traffic in which {prevalence:.1%} are positives." if prevalence else ""
    drawn = {
        "ROC": (
            _roc(record, scored.classes),
            f"Each point is one threshold. The nearer the curve comes to the top left, the better the score.{first}",
        ),
        "Coverage against error": (
            _coverage(record, scored),
            f"A looser accept cut accepts more rows, and more of them are wrong.{mix}{first}",
        ),
    }
    if record.load_curve and record.pool_size:
        limit = stale_at(record)
        drawn["Load curve"] = (
            _load(record, limit),
            "The more items a pool has, the more likely a negative is to resemble one. The curve applies the accept "
            f"cut to random parts of the pool. The gate goes stale at {limit:,} items, and must then be recalibrated.",
        )
    return drawn


def _roc(record: Record, classes: Separation) -> str:
    def draw(axes: Any) -> None:
        _, far, frr = classes.roc(_POINTS)
        axes.plot([0, *far, 1], [0, *(1 - frr), 1], color=POSITIVE_COLOUR, label=f"AUC {record.auc:.3f}")
        axes.plot([0, 1], [0, 1], ":", color="#999", label="chance")
        far, frr = classes.rates(_accept_cut(record))
        axes.plot(far, 1 - frr, "o", color="#222", label=_cut_label(record))
        _as_percent(axes.xaxis, axes.yaxis)

    return _chart("negatives accepted", "positives accepted", draw)


def _coverage(record: Record, scored: ScoredRows) -> str:
    scores = scored.turned(scored.scores)
    weight = negative_weight(record.positive_set.n, record.negative_set.n, record.operating_point.prevalence)
    kinds = (scored.is_right, scored.is_positive & ~scored.is_right, ~scored.is_positive)
    sides = [np.sort(scores[rows & ~np.isnan(scores)]) for rows in kinds]
    total = record.positive_set.n + weight * record.negative_set.n

    def at(cuts: Any) -> tuple[Any, Any]:
        right, wrong_answers, negatives = (len(side) - side.searchsorted(cuts) for side in sides)
        errors = wrong_answers + weight * negatives
        return (right + errors) / total, errors / np.maximum(right + errors, 1e-12)

    def draw(axes: Any) -> None:
        axes.plot(
            *at(np.nanquantile(scores, np.linspace(0, 0.99, _POINTS))), color=NEGATIVE_COLOUR, label="as the cut moves"
        )
        axes.plot(*at(_accept_cut(record)), "o", color="#222", label=_cut_label(record))
        if target := record.operating_point.target.error:
            axes.axhline(target, linestyle=":", color="#999", label="target")
        axes.set_ylim(bottom=0)
        _as_percent(axes.xaxis, axes.yaxis)

    return _chart("coverage: rows accepted", "wrong among the accepted", draw)


def _load(record: Record, limit: int) -> str:
    sizes, far = ([getattr(point, name) for point in record.load_curve] for name in ("pool_size", "far"))

    def draw(axes: Any) -> None:
        axes.plot(sizes, far, "o-", color=NEGATIVE_COLOUR, label="FAR at the accept cut")
        expected = 1 - (1 - far[-1]) ** record.settings.growth_factor
        axes.plot([sizes[-1], limit], [far[-1], expected], "--", color=NEGATIVE_COLOUR, label="expected")
        axes.axvline(limit, color="#222", linewidth=1, label=f"stale at {limit:,}")
        if target := record.operating_point.target.far:
            axes.axhline(target, linestyle=":", color="#999", label="target")
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_ylim(bottom=0)
        _as_percent(axes.yaxis)

    return _chart("items in the pool", "FAR: negatives accepted", draw)


def over_time(promotions: list[Promotion], this: Record) -> dict[str, str]:
    """Return cuts, rates and pool size over the promotions. Cuts on another kind of score are left out."""
    dates = [when(entry).replace(" ", "\n") for entry, _ in promotions]

    def chart(label: str, lines: dict[str, Callable[[Record], float | None]], is_share: bool = False) -> str:
        def draw(axes: Any) -> None:
            for (name, value), colour in zip(lines.items(), _COLOURS, strict=False):
                values = np.array([value(record) for _, record in promotions], dtype=float)
                if np.isnan(values).all():
                    continue
                axes.plot(values, "o-", drawstyle="steps-post", color=colour, markersize=4, label=name)
            ticks = np.unique(np.linspace(0, len(dates) - 1, 4).round().astype(int))
            axes.set_xticks(ticks, [dates[tick] for tick in ticks], fontsize=8)
            axes.margins(x=0.1, y=0.3)
            if label != "score":
                axes.set_ylim(bottom=0)
            _as_percent(*[axes.yaxis] * is_share)

        return _chart("promotions (UTC)", label, draw)

    def cut(name: str) -> Callable[[Record], float | None]:
        def value(record: Record) -> float | None:
            found: float = getattr(record.operating_point, name)
            is_alike = (record.metric, record.statistic) == (this.metric, this.statistic)
            return found if is_alike and abs(found) != NEVER and not record.served_slices else None

        return value

    rates = {
        "accepted": lambda record: record.in_traffic.accepted,
        "escalated": lambda record: record.in_traffic.escalated,
        "FAR": lambda record: record.observed("far"),
        "FRR": lambda record: record.observed("frr"),
    }
    has_cuts = cut("t_high")(this) is not None or cut("t_low")(this) is not None
    drawn = {} if not has_cuts else {"Cuts": chart("score", {"t_high": cut("t_high"), "t_low": cut("t_low")})}
    drawn["Rates"] = chart("share", dict(rates), is_share=True)
    if this.pool_size:
        drawn["Pool size"] = chart("items", {"pool size": lambda record: record.pool_size})
    return drawn


def coverage_by_labels(points: Sequence[tuple[int, float]], subject: str) -> str:
    def draw(axes: Any) -> None:
        lines = {"drawstyle": "steps-post", "color": POSITIVE_COLOUR, "markersize": 4}
        axes.plot(*zip(*points, strict=True), "o-", label="within the target", clip_on=False, **lines)
        axes.set_ylim(0, 1)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _as_percent(axes.yaxis)

    return _chart("labels given", f"share of {subject} accepted", draw)


def of_keeping(curves: Mapping[str, Sequence[Any]], points: Mapping[str, Any], least_served: float) -> str:
    """Each point starts with the passages that are kept, and the share of questions that are served."""

    def draw(axes: Any) -> None:
        for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
            axes.plot([one[0] for one in curve], [one[1] for one in curve], color=colour, label=name)
        for (name, one), marker in zip(points.items(), "osX", strict=False):
            axes.plot(one[0], one[1], marker, color="#222", label=name, clip_on=False)
        axes.axhline(least_served, color="#888", linestyle=":", label="target")
        axes.set(xlim=(0, None), ylim=(max(min(0.75, *(one[1] - 0.05 for one in points.values())), 0), 1.005))
        _as_percent(axes.yaxis)

    return _chart("passages kept, on average", "questions served", draw)


def of_production(found: Production, target: float | None) -> dict[str, str]:
    def decisions(axes: Any) -> None:
        below = np.zeros(len(found.days))
        for action, colour in zip(ACTIONS, (POSITIVE_COLOUR, BAND_COLOUR, NEGATIVE_COLOUR), strict=True):
            if any(counts := [day[action] for day in found.days.values()]):
                axes.bar([day.toordinal() for day in found.days], counts, bottom=below, color=colour, label=action)
                below += counts
        _name_days(axes, list(found.days))

    drawn = {"Requests answered": _chart("day (UTC)", "decisions in the log", decisions)} if found.days else {}
    audited = of_errors([period.estimate for period in found.audits], target, "errors among accepted", "95% interval")
    return drawn | ({"Audited error": audited} if audited else {})


def of_errors(estimates: Sequence[Estimate], target: float | None, label: str, bar: str) -> str | None:
    """Draw the latest periods that say something, if there are any. `bar` says what their bars span."""
    shown = [one for one in estimates if one.is_telling][-_MOST_PERIODS:]

    def draw(axes: Any) -> None:
        for counts, colour, name in (
            (False, "#8a939c", "outweighed since"),
            (True, NEGATIVE_COLOUR, f"with its {bar}"),
        ):
            if own := {place: one for place, one in enumerate(shown) if one.counts_today == counts}:
                axes.vlines(list(own), *zip(*((one.low, one.high) for one in own.values()), strict=True), color=colour)
                axes.plot(list(own), [one.rate for one in own.values()], "o", color=colour, clip_on=False, label=name)
        if target:
            axes.axhline(target, linestyle=":", color="#555", label="target")
        ticks = np.unique(np.linspace(0, len(shown) - 1, 4).round().astype(int))
        axes.set_xticks(ticks, [shown[tick].days.replace(" to ", "\nto ") for tick in ticks], fontsize=8)
        axes.set(xlim=(-0.6, len(shown) - 0.4), ylim=(0, min(axes.get_ylim()[1], 1)))
        _as_percent(axes.yaxis)

    return _chart("period (UTC)", label, draw) if shown else None


class Day(NamedTuple):
    """It is one day of a gate that learns."""

    date: date
    requests: int
    lowest_balance: float
    tally: Tally


def of_learning(days: Sequence[Day], errors: Sequence[Estimate], target: float, full: float) -> dict[str, str]:
    places = [day.date.toordinal() for day in days]
    dot = {"marker": "o", "markersize": 3, "clip_on": False}

    def served(axes: Any) -> None:
        answered = [day.tally.served for day in days]
        others = [day.requests - day.tally.served for day in days]
        axes.bar(places, answered, color=POSITIVE_COLOUR, label="served")
        axes.bar(places, others, bottom=answered, color=BAND_COLOUR, label="sent to the fallback")

    def budget(axes: Any) -> None:
        axes.plot(places, [day.lowest_balance for day in days], color=POSITIVE_COLOUR, label="the day's lowest", **dot)
        axes.axhline(full, linestyle=":", color="#555", label="full")
        axes.axhline(0, color="#555", linewidth=0.8)

    def by_day(label: str, draw: Callable[[Any], None]) -> str:
        def with_days(axes: Any) -> None:
            draw(axes)
            _name_days(axes, [day.date for day in days])

        return _chart("day (UTC)", label, with_days)

    drawn = {
        "What it served": by_day("requests", served),
        "Its errors": of_errors(errors, target, "answers that differ from the fallback's", "bound"),
        "Its budget": by_day("wrong answers that it can afford", budget),
    }
    return {name: svg for name, svg in drawn.items() if svg}


def _name_days(axes: Any, days: list[date]) -> None:
    ticks = np.unique(np.linspace(days[0].toordinal(), days[-1].toordinal(), 3).round().astype(int))
    axes.set_xticks(ticks, [str(date.fromordinal(tick)) for tick in ticks], fontsize=8)
    axes.set_xlim(ticks[0] - 2, ticks[-1] + 2)
    axes.set_axisbelow(True)
