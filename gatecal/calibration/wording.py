"""A record in plain words, for the terminal and the report alike."""

from gatecal.digests import Json
from gatecal.stats.names import USES_BETA
from gatecal.tables.places import name_places

RATE_NAMES = {"far": "FAR", "frr": "FRR", "error": "error rate"}


def percent(rate: float) -> str:
    """A target as its owner wrote it: 5%, 0.1%."""
    return f"{100 * rate:.4g}%"


def number(value: float, *neighbours: float) -> str:
    """A score to four places, or as many more as it takes to tell it from its neighbours."""
    if value and not 1e-3 <= abs(value) < 1e6:
        return f"{value:.5g}"
    others = [other for other in (*neighbours, 1.0) if other != value]
    places = next((p for p in range(4, 10) if all(round(value, p) != round(other, p) for other in others)), 10)
    return f"{value:.{places}f}"


def rules(record: Json) -> dict[str, str]:
    """When each action is taken."""
    point = record["operating_point"]
    low, high = number(point["t_low"], point["t_high"]), number(point["t_high"], point["t_low"])
    accept, reject = (f"<= {low}", f"> {high}") if record["lower_is_better"] else (f">= {high}", f"< {low}")
    between = "never: one cut meets both targets" if point["t_low"] == point["t_high"] else "in between"
    return {"accept": f"score {accept}", "reject": f"score {reject}", "escalate": between}


def promise(record: Json) -> str:
    point = record["operating_point"]
    target = point["target"]
    if record["verdict"] == "uninformative":
        return "Nothing is promised: this score does not tell positives from negatives."
    claims = {
        "far": "of negatives are accepted",
        "error": "of accepted rows are wrong",
        "frr": "of positives are rejected",
    }
    limits = {
        name: percent(target[name]) if record["verdict"] == "certified" else f"{point[f'{name}_bound']:.1%}"
        for name in claims
        if target[name]
    }
    stated = " and ".join(f"at most {limit} {claims[name]}" for name, limit in limits.items())
    size = f", at a pool size of {record['pool_size']:,}" if record["pool_size"] else ""
    if record["settings"]["headroom"]:
        size += f" (FAR up to {record['settings']['growth_factor']:g} times that, if new items resemble the old)"
    distinct = "distinct, " if record["kind"] != "scores" and record["settings"]["repeats"] == "drop" else ""
    return (
        f"{stated[0].upper()}{stated[1:]}. Each bound holds at {percent(target['confidence'])} confidence by itself, "
        f"for {distinct}independent rows drawn like real traffic{size}."
    )


def labels_short(record: Json) -> str:
    needed = " and ".join(f"{count:,} more {name}" for name, count in record["labels_needed"].items() if count)
    return f"Certifying takes at least {needed}." if needed else "Label more rows."


def left_out(record: Json) -> list[str]:
    """A phrase for each kind of row that was not taken at face value."""
    excluded, tallies, places = record["excluded"], record["tallies"], record["provenance"]["excluded_rows"]
    names = {
        "repeated": "repeated",
        "conflicting": "with both labels",
        "in_pool": "in the pool",
        "other_label": "with another label",
    }
    phrases = [
        f"{excluded[reason]:,} {name} ({name_places(places[reason], excluded[reason])})"
        for reason, name in names.items()
        if excluded[reason]
    ]
    notes = {
        "relabelled": "negatives count as positives, their answer being in the pool",
        "masked": "queries had their own item hidden",
        "unscored": "rows have no neighbour, and count as escalated",
    }
    return phrases + [f"{tallies[name]:,} {note}" for name, note in notes.items() if tallies[name]]


def facts(record: Json) -> dict[str, str]:
    """What was observed, and under which conditions, by heading."""
    point, (low, high), second = record["operating_point"], record["auc_interval"], record["second_stage"]
    undecided = (second or record)["ambiguity_fraction"]
    accuracy = record["top1_accuracy"]
    found = {
        "observed": f"FAR {point['far']:.1%} (bound {point['far_bound']:.1%}), FRR {point['frr']:.1%} "
        f"(bound {point['frr_bound']:.1%}); {undecided:.1%} escalated",
        "accepted": f"{record['coverage']:.1%} of rows, of which {record['error_rate']:.1%} are wrong"
        + (f"; top-1 accuracy of the positives among them {accuracy:.1%}" if accuracy is not None else ""),
        "AUC": f"{record['auc']:.3f} (95% interval {low:.3f} to {high:.3f}; "
        f"shuffled labels reach {record['floor']['auc_high']:.3f}); "
        f"equal-error rate {record['eer']['rate']:.1%} at {number(record['eer']['threshold'])}",
        "gap": record["gap"] and f"the classes do not overlap between {' and '.join(map(number, record['gap']))}",
        "score": _score(record),
        "2nd stage": second and second["used"] and _second_stage(record),
        "rows": "; ".join(left_out(record)),
    }
    return {heading: text for heading, text in found.items() if text}


def _score(record: Json) -> str:
    parts = [record["statistic"], record["metric"], record["space_version"]]
    if record["statistic"] in USES_BETA:
        parts.insert(1, f"beta {record['attention']['beta']:.3g}")
    if directions := record["floor"]["random_directions"]:
        parts.append(f"random directions score {directions['mean']:.3f}")
    if record["selection"]:
        parts.append(f"choices were made on {record['selection']['rows']:,} further rows")
    return ", ".join(filter(None, parts))


def _second_stage(record: Json) -> str:
    second, cuts = record["second_stage"], record["operating_point"]["second_cuts"]
    signs = {"t_high": "accept at >=", "t_low": "reject below"}
    rule = ", ".join(f"{sign} {number(cuts[cut])}" for cut, sign in signs.items() if cuts[cut] is not None)
    return f"{second['model'] or 'your column'} is asked about {second['share_sent']:.1%} of rows: {rule}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def slice_table(record: Json) -> tuple[list[str], list[list[str]]]:
    header = ["slice", "pos", "neg", "AUC", "equal-error at", "global FAR", "global FRR", "own cuts"]
    rows = []
    for name, entry in record["slices"].items():
        fitted = "auc" in entry
        own = f"{number(entry['t_low'])} {number(entry['t_high'])}{' (served)' * entry['served']}" if fitted else "-"
        separation = [f"{entry['auc']:.3f}", number(entry["eer"]["threshold"])] if fitted else ["-", "-"]
        counts = [f"{entry['positives']:,}", f"{entry['negatives']:,}"]
        rows.append([name, *counts, *separation, share(entry["global_far"]), share(entry["global_frr"]), own])
    return header, rows


def negative_table(record: Json) -> tuple[list[str], list[list[str]]]:
    types = sorted(record["negative_types"].items(), key=lambda item: -item[1]["far"])
    rows = [
        [name, f"{entry['n']:,}", *(share(entry[rate]) for rate in ("far", "far_bound", "escalated"))]
        for name, entry in types
    ]
    return ["negative type", "rows", "accepted", "bound", "escalated"], rows
