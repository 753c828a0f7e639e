"""The two score distributions with the band. Every run draws this, so it loads no plotting library."""

import base64
from typing import NamedTuple

from gatecal.record.policy import Cuts
from gatecal.record.schema import NEVER, Record

POSITIVE_COLOUR = "#1f6fb2"
NEGATIVE_COLOUR = "#d9652b"
BAND_COLOUR = "#f2c94c"


class Bins(NamedTuple):
    """Each class's share of its own rows in each bin, scaled so that the tallest bar is 1."""

    positives: list[float]
    negatives: list[float]
    actions: list[str]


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


def histogram_svg(record: Record) -> str:
    left = 20
    right = 620
    top = 46
    bottom = 236
    low = record.histogram.low
    high = record.histogram.high
    point = record.operating_point

    def x_of(score: float) -> float:
        return float(left + (right - left) * min(max((score - low) / (high - low), 0), 1))

    def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#444") -> str:
        return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = []
    shares = bins(record)
    step = (right - left) / len(shares.actions)
    for side, colour in ((shares.negatives, NEGATIVE_COLOUR), (shares.positives, POSITIVE_COLOUR)):
        outline = "".join(f"V{bottom - share * (bottom - top):.1f}h{step:.2f}" for share in side)
        parts.append(
            f'<path d="M{left} {bottom}{outline}V{bottom}Z" fill="{colour}" fill-opacity=".45" stroke="{colour}"/>'
        )
    if not record.served_slices:  # no one band is served then
        band = x_of(point.t_low), x_of(point.t_high)
        size = f'width="{band[1] - band[0]:.1f}" height="{bottom - top + 18}"'
        parts.insert(0, f'<rect x="{band[0]:.1f}" y="{top - 18}" {size} fill="{BAND_COLOUR}" opacity=".22"/>')
        cuts = ((band[0], point.t_low, "end", 12), (band[1], point.t_high, "start", -12))[: 1 + (band[0] != band[1])]
        for x, cut, anchor, shift in (cut for cut in cuts if abs(cut[1]) != NEVER):
            parts.append(f'<path d="M{x:.1f} {top - 22}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>')
            x += shift if band[1] - band[0] > 30 else 0
            parts.append(text(min(max(x, 52), 588), top - 28, record.printed(cut), anchor, "#222"))
        outer = ("accept", "reject") if record.lower_is_better else ("reject", "accept")
        between = "second stage" if point.second_cuts else "escalate"
        for start, end, action in ((left, band[0], outer[0]), (*band, between), (band[1], right, outer[1])):
            parts += [text((start + end) / 2, top - 5, action)] * (end - start > 7 * len(action))
    parts.append(f'<path d="M{left} {bottom}H{right}" stroke="#888"/>')
    for i, anchor in enumerate(["start", *["middle"] * 4, "end"]):
        tick = low + (high - low) * i / 5
        parts.append(text(x_of(tick), bottom + 19, f"{tick:.3g}", anchor))
    parts.append(text(310, bottom + 41, f"&#9632; {record.negative_set.n:,} negatives", "end", NEGATIVE_COLOUR))
    parts.append(text(330, bottom + 41, f"&#9632; {record.positive_set.n:,} positives", "start", POSITIVE_COLOUR))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 284" width="640" height="284" '
        'font-family="sans-serif" '
        f'font-size="13"><rect width="640" height="284" fill="#fff"/>{"".join(parts)}</svg>'
    )


def data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def histogram_markdown(record: Record) -> str:
    return f"![Scores of positives and negatives, with the band]({data_url(histogram_svg(record))})"
