"""A record's tables, each as a header and rows of text."""

from gatecal.record.schema import FittedSlice, Record, SliceCuts
from gatecal.wording.numbers import share


def answer_cuts(record: Record) -> dict[str, list[float]]:
    """Return each answer's own t_low and t_high."""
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
