"""The verdict in a judge's reply. Models add to the one number that they are asked for, and quote others."""

import math
import re

from gatecal.base.digests import Json

_CUT_OFF = re.compile("length|max.*tokens|context", re.IGNORECASE)
_FILTERED = re.compile("filter|safety|refusal|sensitive", re.IGNORECASE)
_FAILED = re.compile("error|abort|cancel|insufficient", re.IGNORECASE)
_DRAFT = "(?:think|thinking|thought|reasoning)"
_DRAFT_BEGINS = re.compile(rf"[<\[]{_DRAFT}[>\]]|<\|channel\|>analysis")
_DRAFT_ENDS = re.compile(rf"[<\[]/{_DRAFT}[>\]]|<\|channel\|>final<\|message\|>")
_SCALE = re.compile(r"\(?\b0\s*(\([^)]*\))?\s*(-|\N{EN DASH}|to|and)\s*100\b\s*(\([^)]*\))?\)?")
_NUMBER = r"(?<![\w.,:/-])(\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+)|\s*%)?(?![\w/]|[.,:-]\d)"
_NAMED = re.compile(rf"\b(?:score|rating|answer|similarity|verdict)\b[\s\"']*(?:is|of|:|=)?[\s:\"']*{_NUMBER}")
_ALONE = re.compile(rf"^[\s\"'(\[]*{_NUMBER}[\s.\"')\]]*$", re.MULTILINE)
_FIRST = re.compile(rf"\A\s*{_NUMBER}(?:[.,:;]\s|\s*[(\N{{EM DASH}}\N{{EN DASH}}-])")
_LAST = re.compile(rf"(?:[:.,]|\b(?:say|it|so))\s+{_NUMBER}[\s.]*\Z")
_LIST = re.compile(r"^\s*1[.)]\s.*^\s*2[.)]\s", re.MULTILINE | re.DOTALL)


def final_text(choice: Json) -> str | None:
    """Return the answer without its reasoning, or None where it was cut off and may be a draft."""
    ending = str(choice.get("finish_reason"))
    if _FAILED.search(ending):
        raise ValueError(f"the reply ended with {ending}")
    if _CUT_OFF.search(ending):
        return None
    content = "" if _FILTERED.search(ending) else choice["message"].get("content")
    if not isinstance(content, list | dict):
        return "" if content is None else str(content)
    chunks = content if isinstance(content, list) else [content]
    return "".join(chunk if isinstance(chunk, str) else _answer_in(chunk) for chunk in chunks)


def _answer_in(chunk: Json) -> str:
    is_answer = chunk.get("type", "text") in ("text", "output_text") and not chunk.get("thought")
    return str(chunk.get("text") or "") if is_answer else ""


def score_in(reply: str) -> float:
    """Return a score from 0 to 1. It is infinite where there is no verdict, or more than one."""
    # A model that thinks aloud does so before its answer.
    text = _SCALE.sub("", re.sub("[*`]", "", _DRAFT_ENDS.split(reply.lower())[-1]))
    if _DRAFT_BEGINS.search(text):
        return math.inf
    for place in (_ALONE, _NAMED, _LAST, *([] if _LIST.search(text) else [_FIRST])):
        if scores := {_scaled(*found) for found in place.findall(text)}:
            return scores.pop() if len(scores) == 1 else math.inf
    word = re.match(r"\W*(yes|no)\s*(?:[.,!:;]|$)", text)
    return float(word[1] == "yes") if word else math.inf


def _scaled(number: str, most: str) -> float:
    is_a_fraction = "." in number and float(number) <= 1
    whole = float(most or (1 if is_a_fraction else 100))
    return float(number) / whole if whole and float(number) <= whole else math.inf
