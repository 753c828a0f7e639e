"""The report's line charts, as inline SVG. No text of a user's goes into them."""

import io
from collections.abc import Callable
from datetime import datetime
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.schema import Record
from gatecal.report.histogram import BAND_COLOUR, NEGATIVE_COLOUR, POSITIVE_COLOUR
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


def _chart(x_label: str, y_label: str, draw: Callable[[Any], None]) -> str:
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": y_label}):
        figure = Figure(figsize=(4.8, 3.2), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        draw(axes)
        axes.legend()
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _as_percent(*sides: Any) -> None:
    for side in sides:
        side.set_major_formatter(PercentFormatter(1))


def _accept_cut(record: Record) -> float:
    point = record.operating_point
    return float(-point.t_low if record.lower_is_better else point.t_high)


def roc(record: Record, classes: Separation) -> str:
    def draw(axes: Any) -> None:
        _, far, frr = classes.roc(_POINTS)
        axes.plot([0, *far, 1], [0, *(1 - frr), 1], color=POSITIVE_COLOUR, label=f"AUC {record.auc:.3f}")
        axes.plot([0, 1], [0, 1], ":", color="#999", label="chance")
        far, frr = classes.rates(_accept_cut(record))
        axes.plot(far, 1 - frr, "o", color="#222", label="accept cut")
        _as_percent(axes.xaxis, axes.yaxis)

    return _chart("negatives accepted", "positives accepted", draw)


def coverage(record: Record, scored: ScoredRows) -> str:
    scores = scored.turned(scored.scores)
    wrong = ~scored.is_positive | scored.mask("wrong_answer")
    answers = Separation.of(scores, ~wrong)

    def at(cuts: Any) -> tuple[Any, Any]:
        right, errors = (len(side) - side.searchsorted(cuts) for side in (answers.positives, answers.negatives))
        return (right + errors) / len(scores), errors / np.maximum(right + errors, 1)

    def draw(axes: Any) -> None:
        axes.plot(
            *at(np.nanquantile(scores, np.linspace(0, 0.99, _POINTS))), color=NEGATIVE_COLOUR, label="as the cut moves"
        )
        axes.plot(*at(_accept_cut(record)), "o", color="#222", label="accept cut")
        if target := record.operating_point.target.error:
            axes.axhline(target, linestyle=":", color="#999", label="target")
        axes.set_ylim(bottom=0)
        _as_percent(axes.xaxis, axes.yaxis)

    return _chart("coverage: rows accepted", "wrong among the accepted", draw)


def load(record: Record) -> str:
    sizes, far, auc = ([getattr(point, name) for point in record.load_curve] for name in ("pool_size", "far", "auc"))

    def draw(axes: Any) -> None:
        axes.plot(sizes, far, "o-", color=NEGATIVE_COLOUR, label="FAR at the accept cut")
        if target := record.operating_point.target.far:
            axes.axhline(target, linestyle=":", color="#999", label="target")
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}\n{value:.3f}" for size, value in zip(sizes, auc, strict=True)], fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_ylim(bottom=0)
        _as_percent(axes.yaxis)

    return _chart("items in the pool, and the AUC there", "negatives accepted, by pool size", draw)


def cuts_over_time(promotions: list[tuple[str, Record]]) -> str:
    low, high = ([getattr(record.operating_point, cut) for _, record in promotions] for cut in ("t_low", "t_high"))
    dates = [datetime.fromisoformat(at).strftime("%Y-%m-%d\n%H:%M") for at, _ in promotions]

    def draw(axes: Any) -> None:
        steps = np.arange(len(dates) + 1)
        axes.fill_between(
            steps, [*low, low[-1]], [*high, high[-1]], step="post", color=BAND_COLOUR, alpha=0.25, label="escalated"
        )
        axes.stairs(high, steps, baseline=None, color=POSITIVE_COLOUR, linewidth=1.8, label="t_high")
        axes.stairs(low, steps, baseline=None, color=NEGATIVE_COLOUR, linewidth=1.8, label="t_low")
        ticks = sorted(
            {int(tick) for tick in MaxNLocator(4, integer=True).tick_values(0, len(dates)) if 0 <= tick < len(dates)}
        )
        axes.set_xticks(ticks, [dates[tick] for tick in ticks], fontsize=8)
        axes.margins(y=0.25)

    return _chart("promotions (UTC)", "score", draw)
