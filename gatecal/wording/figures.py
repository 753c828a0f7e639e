"""A record's figures in sentences, for the terminal and the report alike."""

from collections.abc import Mapping

from gatecal.base.digests import Json
from gatecal.record.schema import Record
from gatecal.scoring.statistics import uses_beta
from gatecal.sources.places import name_places
from gatecal.wording.numbers import RATE_NAMES, counted, number, percent, share
from gatecal.wording.tables import answer_cuts, signal_table


def grade_in_words(grade: Json, targets: Mapping[str, float]) -> str:
    """Say what the user's own threshold does. The grade from a page of a kind's own brings its words."""
    if "sentence" in grade:
        return str(grade["sentence"])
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


def disputes(count: int, gate: str) -> str | None:
    if not count:
        return None
    return (
        f"Labellers disagree on {counted(count, 'row')}. A disputed row counts as wrong until a third label "
        f"decides. To settle it now, fill in its label in `gatecal label {gate} --export FILE`, and take that file."
    )


def left_out(record: Record) -> list[str]:
    """Return a phrase for each kind of row that was not taken at face value."""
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
        "not_retrieved": "whose relevant passage is not among the candidates",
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


def weakest_negatives(record: Record) -> str | None:
    """Point out the type of negative that is accepted most often."""
    if len(record.negative_types) < 2:
        return None
    name, entry = max(record.negative_types.items(), key=lambda item: (item[1].far, item[1].escalated))
    return (
        f"The weakest type is {name}: {entry.far:.1%} of its {entry.n:,} rows are accepted and {entry.escalated:.1%} "
        f"are escalated. The FAR of {share(record.operating_point.far)} is over all negatives, and rises if such rows "
        "are more common in traffic than in the labels."
    )


def choices(record: Record) -> dict[str, str | None]:
    """Say what was chosen from labels before the cuts, by heading."""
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
