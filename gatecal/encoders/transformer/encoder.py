"""Encoders and cross-encoders run by sentence-transformers."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from gatecal.base.arrays import Mask
from gatecal.base.parallel import cores
from gatecal.base.process import Borrowed
from gatecal.encoders.base import PAIR, QUERY, Encoded, Encoder, unmarked
from gatecal.encoders.local.hub import loading, read_setting
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.tokens import Tokenizer
from gatecal.encoders.local.traits import OWN_ACTIVATION, output_of, token_limit
from gatecal.encoders.local.vocabulary import Vocabulary
from gatecal.errors import InputError

_Check = Callable[[Sequence[str]], list[bool]]

_LOG = transformers.logging
_ONLY_ERRORS = Borrowed(_LOG.get_verbosity, _LOG.set_verbosity, _LOG.ERROR)
_NO_BARS = Borrowed(
    _LOG.is_progress_bar_enabled, lambda on: (_LOG.enable_progress_bar if on else _LOG.disable_progress_bar)(), False
)
# PyTorch would use a thread for each of the node's cores, whatever a container may use.
_ON_EACH_CORE = Borrowed(torch.get_num_threads, torch.set_num_threads, cores())


def _within_the_quota() -> AbstractContextManager[None]:
    return _ON_EACH_CORE if torch.get_num_threads() > cores() else nullcontext()


class TransformerEncoder(Encoder):
    def __init__(self, model: LocalSettings, folder: Path, prompts: dict[str, str] | None) -> None:
        self.prompts = prompts
        try:
            torch.empty(0, device=model.device)
        except (RuntimeError, AssertionError) as error:  # PyTorch asserts that it was built with CUDA
            raise InputError(f"The device '{model.device}' cannot be used: {error}. Mend or remove `device`.") from None
        self.network = _load(SentenceTransformer, model, folder, device=model.device)
        self.normalize = bool(model.normalize)
        if model.max_tokens:
            token_limit(model, folder)  # refuses more than the model has positions for
            self.network.max_seq_length = model.max_tokens
        for position, layer in reversed(list(enumerate(self.network))):
            if type(layer).__name__ == "Normalize" and model.normalize is False:
                del self.network[position]
            elif type(layer).__name__ == "Pooling" and model.pooling:
                mode = "lasttoken" if model.pooling == "last" else model.pooling
                self.network[position] = type(layer)(layer.embedding_dimension, mode, layer.include_prompt)

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, plain = unmarked(texts)
        prompt = self.prompts[task] if self.prompts else ""  # without prompts, any prefix is in the texts already
        method = "encode" if task == PAIR else f"encode_{task}"
        with _within_the_quota():
            vectors = getattr(self.network, method)(
                plain, prompt=prompt, normalize_embeddings=self.normalize, show_progress_bar=False
            )
        reader = self._reader(task)
        limit = getattr(reader, f"{task}_length", None) or reader.max_seq_length
        return Encoded(
            np.asarray(vectors, dtype=np.float32), _too_long(reader.tokenizer, limit, [prompt + text for text in plain])
        )

    def _reader(self, task: str) -> Any:
        """Return the layer that tokenises. A router has one for each task."""
        first = self.network[0]
        if not hasattr(first, "sub_modules"):
            return first
        return first.sub_modules[
            task if task in first.sub_modules else first.default_route or next(iter(first.sub_modules))
        ][0]

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self._unreadable(texts)

    @cached_property
    def _unreadable(self) -> _Check:
        return _readability_check(self._reader(QUERY).tokenizer)


class PairScorer(Encoder):
    """This is a cross-encoder shaped like an encoder, so that it is cached alike: a JSON pair in, one number out."""

    def __init__(self, model: LocalSettings, label: str, folder: Path, activation: str | None) -> None:
        self.network = _load(CrossEncoder, model, folder)
        self.activation = activation or ("sigmoid" if self.network.num_labels == 1 else "softmax")
        self.output = output_of(label, self.network.model.config.id2label if self.network.num_labels > 1 else {})

    def encode(self, texts: Sequence[str]) -> Encoded:
        pairs = [json.loads(text) for text in texts]
        function = {OWN_ACTIVATION: None, "sigmoid": torch.nn.Sigmoid(), "softmax": torch.nn.Identity()}[
            self.activation
        ]
        with _within_the_quota():
            scores = self.network.predict(
                pairs, activation_fn=function, apply_softmax=self.activation == "softmax", show_progress_bar=False
            )
        truncated = _too_long(self.network.tokenizer, self.network.max_seq_length, *map(list, zip(*pairs, strict=True)))
        return Encoded(np.asarray(scores, dtype=np.float32).reshape(len(pairs), -1)[:, [self.output]], truncated)

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self._unreadable(texts)

    @cached_property
    def _unreadable(self) -> _Check:
        return _readability_check(self.network.tokenizer)


def _load(network: Any, model: LocalSettings, folder: Path, **options: Any) -> Any:
    # modules.json names classes to import, and a folder on disk is trusted with its own.
    routed = [name for path in folder.rglob("*config.json") for name in _routed_classes(read_setting(path))]
    for name in [*(module["type"] for module in read_setting(folder / "modules.json")), *routed]:
        if not name.startswith("sentence_transformers."):
            raise InputError(
                f"The model in {folder} asks to run its own code ({name}), which gatecal never does. "
                'Embed with it yourself, and use backend = "vectors".'
            )
    with loading(model, OSError, ValueError, "SafetensorError", "UnpicklingError"), _ONLY_ERRORS, _NO_BARS:
        return network(str(folder), trust_remote_code=False, local_files_only=True, **options)


def _routed_classes(config: Any) -> list[str]:
    return list(config["types"].values()) if isinstance(config, dict) and {"types", "structure"} <= set(config) else []


def _readability_check(tokenizer: Any) -> _Check:
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):  # that of static embeddings
        return Tokenizer(tokenizer.to_str()).unreadable
    vocabulary = Vocabulary(len(tokenizer), tokenizer.unk_token_id, tokenizer.convert_ids_to_tokens, tokenizer.decode)
    return lambda texts: vocabulary.unreadable(
        texts, tokenizer(list(texts), add_special_tokens=False, truncation=False, verbose=False)["input_ids"]
    )


def _too_long(tokenizer: Any, limit: int, *texts: list[str]) -> Mask:
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):  # static embeddings have no limit
        return np.zeros(len(texts[0]), dtype=bool)
    return np.array([len(ids) > limit for ids in tokenizer(*texts, truncation=False, verbose=False)["input_ids"]])
