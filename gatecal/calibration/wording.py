"""A record in plain words, for the terminal and the report alike."""

from collections.abc import Mapping

from gatecal.base.digests import Json
from gatecal.record.schema import CutsAndRates, FittedSlice, LabelsNeeded, Record, SliceCuts
from gatecal.record.settings import LEARNED
from gatecal.scoring.statistics import uses_beta
from gatecal.sources.places import name_places

RATE_NAMES = {"far": "FAR", "frr": "FRR", "error": "error rate"}

_SLICES_NAMED = 4


def percent(rate: float) -> str:
    """A target as its owner wrote it: 5%, 0.1%."""
    return f"{100 * rate:.4g}%"


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def number(value: float) -> str:
    """A score to read, not to copy."""
    return f"{value:.5g}" if value and not 1e-3 <= abs(value) < 1e6 else f"{value:.4f}"


def rates_in_words(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{RATE_NAMES[name]} {rate:.1%}" for name, rate in rates.items())


def above_their_targets(names: list[str], targets: Mapping[str, float]) -> str:
    return " and ".join(f"{RATE_NAMES[name]} is above its target of {percent(targets[name])}" for name in names)


def counts_wrong_answers(record: Record) -> bool:
    """False for a pool gate with positives whose right answer is not known."""
    unjudged = record.tallies.unjudged  # None in the first release's records
    return record.attention is None or not (record.top1_accuracy is None if unjudged is None else unjudged)


def rules(record: Record) -> dict[str, str]:
    """When each action is taken."""
    point = record.operating_point
    score = "learned score" if record.statistic == LEARNED else "score"
    score += " less its answer's offset" * bool(record.per_answer)
    accept, reject = _sides(record, point)
    if record.table:
        return {
            "accept": "where a label says so" if "never" in accept else f"{score} {accept}, or a label says so",
            "reject": "a row that stays as it is",
            "escalate": "a doubtful row, until it has a label",
        }
    if "never" in reject and not (record.served_slices or point.second_cuts):
        return {
            "accept": "never" if "never" in accept else f"{score} {accept}",
            "reject": "never",
            "escalate": "otherwise",
        }
    between = "never: one cut meets both targets" if point.t_low == point.t_high else "in between"
    if served := record.served_slices:
        own = {name: _sides(record, entry) for name, entry in list(served.items())[:_SLICES_NAMED]}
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


def _sides(record: Record, cuts: CutsAndRates) -> tuple[str, str]:
    low = record.printed(cuts.t_low)
    high = record.printed(cuts.t_high)
    sides = (f"<= {low}", f"> {high}") if record.lower_is_better else (f">= {high}", f"< {low}")
    accept, reject = ("never" if side.endswith("never") else side for side in sides)
    return accept, reject


def served_table(record: Record) -> tuple[list[str], list[list[str]]]:
    """The cuts that each slice is served, where slices have their own."""
    served: dict[str, CutsAndRates] = {**record.served_slices}
    rows = [*served.items(), ("any other", record.operating_point)] if served else []
    return ["slice", "accept", "reject"], [[name, *_sides(record, cuts)] for name, cuts in rows]


def graded(grade: Json, targets: Mapping[str, float]) -> str:
    """What the user's own threshold does."""
    rates = {"far": grade["far"], "frr": grade["frr"], "error": grade["error_rate"]}
    on = f" on {grade['score']}" if grade["score"] != "the score" else ""
    sentences = [
        f"Your threshold of {grade['threshold']!r}{on} accepts {grade['far']:.1%} of the negatives and rejects "
        f"{grade['frr']:.1%} of the positives."
    ]
    if "error" in targets:
        mix = f", where {percent(grade['prevalence'])} of all rows are positives" if grade["prevalence"] else ""
        sentences.append(f"Of the rows that it accepts, {rates['error']:.1%} are wrong{mix}.")
    if missed := [RATE_NAMES[name] for name, target in targets.items() if rates[name] > target]:
        sentences.append(f"It misses the {' and '.join(missed)} target{'s' * (len(missed) > 1)}.")
    elif "error" in targets and grade["error_bound"] > targets["error"]:
        sentences.append(
            f"These rows are too few to show that it meets the target: the bound is {grade['error_bound']:.1%}."
        )
    else:
        sentences.append("On these rows it is within the targets.")
    return " ".join(sentences)


def shortfall(needed: LabelsNeeded, empirical: bool, with_advice: bool = False) -> str:
    def more(suffix: str) -> str:
        sides = ("positives", "negatives")
        return " and ".join(f"{count:,} more {side}" for side in sides if (count := getattr(needed, side + suffix)))

    if empirical:
        return "Cuts at the observed rates seldom can be. Remove `empirical`."
    if needed.positives_advised is None:
        return "Even the best-scoring rows are wrong too often, so more labels are unlikely to help. Improve the score."
    least = f"Certifying takes at least {more('')}." if more("") else "Label more rows."
    if not (with_advice and more("_advised")):
        return least
    return (
        f"{least} A realistic number is {more('_advised')}. Draw them at random and label them in one go: "
        "adding a few at a time until the verdict flips voids the guarantee."
    )


def disputes(count: int, gate: str) -> str | None:
    if not count:
        return None
    return (
        f"Labellers disagree on {count:,} row{'s' * (count > 1)}. A disputed row counts as wrong until it is settled: "
        f"fill in its label in `gatecal label {gate} --export FILE`, and take that file."
    )


def left_out(record: Record) -> list[str]:
    """A phrase for each kind of row that was not taken at face value."""
    excluded = vars(record.excluded)
    tallies = vars(record.tallies)
    places = record.provenance.excluded_rows
    names = {
        "repeated": "repeated",
        "conflicting": "with both labels",
        "in_pool": "in the pool",
        "other_label": "with another label or none",
        "blank": "with a blank text",
        "not_random": "from review sheets, not drawn at random",
        "other_population": "outside certify_on",
        "same_group": "from a group that counts already",
    }
    phrases = [
        f"{excluded[reason]:,} {name} ({name_places(places[reason], excluded[reason])})"
        for reason, name in names.items()
        if excluded.get(reason) and reason in places
    ]
    notes = {
        "relabelled": "negatives count as positives, their answer being in the pool",
        "masked": "queries had their own item hidden",
        "rechecked": "rows have their label from a review sheet",
        "unscored": "rows have no neighbour, and count as escalated",
    }
    return phrases + [f"{tallies[name]:,} {note}" for name, note in notes.items() if tallies.get(name)]


def score_used(record: Record) -> str:
    parts = [record.statistic, record.metric, record.space_version]
    if record.attention and uses_beta(record.statistic):
        at_edge = record.attention.queries_at_edge
        own = "" if at_edge is None else f" for the median query ({at_edge:.1%} at the grid's edge)"
        parts.insert(1, f"beta {record.attention.beta:.4g}{own}" if own else f"beta {record.attention.beta:.3g}")
    if record.floor and (directions := record.floor.random_directions):
        parts.append(f"random directions score {directions['mean']:.3f}")
    if record.selection:
        parts.append(f"choices were made on {record.selection.rows:,} further rows")
    return ", ".join(filter(None, parts))


def answer_cuts(record: Record) -> dict[str, list[float]]:
    """Each answer's own t_low and t_high."""
    own = record.per_answer
    point = record.operating_point
    return (
        {
            name: [own.shifted(cut, -offset) for cut in (point.t_low, point.t_high)]
            for name, offset in own.offsets.items()
        }
        if own
        else {}
    )


def answer_table(record: Record) -> tuple[list[str], list[list[str]]]:
    cuts = sorted(answer_cuts(record).items(), key=lambda item: -item[1][1])
    return ["served answer", "t_low", "t_high"], [[name, *map(record.printed, own)] for name, own in cuts]


def signal_table(record: Record) -> tuple[list[str], list[list[str]]]:
    shares = (
        sorted(record.learned.shares.items(), key=lambda item: -item[1])
        if record.learned and record.learned.used
        else []
    )
    return ["signal", "share of the movement"], [[name, f"{size:.0%}"] for name, size in shares if size >= 0.005]


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def slice_table(record: Record) -> tuple[list[str], list[list[str]]]:
    header = ["slice", "pos", "neg", "AUC", "equal-error at", "global FAR", "global FRR", "own cuts"]
    rows = []
    for name, entry in record.slices.items():
        own = "-"
        separation = ["-", "-"]
        if isinstance(entry, SliceCuts):
            own = f"{record.printed(entry.t_low)} {record.printed(entry.t_high)}{' (served)' * entry.served}"
        if isinstance(entry, FittedSlice):
            separation = [f"{entry.auc:.3f}", record.printed(entry.eer.threshold)]
        counts = [f"{entry.positives:,}", f"{entry.negatives:,}"]
        rows.append([name, *counts, *separation, share(entry.global_far), share(entry.global_frr), own])
    return header, rows


def negative_table(record: Record) -> tuple[list[str], list[list[str]]]:
    types = sorted(record.negative_types.items(), key=lambda item: -item[1].far)
    rows = [[name, f"{entry.n:,}", *map(share, (entry.far, entry.far_bound, entry.escalated))] for name, entry in types]
    return ["negative type", "rows", "accepted", "bound", "escalated"], rows


def weakest_negatives(record: Record) -> str | None:
    """Points out the type of negative that is accepted most often."""
    if len(record.negative_types) < 2:
        return None
    name, entry = max(record.negative_types.items(), key=lambda item: (item[1].far, item[1].escalated))
    return (
        f"The weakest type is {name}: {entry.far:.1%} of its {entry.n:,} rows are accepted and {entry.escalated:.1%} "
        f"are escalated. The FAR of {share(record.operating_point.far)} is over all negatives, and rises if such rows "
        "are more common in traffic than in the labels."
    )


def choices(record: Record) -> dict[str, str | None]:
    """What was chosen from labels before the cuts, by heading."""
    return {"signals": _signals(record), "answers": _answers(record), "2nd stage": _second_stage(record)}


def _signals(record: Record) -> str | None:
    if not (record.learned and record.learned.used):
        return None
    _, rows = signal_table(record)
    labels = f"{record.learned.rows:,} rows"
    origin = f"fitted on {labels}"
    if record.learned.from_the_pool:
        origin = "taught by the pool" + f", and adjusted on {labels}" * bool(record.learned.rows)
    return "; ".join(filter(None, [", ".join(map(" ".join, rows[:5])), origin]))


def _answers(record: Record) -> str | None:
    if record.per_answer is None:
        return None
    cuts = sorted(cuts[1] for cuts in answer_cuts(record).values())
    return f"{len(cuts):,} have cuts of their own; t_high runs from {number(cuts[0])} to {number(cuts[-1])}"


def _second_stage(record: Record) -> str | None:
    second = record.second_stage
    cuts = record.operating_point.second_cuts
    if not (second and cuts):
        return None
    sides = {"accept at >=": cuts.t_high, "reject below": cuts.t_low}
    rule = ", ".join(f"{sign} {record.printed(cut)}" for sign, cut in sides.items() if cut is not None)
    if cuts.first_weight:
        rule = f"its score plus {cuts.first_weight:g} times the first; {rule}"
    return f"{second.model or 'your column'} is asked about {second.share_sent:.1%} of rows: {rule}"
