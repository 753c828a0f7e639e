"""A row as the page shows it: its fields, and for two records where they differ."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from gatecal.base.digests import Json
from gatecal.labels.entries import Entry, passages_of

_FIRST_SIDE = re.compile(r"(.*)_a(\.\d+)?")
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_COMPARED = 1000  # tokens
_VERDICTS = ("score", "second_score", "action")  # a labeller who sees these tends to agree with them
_PROMINENT = ("text", "served_answer", "nearest")


def card(offer: Entry, of_pairs: bool, opinions: Sequence[tuple[str, str]] = ()) -> Json:
    """Columns named `X_a` and `X_b` are two records only for a gate `of_pairs`, or beside two texts."""
    cells = {name: str(value or "") for name, value in offer.shown.items() if name not in _VERDICTS}
    if passages := passages_of(offer.shown):
        cells = {"text": cells["text"]}
    if cells.get("nearest") or cells.get("served_answer"):
        cells.pop("nearest_id", None)
    has_two_texts = "text" not in cells and any(name.partition(".")[0] == "text_a" for name in cells)
    compared = []
    for name in list(cells) if of_pairs or has_two_texts else ():
        if (match := _FIRST_SIDE.fullmatch(name)) and (other := f"{match[1]}_b{match[2] or ''}") in cells:
            sides = (cells.pop(name), cells.pop(other))
            title = f"field {match[2][1:]}" if match[2] else match[1]
            marked = [[(side, False)] for side in sides] if title == "id" else _marked(*sides)
            compared.append({"name": title, "sides": marked})
    return {
        "queue_id": offer.queue_id,
        "compared": compared,
        "passages": passages,
        **{name: None if compared else cells.pop(name, None) for name in _PROMINENT},
        "others": [[name, value] for name, value in cells.items() if value],
        "opinions": opinions,
    }


def _marked(one: str, other: str) -> list[list[tuple[str, bool]]]:
    """Return each side in pieces, with whether the other side lacks that piece."""
    tokens = [_TOKEN.findall(side) for side in (one, other)]
    tokens = [[*side[:_MOST_COMPARED], "".join(side[_MOST_COMPARED:])] for side in tokens]
    steps = SequenceMatcher(None, tokens[0], tokens[1]).get_opcodes()
    return [
        [("".join(tokens[0][start:end]), step != "equal") for step, start, end, _, _ in steps],
        [("".join(tokens[1][start:end]), step != "equal") for step, _, _, start, end in steps],
    ]
