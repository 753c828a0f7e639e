"""Rasa's training data: each example of an intent is a row, with `text`, and the intent as `intent` and `answer`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gatecal.errors import InputError
from gatecal.sources.columns import header
from gatecal.sources.columns.batches import Row, check_size, row_batches
from gatecal.sources.formats.opening import pieces
from gatecal.sources.spec import RawBatch, TableSpec

_COLUMNS = ["text", "answer", "intent"]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\}\])")
_OTHER_KEYS = {"version", "rules", "stories", "responses", "intents", "pipeline", "policies"}
_MOST_CHARACTERS = 2**26  # YAML is parsed whole


def read(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    content = ""
    for piece in pieces(path, spec, 2**16):
        if len(content := content + piece) > _MOST_CHARACTERS:
            raise InputError(
                f"a YAML file may have {_MOST_CHARACTERS:,} characters. Split it, or save the rows as CSV."
            )
    try:
        document = yaml.load(content, yaml.BaseLoader)  # every value stays a text, also an intent called `no`
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())[:200]}. Mend that place.") from None
    if not (isinstance(document, dict) and {"nlu", *_OTHER_KEYS} & set(document)):
        raise InputError(
            "of YAML, only Rasa's training data is read, and this has no `nlu`. Save the rows as CSV or JSON."
        )
    layout = header.named_layout(_COLUMNS, spec)
    yield from row_batches(_rows(document.get("nlu") or [], spec), layout)


def _rows(blocks: Any, spec: TableSpec) -> Iterator[Row]:
    number = 0
    total = 0
    for block in blocks:
        intent = block.get("intent") if isinstance(block, dict) else None
        for text in _examples(block.get("examples") or "", intent) if intent else ():
            number += 1
            check_size(total := total + len(text), spec)  # an alias repeats a block at no cost
            yield number, [_ENTITY.sub(r"\1", text), intent, intent], len(text)


def _examples(examples: Any, intent: object) -> Iterator[str]:
    if isinstance(examples, str):
        examples = [line.strip() for line in examples.splitlines() if line.strip()]
        if all(line.startswith("-") for line in examples):
            return (line[1:] for line in examples)
    elif all(isinstance(one.get("text") if isinstance(one, dict) else one, str) for one in examples):
        return (one["text"] if isinstance(one, dict) else one for one in examples)
    raise InputError(f"the examples of intent {intent!r} are no list of texts. Start each with a dash.")
