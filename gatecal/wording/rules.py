"""The rules by which a record accepts, rejects and escalates, in words."""

from gatecal.record.schema import CutsAndRates, Record
from gatecal.record.settings import LEARNED

_SLICES_NAMED = 4


def rules_of_the_cuts(record: Record) -> dict[str, str]:
    """Say when each action is taken."""
    point = record.operating_point
    score = "learned score" if record.statistic == LEARNED else "score"
    score += " less its answer's offset" * bool(record.per_answer)
    accept, reject = sides_of(record, point)
    if "never" in reject and not (record.served_slices or point.second_cuts):
        return {
            "accept": "never" if "never" in accept else f"{score} {accept}",
            "reject": "never",
            "escalate": "otherwise",
        }
    between = "never: one cut meets both targets" if point.t_low == point.t_high else "in between"
    if served := record.served_slices:
        own = {name: sides_of(record, entry) for name, entry in list(served.items())[:_SLICES_NAMED]}
        more = [f"its own cut in {len(served) - len(own):,} more slices"] * (len(served) > len(own))
        accept, reject = (
            ", ".join([*(f"{own[name][side]} in {name}" for name in own), *more, f"{rule} in any other slice"])
            for side, rule in enumerate((accept, reject))
        )
        between = "in between"
    if point.second_cuts:
        between = "in between, unless the second stage decides"
    sides = {"accept": accept, "reject": reject}
    return {name: rule if rule == "never" else f"{score} {rule}" for name, rule in sides.items()} | {
        "escalate": between
    }


def sides_of(record: Record, cuts: CutsAndRates) -> tuple[str, str]:
    low = record.printed(cuts.t_low)
    high = record.printed(cuts.t_high)
    sides = (f"<= {low}", f"> {high}") if record.lower_is_better else (f">= {high}", f"< {low}")
    accept, reject = ("never" if side.endswith("never") else side for side in sides)
    return accept, reject


def served_table(record: Record) -> tuple[list[str], list[list[str]]]:
    """Return the cuts that each slice is served, where slices have their own."""
    served: dict[str, CutsAndRates] = {**record.served_slices}
    rows = [*served.items(), ("any other", record.operating_point)] if served else []
    return ["slice", "accept", "reject"], [[name, *sides_of(record, cuts)] for name, cuts in rows]
