"""The result of `gatecal check` as Markdown, for a pull request."""

import re

from gatecal.base.digests import Json
from gatecal.release.regression import FIGURES, interval, shown


def check_summary(checked: Json) -> str:
    lines = [f"## gatecal check {'passed' if checked['ok'] else 'failed'}"]
    for gate in checked["gates"]:
        lines += ["", f"### `{gate['gate']}` {'passed' if gate['ok'] else 'failed'}"]
        if gate["findings"]:  # they can quote users' text, which must mention nobody and link to nothing
            text = "\n".join(gate["findings"])
            fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
            lines += ["", f"{fence}text", text, fence]
        if gate["figures"]:
            header, *rows = figure_rows(gate["figures"])
            lines += ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))]
            lines += [] if gate["baseline"] else ["", "There is no baseline to compare with."]
    return "\n".join(lines) + "\n"


def figure_rows(figures: Json) -> list[list[str]]:
    """Return a table with its header."""
    if "old" not in figures["coverage"]:
        return [["", "today"], *([FIGURES[name][0], shown(name, one["new"])] for name, one in figures.items())]
    kind = "paired 95%" if figures["coverage"]["paired"] else "95%"
    return [
        ["", "baseline", "today", f"{kind} interval of the change"],
        *(
            [FIGURES[name][0], shown(name, one["old"]), shown(name, one["new"]), interval(name, *one["interval"])]
            for name, one in figures.items()
        ),
    ]
