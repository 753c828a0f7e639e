"""What is said about a record that was certified on a fixed sample."""

from gatecal.kinds.registry import KINDS
from gatecal.record.parts import not_none
from gatecal.record.schema import LabelsNeeded, Record
from gatecal.wording.figures import choices, left_out, score_used
from gatecal.wording.numbers import listed, percent, share

LEAST_EFFECTIVE_SHARE = 2 / 3

_POPULATIONS = {
    "mined": "the pairs of each text with its one nearest neighbour",
    "escalated": "the rows that were escalated for review",
}


def promise(record: Record) -> str:
    if record.verdict == "uninformative":
        return "Nothing is promised: this score does not tell positives from negatives."
    parts = (
        _claims,
        _conditions,
        _mix,
        _answers,
        _own_cuts,
        _slices,
        guards_needed,
        _dependence,
        with_turnover,
        _growth,
    )
    return " ".join(filter(None, (part(record) for part in parts)))


def facts(record: Record) -> dict[str, str]:
    point = record.operating_point
    low, high = not_none(record.auc_interval)
    equal_error = not_none(record.eer)
    accuracy = record.top1_accuracy
    in_traffic = record.in_traffic
    mix = f" where {point.prevalence:.1%} are positives" if point.prevalence else ""
    found = {
        "observed": f"FAR {share(point.far)} (bound {share(point.far_bound)}), FRR {point.frr:.1%} "
        f"(bound {point.frr_bound:.1%}); {in_traffic.escalated:.1%} escalated",
        "accepted": f"{in_traffic.accepted:.1%} of rows{mix}, of which {in_traffic.error_rate:.1%} are "
        + ("wrong" if record.counts_wrong_answers else "known to be wrong (wrong answers go uncounted)")
        + (f"; top-1 accuracy of the positives among them {accuracy:.1%}" if accuracy is not None else ""),
        "AUC": f"{record.auc:.3f} (95% interval {low:.3f} to {high:.3f}; "
        f"shuffled labels reach {not_none(record.floor).auc_high:.3f}); "
        f"equal-error rate {equal_error.rate:.1%} at {record.printed(equal_error.threshold)}",
        "gap": record.gap and f"the classes do not overlap between {' and '.join(map(record.printed, record.gap))}",
        "score": score_used(record),
        **choices(record),
        "rows": "; ".join(left_out(record)),
    }
    return {heading: text for heading, text in found.items() if text}


def why_provisional(record: Record) -> str:
    needed = shortfall(record.labels_needed, record.settings.empirical, with_advice=True)
    return f"The targets are not certified, so the cuts carry no guarantee. {needed}"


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


def _claims(record: Record) -> str:
    point = record.operating_point
    certified = record.verdict == "certified"
    claims = {
        "far": "of negatives are accepted",
        "error": f"of accepted rows are {'wrong' if record.counts_wrong_answers else 'negatives'}",
        "frr": "of positives are rejected",
    }
    stated = " and ".join(
        f"at most {percent(target) if certified else share(point.bounds[name])} {claim}"
        for name, claim in claims.items()
        if (target := point.target.rates.get(name))
    )
    if not certified:
        return f"These cuts carry no guarantee that the targets are met. The labels show only that {stated}."
    return f"{stated[0].upper()}{stated[1:]}."


def _conditions(record: Record) -> str:
    settings = record.settings
    population = "real traffic"
    if sheets := settings.certify_on:
        names = dict(_POPULATIONS)
        if record.neighbours:
            among = f"with --neighbours {record.neighbours}"
            names["mined"] = f"the pairs that `apply --within` judges in the mined table {among}"
        elif record.tallies.closest_first:
            names["mined"] = "the closest of the mined pairs"
        population = f"{' and '.join(names[name] for name in sheets)} ({' and '.join(sheets)} rows, not all traffic)"
    distinct = "distinct, " if KINDS[record.kind].texts and settings.repeats == "drop" else ""
    groups = ", each group counting once" if record.excluded.same_group else ""
    size = f", at a pool size of {record.pool_size:,}" if record.pool_size else ""
    return (
        f"Each bound holds at {percent(settings.target.confidence)} confidence by itself, "
        f"for {distinct}independent rows drawn like {population}{groups}{size}."
    )


def _mix(record: Record) -> str | None:
    if not record.settings.target.error:
        return None
    if stated := record.settings.prevalence:
        return f"The error rate holds where {percent(stated)} of the rows are positives."
    if measured := record.settings.traffic_prevalence:
        return (
            "The traffic has clearly fewer positives than the labelled sample, so the error rate is bounded where "
            f"{percent(measured)} of the rows are positives: the least share that the traffic's scores allow."
        )
    mix = record.bounded_at
    return (
        f"The error rate holds where {percent(round(mix, 3) or mix)} of the rows are positives, as in the labelled "
        "sample. With fewer it is higher: state the real share as `prevalence`."
    )


def _answers(record: Record) -> str | None:
    if record.counts_wrong_answers:
        return None
    return (
        "Wrong answers are not counted where a query has no `answer`: an accepted one may still get the wrong answer."
    )


def _own_cuts(record: Record) -> str | None:
    return "That is over all answers together. Nothing is promised for any one answer." if record.per_answer else None


def _slices(record: Record) -> str | None:
    served = record.served_slices
    targets = record.settings.target.rates
    if not served:
        return None
    held = [
        name for name, entry in served.items() if all(not_none(entry.bounds[rate]) <= targets[rate] for rate in targets)
    ]
    within = f"Within each of the slices {listed(held)}, the targets hold by themselves. " if held else ""
    if record.rules_version == 1:  # the slices' cuts were not yet certified together
        return f"{within}That is all: nothing is promised for other slices, or for all together."
    return (
        f"That is over all slices together. {within}Nothing is promised within any {'other' if held else 'one'} slice."
    )


def guards_needed(record: Record) -> str | None:
    if not record.operating_point.needs_guards:
        return None
    return "It takes escalating the rows that the model truncated or could not read, as `gatecal apply` does."


def with_turnover(record: Record) -> str | None:
    if not record.settings.turnover:
        return None
    return "The pool's items come and go. It holds while the pool and the traffic stay alike, which the audit watches."


def _dependence(record: Record) -> str | None:
    if record.effective_share >= LEAST_EFFECTIVE_SHARE:
        return None
    return "These labelled pairs share texts, so they are not independent, and the real confidence is lower."


def _growth(record: Record) -> str | None:
    """A negative that passes against n items with probability p passes against g times n with at most 1 - (1 - p)^g."""
    point = record.operating_point
    factor = record.settings.growth_factor
    if not record.pool_size or KINDS[record.kind].has_pairs:
        return None
    expected, bound = (1 - (1 - not_none(far)) ** factor for far in (point.far, point.far_bound))
    target = point.target.far
    remedy = ""
    if target and bound > target and record.statistic == "top1" and not record.settings.headroom:
        remedy = " Set headroom = true to keep the target until then."
    return (
        f"At the growth limit, {factor:g} times that size, expect a FAR of {expected:.1%} (bound {bound:.1%}) "
        f"if new items resemble the old.{remedy}"
    )
