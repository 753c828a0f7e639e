"""The default encoder: ONNX Runtime on the CPU."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.encoders.base import Encoded, Encoder, unmarked
from gatecal.encoders.local import traits
from gatecal.encoders.local.hub import read_setting
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.tokens import tokenizer_in
from gatecal.encoders.onnx.files import weights_of
from gatecal.encoders.onnx.network import Network
from gatecal.errors import InputError
from gatecal.record import probes
from gatecal.stats.similarity import unit

_WHOLE = "sentence_embedding"  # the output of a graph that holds the pooling and all later layers

_POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.mean(axis=1, dtype=np.float64),
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "last": lambda tokens: tokens[:, -1],
}
_POOLING_NAMES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "lasttoken": "last"}


class OnnxEncoder(Encoder):
    def __init__(self, model: LocalSettings, folder: Path, network: Network, own: Json | None = None) -> None:
        """`own` holds the model's traits."""
        self.traits = own or {}
        self.network = network
        self.model = model
        self.folder = folder
        config = read_setting(folder / "sentence_bert_config.json")
        if config.get("query_length") or config.get("document_length"):
            raise InputError(
                f"'{model.name}' has a token limit for each task. Set backend = \"sentence-transformers\"."
            )
        self.lower_case = config.get("do_lower_case", False)
        tokenizer = tokenizer_in(folder, model, self.traits.get("cuts_start", False))
        assert tokenizer
        self.tokenizer = tokenizer

    @cached_property
    def _head(self) -> "_Head":
        model = self.model
        modules = traits.modules_in(self.folder)
        if self.traits.get(_WHOLE):
            return _Head(_WHOLE, _POOLINGS["mean"], True, bool("Normalize" in modules and model.normalize is None))
        if extra := set(modules) - {"Transformer", "Pooling", "Normalize"}:
            raise InputError(f"'{model.name}' has a {min(extra)} layer. Set backend = \"sentence-transformers\".")
        pooling = traits.pooling_in(self.folder)
        normalize = ("Normalize" in modules or not modules) if model.normalize is None else model.normalize
        pool = _POOLINGS[model.pooling or _own_pooling(pooling)]
        return _Head(next(iter(self.network.ranks)), pool, pooling.get("include_prompt", True), normalize)

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, texts = unmarked(texts)
        prompt = self.traits.get("prompts", {}).get(task, "")
        tokens, truncated = self.tokenizer.encode(self._cased([prompt + text for text in texts]))
        skipped = (
            self.tokenizer.prompt_length(self._cased([prompt])[0]) if prompt and not self._head.pools_prompt else 0
        )
        return Encoded(self._vectors(skipped, tokens), truncated)

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self.tokenizer.unreadable(self._cased(texts))

    def _cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if self.lower_case else texts

    def _vectors(self, skipped: int, tokens: list[list[int]]) -> Floats:
        """The first `skipped` tokens of each text are left out of the pooling."""
        head = self._head
        vectors = self.network.run(
            head.output, lambda rows: head.pool(rows[:, min(skipped, rows.shape[1] - 1) :]), tokens
        )
        vectors = unit(vectors) if head.normalize else vectors
        if width := self.traits.get("truncate_dim"):
            vectors = vectors[:, :width]
        if self.model.normalize and (width or not head.normalize):
            vectors = unit(vectors)
        return np.asarray(vectors, dtype=np.float32)


class _Head(NamedTuple):
    """It says how the graph's output becomes a vector."""

    output: str
    pool: Callable[[Floats], Floats]
    pools_prompt: bool
    normalize: bool


def read_traits(model: LocalSettings, folder: Path) -> Json:
    found = traits.prompt_traits(model, folder) | traits.onnx_traits(folder)
    pooling = traits.pooling_in(folder)
    network = Network(model, weights_of(model, folder), 1)
    encoder = OnnxEncoder(model, folder, network, {_WHOLE: True})
    drops_prompt = "prompts" in found and not pooling.get("include_prompt", True)
    has_whole = _WHOLE in network.ranks and not (model.pooling or drops_prompt)
    if has_whole and not _is_pooled_alike(encoder, OnnxEncoder(model, folder, network)):
        found[_WHOLE] = True
    is_pooled = has_whole or next(iter(network.ranks.values())) == 2
    unstated = {
        'pooling = "mean", "cls", "max" or "last"': not (
            is_pooled or model.pooling or pooling or traits.original_of(folder)
        ),
        "max_tokens": not traits.token_limit(model, folder),
    }
    if not any(unstated.values()):
        return found
    missing = " and ".join(key for key in unstated if unstated[key])
    raise InputError(
        f"The files of '{model.name}' do not say all that shapes its vectors. Set {missing} for it (--pooling, "
        "--max-tokens). The original model states them in 1_Pooling/config.json and sentence_bert_config.json."
    )


def _is_pooled_alike(whole: OnnxEncoder, pooled: OnnxEncoder) -> bool:
    try:
        one, other = (encoder.encode(probes.TEXTS).vectors for encoder in (whole, pooled))
    except InputError:  # layers that only the graph has
        return False
    return one.shape == other.shape and np.allclose(one, other, atol=1e-5)


def _own_pooling(config: Json) -> str:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    modes = [
        _POOLING_NAMES.get(mode, mode) for mode in flagged or np.ravel(config.get("pooling_mode", "mean")).tolist()
    ]
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise InputError(f'The model pools by {" and ".join(modes)}. Set backend = "sentence-transformers".')
    return modes[0]
