"""What the page says about a gate. Its reader knows the requests and their answers, and nothing of gatecal."""

import math
from collections.abc import Collection

from gatecal.base.digests import Json
from gatecal.release.evidence import DrawnAudit
from gatecal.release.looking import Look
from gatecal.release.situations import Situation
from gatecal.release.verdict import Verdict
from gatecal.web.sitting import Task
from gatecal.wording.numbers import counted

_OWNER = "the person who looks after this gate"
_TELL_NOW = f"Tell {_OWNER} now. If you do not know who that is, ask whoever sent you this page."
_TELL = f"Tell {_OWNER}."

_HEALTH = {"ok": "The gate is OK", "attention": "The gate needs attention", "broken": "The gate is broken"}
_IN_GENERAL = {
    "ok": "It is working, and nothing speaks against it.",
    "attention": f"Something waits for {_OWNER}. You can go on labelling.",
    "broken": "It cannot be relied on just now.",
}
_NOT_BEGUN = "It has not started to work yet. It needs labels, and then an update."
_SITUATIONS = {
    Situation.DAMAGED: "It is switched off, because its files cannot be read.",
    Situation.AUDIT_FAILED: "It is switched off, because an audit found too many mistakes.",
    Situation.STOPPED: "It is switched off, because something that it depends on has changed.",
    Situation.AUDIT_ABOVE_TARGET: "It is still on, but audits find clearly more mistakes than are allowed.",
    Situation.PROMISE_BROKEN: "It is still on, but makes more mistakes than are allowed.",
    Situation.UNCHECKED: "It is still on, but nobody can check just now whether it is safe.",
    Situation.STOPPED_ACCEPTING: "It has stopped working, because its labels no longer show that it is safe.",
    Situation.UNREADABLE_INPUTS: f"Some of its files cannot be read. {_TELL}",
    Situation.HOLDING: "It works as it did before a recent change. That change waits for more labels.",
    Situation.RUN_FAILED: f"Its last update has failed. {_TELL}",
    Situation.MISSING: _NOT_BEGUN,
    Situation.NOT_BEGUN: _NOT_BEGUN,
    Situation.RUN_DUE: "It is working. New labels or other changes wait for its next update.",
    Situation.ACCEPTS_NOTHING: f"It decides nothing by itself, because it cannot tell right from wrong. {_TELL}",
    Situation.MOSTLY_WRONG: f"Most of what it decides by itself is wrong. {_TELL}",
    Situation.REGRESSED: "It is working, but less well than it did before its last update.",
    Situation.PROVISIONAL: "It has too few labels to show that it is safe.",
    Situation.AUDIT_INCONCLUSIVE: "Audits find a few more mistakes than are allowed. That may be chance.",
    Situation.TRAFFIC_SHIFTED: "It is working, but today's requests differ from those that it was set up with.",
}

# By the audit's level: how it ended, what that means, and what to do.
_ENDINGS = {
    "failed": (
        "The audit has failed, and the gate is switched off",
        "It made too many mistakes, so it now decides nothing by itself. You did nothing wrong by finding them.",
        _TELL_NOW,
    ),
    "warning": (
        "The audit found too many mistakes",
        "The gate is still on, but it is wrong more often than is allowed. More audited rows may switch it off.",
        _TELL_NOW,
    ),
    "inconclusive": (
        "The audit cannot tell yet",
        "There were a few more mistakes than are allowed, which may be chance.",
        f"Audit more rows if you have time. Otherwise tell {_OWNER}.",
    ),
    "passed": (
        "The audit found nothing against the gate",
        "The mistakes so far are within what is allowed.",
        "You need not tell anyone about this audit.",
    ),
    "not measured": ("The audit has no result yet", "None of its rows counts so far.", "Audit more rows."),
}
_FINISHED: dict[Task, str] = {
    "queue": "Nothing is left to label. Thank you.",
    "audit": "No request is left to audit. There will be more once new ones have come in.",
    "review": "No doubtful pair is left. Thank you.",
    "disagreements": "No disagreement is open.",
}
_NOT_READY: dict[Task, str] = {
    "queue": f"The rows cannot be prepared just now. If this stays so, tell {_OWNER}.",
    "audit": f"An audit needs a gate that is at work, and the requests that it has handled. Ask {_OWNER}.",
    "review": "Pairs come up for review once the first rows of the Queue are labelled.",
    "disagreements": f"The labels cannot be read just now. If this stays so, tell {_OWNER}.",
}


def about_the_gate(verdict: Verdict) -> Json:
    """Return the verdict as every command gives it, and beside that in the reader's words."""
    plain = _SITUATIONS.get(verdict.situation, _IN_GENERAL[verdict.health])
    if verdict.health == "broken":
        plain += f" {_TELL}"
    return {**verdict.in_words(), "title": _HEALTH[verdict.health], "plain": plain}


def about_the_audit(audit: DrawnAudit) -> Json:
    wrong = sum(request.is_wrong for request in audit.requests)
    figures = "No request has been audited yet."
    if audit.requests:
        figures = (
            f"All audits so far cover {counted(len(audit.requests), 'request')}, with {counted(wrong, 'mistake')}. "
            f"At most {round(100 * audit.target, 2):g} in 100 are allowed."
        )
    ending = dict(zip(("title", "meaning", "to_do"), _ENDINGS[audit.level], strict=True))
    return {"level": audit.level, "figures": figures, **ending}


def about_the_labels(labelled: int, figures: Json | None, kind: str, look: Look) -> str:
    """Return what a queue's labels have bought. Without `figures`, nothing may be claimed for them."""
    so_far = f"{counted(labelled, 'row')} labelled so far, by everyone."
    if figures is None:
        return so_far
    is_broken = look.verdict.health == "broken"
    is_at_work = look.record and look.record.coverage and not is_broken
    is_worth_more = figures.get("worth_more", True)
    if figures["certified"]:
        can = {"table": "merge the clear duplicates", "context": "choose passages"}
        what = can.get(kind, f"handle {_share(figures['coverage'])} of the requests")
        if is_broken:
            return f"{so_far} That would be enough for the gate to {what} by itself, once it is mended."
        more = "More labels can improve on that." if is_worth_more else "More labels would add little."
        return f"{so_far} That is enough for the gate to {what} by itself. {more}"
    goal = "for the gate's next update" if is_at_work else "for the gate to work by itself"
    if not is_worth_more:
        return f"{so_far} More labels are unlikely to be enough {goal}. {_TELL}"
    needs = f"About {figures['next_needs']:,} more" if figures["next_needs"] else "More"
    return f"{so_far} {needs} may be needed {goal}."


def finished(task: Task, passed: int) -> Json:
    left = f"You have left {counted(passed, 'row')} open for others, and there are no more."
    return {"why": "finished", "title": "Finished", "text": left if passed else _FINISHED[task], "passed": passed}


def taken(holders: Collection[str], person: str) -> Json:
    names = sorted({"you, in another tab or a sheet" if holder == person else holder for holder in holders})
    text = f"The rows that are left are with {' and '.join(names)}. Any that are given back will appear here."
    return {"why": "taken", "title": "Others have the remaining rows", "text": text}


def not_ready(task: Task, cause: str | None = None) -> Json:
    """The `cause` is for the person who looks after the gate."""
    text = _NOT_READY["queue" if cause and task == "review" else task]
    return {"why": "not ready", "title": "Not ready yet", "text": text, "cause": cause}


def _share(coverage: float) -> str:
    percent = math.floor(100 * coverage)
    return "nearly all" if percent >= 99 else f"about {percent}%" if percent else "a few"
