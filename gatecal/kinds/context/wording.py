"""What is said about a context gate's record."""

from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.wording.figures import left_out
from gatecal.wording.numbers import listed, percent


def _subject(record: Record) -> str:
    candidates = f"top {record.settings.k}" if record.settings.has_pool else "candidates"
    return f"questions whose {candidates} hold a relevant passage"


def promise(record: Record) -> str:
    target = record.settings.target
    if record.verdict != "certified":
        keeps_all = " The gate keeps every candidate." * (record.operating_point.t_low == 0)
        return f"No promise yet: there are too few labelled {_subject(record)}.{keeps_all}"
    when = " whenever the labelling stops," * record.is_from_a_queue
    groups = " Each group counts once." * bool(record.excluded.same_group)
    return (
        f"Of the {_subject(record)}, at most {percent(target.frr)} keep none. That holds at "
        f"{percent(target.confidence)} confidence{when} for questions like the labelled ones.{groups}"
    )


def facts(record: Record) -> dict[str, str]:
    context = not_none(record.context)
    point = record.operating_point
    found = {
        "kept": f"{context.mean_kept:.2f} of {context.mean_candidates:.3g} passages on average "
        f"(at most {context.mean_kept_bound:.2f})"
        + (f"; a fixed k would need {context.fixed_k}" if context.fixed_k else ""),
    }
    if record.positive_set.n:
        found["lost"] = (
            f"{point.frr:.1%} of {record.positive_set.n:,} {_subject(record)} keep none (at most {point.frr_bound:.1%})"
        )
    if (served := context.answerable) and record.settings.has_pool:
        found["served"] = (
            f"{served.share:.1%} of all {served.questions:,} answerable questions keep a relevant passage "
            f"(at least {served.bound:.1%})"
        )
    if refused := context.unanswerable:
        found["no answer"] = (
            f"{refused.share:.1%} of {refused.questions:,} questions with no answer keep nothing "
            f"(at least {refused.bound:.1%})"
        )
    found["score"] = _score(record)
    if plain := context.without_scores:
        found["no scores"] = f"{plain.mean_kept:.2f} passages are kept where your retriever's scores are not passed"
    if phrases := left_out(record):
        found["left out"] = "; ".join(phrases)
    return found


def _score(record: Record) -> str:
    model = not_none(record.context).model
    if model.first is None:
        return f"the cosine's gap to the best, as too few questions are labelled to learn one; {record.space_version}"
    second = record.second_stage
    sent = f"; {second.model} reads {second.share_sent:.1%} of the candidates" if second and second.used else ""
    return f"learned from {model.questions:,} further questions{sent}; {record.space_version}"


def rules(record: Record) -> dict[str, str]:
    cut = f"{record.operating_point.t_low:.3g}"
    return {
        "accept": f"keep a passage whose score is >= {cut}",
        "reject": f"drop a passage whose score is < {cut}",
        "escalate": "keep a passage that the model cannot read",
    }


def why_provisional(record: Record) -> str:
    needed = record.labels_needed
    remedy = f" Run `gatecal label {record.gate}`." * record.is_from_a_queue
    return (
        f"{record.positive_set.n:,} labelled {_subject(record)} are too few to certify the target. It takes at least "
        f"{needed.positives:,} more, and about {needed.positives_advised:,} more to learn a score too.{remedy}"
    )


def gone_ids(record: Record) -> str | None:
    context = not_none(record.context)
    if not context.gone_questions:
        return None
    return (
        f"{context.gone_questions:,} questions name a relevant id that the pool lacks: "
        f"{listed([repr(name[:40]) for name in context.gone_ids], 5)}. One with no id left counts as having no answer. "
        "Give them today's ids."
    )


def unreadable(record: Record) -> str | None:
    if not (count := record.tallies.unreadable):
        return None
    return (
        f"The model cannot read {count:,} questions, or not to their end. Such a question keeps all its candidates. "
        "For other scripts, use a multilingual model."
    )
