"""Turning texts into token ids."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.encoders.local.hub import loading
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.traits import token_limit
from gatecal.encoders.local.vocabulary import Vocabulary

_ASSUMED_LIMIT = 512  # for a record of the first release, which did not ask


class Tokenizer:
    """This is a model's tokenizer.json, with no padding. Its settings are edited as JSON, which every release reads."""

    def __init__(self, content: str | bytes, limit: int | None = None, cuts_start: bool = False) -> None:
        settings: Json = {**json.loads(content), "padding": None, "truncation": None}
        self._limit = limit
        truncation = {
            "max_length": limit,
            "strategy": "LongestFirst",
            "direction": "Left" if cuts_start else "Right",
            "stride": 0,
        }
        self._whole = _compiled(settings)
        self._truncating = _compiled({**settings, "truncation": truncation}) if limit else self._whole
        self._special = {token["id"] for token in settings.get("added_tokens") or () if token["special"]}
        name = settings["model"].get("unk_token")
        unknown = self._whole.token_to_id(name) if name else settings["model"].get("unk_id")
        size = len(settings["model"]["vocab"])
        self._vocabulary = Vocabulary(size, unknown, self._whole.id_to_token, self._whole.decode)

    def encode(self, texts: Sequence[str]) -> tuple[list[list[int]], Mask]:
        """Return each text's ids, cut to the limit, and which texts were cut."""
        encodings, truncated = self._encodings(texts)
        return [encoding.ids for encoding in encodings], truncated

    def encode_pairs(self, pairs: Sequence[tuple[str, ...]]) -> tuple[list[list[int]], list[list[int]], Mask]:
        """Return the same for pairs, and in between which of its texts each token is from."""
        encodings, truncated = self._encodings(pairs)
        return [one.ids for one in encodings], [one.type_ids for one in encodings], truncated

    def _encodings(self, inputs: Sequence[Any]) -> tuple[list[Any], Mask]:
        encodings = self._whole.encode_batch(list(inputs))
        truncated = np.array([len(one.ids) > (self._limit or np.inf) for one in encodings], dtype=bool)
        for row in np.flatnonzero(truncated).tolist():
            (encodings[row],) = self._truncating.encode_batch([inputs[row]])
        return encodings, truncated

    def prompt_length(self, prompt: str) -> int:
        """Return how many tokens of a text are its prompt, with those that open any text."""
        ids = self._whole.encode(prompt).ids
        return len(ids) - (ids[-1] in self._special)

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        encodings = self._whole.encode_batch(list(texts), add_special_tokens=False)
        return self._vocabulary.unreadable(texts, [encoding.ids for encoding in encodings])


def tokenizer_in(folder: Path, model: LocalSettings, cuts_start: bool = False) -> Tokenizer | None:
    if not (folder / "tokenizer.json").exists():
        return None
    with loading(model, ValueError, "Exception"):  # tokenizers before 1.0 refuses a file with a bare Exception
        return Tokenizer(
            (folder / "tokenizer.json").read_bytes(), token_limit(model, folder) or _ASSUMED_LIMIT, cuts_start
        )


def _compiled(settings: Json) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from tokenizers 1.0 on
