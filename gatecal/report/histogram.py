"""The two score distributions with the band. Every run draws this, so it loads no plotting library."""

import base64
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.record.policy import Cuts
from gatecal.record.schema import NEVER, Record

POSITIVE_COLOUR = "#1f6fb2"
NEGATIVE_COLOUR = "#d9652b"
BAND_COLOUR = "#f2c94c"
_LOG_COLOUR = "#6b7580"
_BINS = 48
_SUREST = 1e-6


class Bins(NamedTuple):
    """It holds each class's share of its own rows in each bin, scaled so that the tallest bar is 1."""

    positives: list[float]
    negatives: list[float]
    actions: list[str]


class Log(NamedTuple):
    """It holds the scores of all rows of a queue, and of those that have a label."""

    scores: Floats
    right: Floats
    wrong: Floats
    names: tuple[str, str, str]
    in_log_odds: bool = False  # for probabilities, which crowd near 1


def class_names(record: Record) -> tuple[str, str]:
    """A queue's labelled rows were picked by their scores, and must not be taken for its traffic."""
    return ("labelled right", "labelled wrong") if record.queue else ("positives", "negatives")


def bins(record: Record) -> Bins:
    histogram = record.histogram
    cuts = Cuts.of(record)
    shares = [[count / (sum(side) or 1) for count in side] for side in (histogram.positives, histogram.negatives)]
    tallest = max(map(max, shares)) or 1
    width = (histogram.high - histogram.low) / len(shares[0])
    decided = [cuts.decide(histogram.low + (i + 0.5) * width) for i in range(len(shares[0]))]
    actions = ["accept" if accepted else "reject" if rejected else "escalate" for accepted, rejected in decided]
    actions = ["by slice"] * len(actions) if record.served_slices else actions
    return Bins([share / tallest for share in shares[0]], [share / tallest for share in shares[1]], actions)


def histogram_svg(record: Record, log: Log | None = None) -> str:
    """Draw the record's labelled rows, or a whole log with its labels beneath."""
    plot = _Plot(record, log)
    parts = [*plot.band(), *(plot.whole_log(log) if log else plot.classes()), *plot.axis()]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 284" width="640" height="284" '
        'font-family="sans-serif" '
        f'font-size="13"><rect width="640" height="284" fill="#fff"/>{"".join(parts)}</svg>'
    )


class _Plot:
    left = 20
    right = 620
    top = 46
    bottom = 236

    def __init__(self, record: Record, log: Log | None) -> None:
        self.record = record
        self.in_log_odds = bool(log and log.in_log_odds)
        every = np.concatenate(log[:3]) if log else np.empty(0)
        ends = [every.min(), every.max()] if len(every) else [record.histogram.low, record.histogram.high]
        self.low, self.high = self._stretched(np.array(ends))
        self.high = max(self.high, self.low + 1e-9 * max(abs(self.low), 1))

    def classes(self) -> list[str]:
        shares = bins(self.record)
        positives, negatives = class_names(self.record)
        y = self.bottom + 41
        return [
            self._area(shares.negatives, NEGATIVE_COLOUR, self.bottom),
            self._area(shares.positives, POSITIVE_COLOUR, self.bottom),
            _text(310, y, f"&#9632; {self.record.negative_set.n:,} {negatives}", "end", NEGATIVE_COLOUR),
            _text(330, y, f"&#9632; {self.record.positive_set.n:,} {positives}", "start", POSITIVE_COLOUR),
        ]

    def whole_log(self, log: Log) -> list[str]:
        counts, _ = np.histogram(self._x(log.scores), _BINS, (self.left, self.right))
        parts = [self._area((counts / (counts.max() or 1)).tolist(), _LOG_COLOUR, self.bottom - 34)]
        for scores, colour, y in ((log.right, POSITIVE_COLOUR, 30), (log.wrong, NEGATIVE_COLOUR, 15)):
            marks = "".join(f"M{x:.0f} {self.bottom - y}v12" for x in np.unique(self._x(scores).round()))
            parts.append(f'<path d="{marks}" stroke="{colour}" stroke-width="1.5"/>')
        sides = zip(log[:3], log.names, (_LOG_COLOUR, POSITIVE_COLOUR, NEGATIVE_COLOUR), strict=True)
        legend = (f'<tspan fill="{colour}">&#9632; {len(rows):,} {name}</tspan>' for rows, name, colour in sides)
        return [*parts, _text(320, self.bottom + 41, "&#8195;".join(legend))]

    def band(self) -> list[str]:
        record = self.record
        point = record.operating_point
        if record.served_slices:  # no one band is served then
            return []
        start, end = self._x(np.array([point.t_low, point.t_high]))
        size = f'width="{end - start:.1f}" height="{self.bottom - self.top + 18}"'
        parts = [f'<rect x="{start:.1f}" y="{self.top - 18}" {size} fill="{BAND_COLOUR}" opacity=".22"/>']
        cuts = ((start, point.t_low, "end", 12), (end, point.t_high, "start", -12))
        is_one = point.t_low == point.t_high
        for x, cut, anchor, shift in (cut for cut in cuts[: 1 + (not is_one)] if abs(cut[1]) != NEVER):
            parts.append(f'<path d="M{x:.1f} {self.top - 22}V{self.bottom}" stroke="#222" stroke-dasharray="4 3"/>')
            x += shift if end - start > 30 else 0
            parts.append(_text(min(max(x, 72), 560), self.top - 28, record.printed(cut), anchor, "#222"))
        outer = ("accept", "reject") if record.lower_is_better else ("reject", "accept")
        between = "second stage" if point.second_cuts else "escalate"
        for first, last, action in ((self.left, start, outer[0]), (start, end, between), (end, self.right, outer[1])):
            parts += [_text((first + last) / 2, self.top - 5, action)] * bool(last - first > 7 * len(action))
        return parts

    def axis(self) -> list[str]:
        parts = [f'<path d="M{self.left} {self.bottom}H{self.right}" stroke="#888"/>']
        steps = 3 if self.in_log_odds else 5  # probabilities near 1 take many digits
        for i, anchor in enumerate(["start", *["middle"] * (steps - 1), "end"]):
            tick = self.low + (self.high - self.low) * i / steps
            digits = 2 + max(int(tick / np.log(10)), 0)
            shown = f"{1 / (1 + np.exp(-tick)):.{digits}f}" if self.in_log_odds else f"{tick:.3g}"
            parts.append(_text(self.left + (self.right - self.left) * i / steps, self.bottom + 19, shown, anchor))
        return parts

    def _area(self, heights: list[float], colour: str, bottom: int) -> str:
        step = (self.right - self.left) / len(heights)
        outline = "".join(f"V{bottom - height * (bottom - self.top):.1f}h{step:.2f}" for height in heights)
        paint = f'fill="{colour}" fill-opacity=".45" stroke="{colour}"'
        return f'<path d="M{self.left} {bottom}{outline}V{bottom}Z" {paint}/>'

    def _x(self, scores: Floats) -> Floats:
        shares = (self._stretched(scores) - self.low) / (self.high - self.low)
        return np.asarray(self.left + (self.right - self.left) * shares.clip(0, 1))

    def _stretched(self, scores: Floats) -> Floats:
        probabilities = scores.clip(_SUREST, 1 - _SUREST)
        return np.asarray(np.log(probabilities / (1 - probabilities))) if self.in_log_odds else scores


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#444") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def histogram_markdown(record: Record) -> str:
    return f"![Scores of positives and negatives, with the band]({data_url(histogram_svg(record))})"
