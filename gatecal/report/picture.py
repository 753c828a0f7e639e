"""A record at a glance: as an image, and as a notebook shows it."""

import io
from html import escape
from typing import Any

import numpy as np

from gatecal.errors import InputError
from gatecal.project.outputs import Output
from gatecal.record.schema import NEVER, Record
from gatecal.report.histogram import BAND_COLOUR, NEGATIVE_COLOUR, POSITIVE_COLOUR, class_names, histogram_svg
from gatecal.report.markup import with_code
from gatecal.wording.checks import record_checks
from gatecal.wording.promise import facts, promise, rules

IMAGE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def histogram_figure(record: Record, caption: str | None = None) -> Any:
    """`caption` takes the place of the record's own verdict in the title."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:  # a notebook draws a plain figure only once pyplot has been used
            self.savefig(image := io.BytesIO(), format="png")
            return image.getvalue()

    figure = NotebookFigure(figsize=(7.5, 3.8), dpi=110, layout="constrained")
    histogram = record.histogram
    point = record.operating_point
    axes = figure.subplots()
    edges = np.linspace(histogram.low, histogram.high, len(histogram.positives) + 1)
    band = [np.clip(cut, edges[0], edges[-1]) if abs(cut) == NEVER else cut for cut in (point.t_low, point.t_high)]
    if not record.served_slices:
        label = "second stage" if point.second_cuts else "escalated"
        axes.axvspan(*band, color=BAND_COLOUR, alpha=0.22, linewidth=0, label=label)
    for name, counts, colour in (
        (class_names(record)[1], histogram.negatives, NEGATIVE_COLOUR),
        (class_names(record)[0], histogram.positives, POSITIVE_COLOUR),
    ):
        axes.stairs(
            np.divide(counts, sum(counts) or 1),
            edges,
            fill=True,
            color=colour,
            alpha=0.5,
            label=f"{sum(counts):,} {name}",
        )
    for cut in () if record.served_slices else {point.t_low, point.t_high} - {NEVER, -NEVER}:
        axes.axvline(cut, color="#222", linestyle="--", linewidth=1)
    when = rules(record)
    served = "cuts by slice" if record.served_slices else f"accept {when['accept']}, reject {when['reject']}"
    axes.set_title(f"{caption or record.verdict}: {served}", fontsize=11)
    axes.set(xlabel="score", ylabel="share of its class")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def write_picture(output: Output, record: Record, caption: str | None = None) -> None:
    if (suffix := output.path.suffix.lower()) not in IMAGE_FORMATS:
        raise InputError(
            f"{output.path}: a plot is saved as {', '.join(IMAGE_FORMATS)}. End the name with one of them."
        )
    with output.replacing() as temporary:
        histogram_figure(record, caption).savefig(temporary, format=suffix[1:])


def summary_html(record: Record) -> str:
    lines = {**rules(record), **facts(record)}.items()
    warnings = [("warning", check.message) for check in record_checks(record) if not check.passed]
    cell = 'style="text-align:left;vertical-align:top"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{with_code(text)}</td></tr>"
        for name, text in (*lines, *warnings)
    )
    return (
        f'<div style="max-width:720px" class="tex2jax_ignore mathjax_ignore"><p><b>{record.verdict}</b>. '
        f"{with_code(promise(record))}</p>{histogram_svg(record)}<table>{rows}</table></div>"
    )
