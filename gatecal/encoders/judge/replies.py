"""The verdict in a judge's reply. Models add to the one number that they are asked for, and quote others."""

import math
import re

_SCALE = re.compile(r"\(?\b0\s*(\([^)]*\))?\s*(-|\N{EN DASH}|to|and)\s*100\b\s*(\([^)]*\))?\)?")
_NUMBER = r"(?<![\w.,:/-])(\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+)|\s*%)?(?![\w/]|[.,:-]\d)"
_NAMED = re.compile(rf"\b(?:score|rating|answer|similarity|verdict)\b[\s\"']*(?:is|of|:|=)?[\s:\"']*{_NUMBER}")
_ALONE = re.compile(rf"^[\s\"'(\[]*{_NUMBER}[\s.\"')\]]*$", re.MULTILINE)
_FIRST = re.compile(rf"\A\s*{_NUMBER}(?:[.,:;]\s|\s*[(\N{{EM DASH}}\N{{EN DASH}}-])")
_LAST = re.compile(rf"(?:[:.,]|\b(?:say|it|so))\s+{_NUMBER}[\s.]*\Z")
_LIST = re.compile(r"^\s*1[.)]\s.*^\s*2[.)]\s", re.MULTILINE | re.DOTALL)


def score_in(reply: str) -> float:
    """From 0 to 1. Infinity where there is no verdict, or more than one."""
    # A model that thinks aloud does so before its answer.
    text = _SCALE.sub("", re.sub("[*`]", "", reply.rpartition("</think>")[2].lower()))
    if "<think>" in text:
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
