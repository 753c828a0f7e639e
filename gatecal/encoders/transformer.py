"""Encoders and cross-encoders run by sentence-transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from gatecal.base.arrays import Mask
from gatecal.base.process import Borrowed
from gatecal.base.sections import suggest
from gatecal.encoders.base import Encoded, Encoder
from gatecal.encoders.hub import loading, read_setting
from gatecal.encoders.tokens import Tokenizer, unreadable
from gatecal.errors import InputError

if TYPE_CHECKING:
    from gatecal.encoders.local import LocalSettings, TransformerSettings

_LOG = transformers.logging
_ONLY_ERRORS = Borrowed(_LOG.get_verbosity, _LOG.set_verbosity, _LOG.ERROR)
_NO_BARS = Borrowed(
    _LOG.is_progress_bar_enabled, lambda on: (_LOG.enable_progress_bar if on else _LOG.disable_progress_bar)(), False
)


class TransformerEncoder(Encoder):
    def __init__(self, model: "TransformerSettings", folder: Path) -> None:
        try:
            torch.empty(0, device=model.device)
        except (RuntimeError, AssertionError) as error:  # PyTorch asserts that it was built with CUDA
            raise InputError(f"The device '{model.device}' cannot be used: {error}. Mend or remove `device`.") from None
        self.network = _load(SentenceTransformer, model, folder, device=model.device)
        self.normalize = bool(model.normalize)
        if model.max_tokens:
            positions = read_setting(folder / "config.json").get("max_position_embeddings", model.max_tokens)
            if model.max_tokens > positions:
                raise InputError(f"'{model.name}' takes at most {positions} tokens. Lower max_tokens.")
            self.network.max_seq_length = model.max_tokens
        for position, layer in reversed(list(enumerate(self.network))):
            if type(layer).__name__ == "Normalize" and model.normalize is False:
                del self.network[position]
            elif type(layer).__name__ == "Pooling" and model.pooling:
                mode = "lasttoken" if model.pooling == "last" else model.pooling
                self.network[position] = type(layer)(layer.embedding_dimension, mode)

    def encode(self, texts: Sequence[str]) -> Encoded:
        # An empty prompt keeps a model's default prompt from being added to the project's own prefix.
        vectors = self.network.encode(
            list(texts), prompt="", normalize_embeddings=self.normalize, show_progress_bar=False
        )
        return Encoded(np.asarray(vectors, dtype=np.float32), _too_long(self.network, list(texts)))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return _unreadable(self.network.tokenizer, texts)


class PairScorer(Encoder):
    """A cross-encoder in the shape of an encoder, so that it is cached alike: a JSON pair in, one number out."""

    def __init__(self, model: "LocalSettings", label: str, folder: Path) -> None:
        self.network = _load(CrossEncoder, model, folder)
        labels = {str(name).lower(): int(index) for index, name in self.network.model.config.id2label.items()}
        if len(labels) > 1 and label.lower() not in labels:
            problem = f"no output '{label}'" if label else "several outputs"
            raise InputError(
                f"The second stage's model has {problem}. Pick one with `label`. {suggest(label, list(labels))}"
            )
        self.output = labels.get(label.lower(), 0)

    def encode(self, texts: Sequence[str]) -> Encoded:
        pairs = [json.loads(text) for text in texts]
        raw = self.network.predict(pairs, activation_fn=torch.nn.Identity(), show_progress_bar=False)
        logits = torch.as_tensor(raw, dtype=torch.float32).reshape(len(pairs), -1)
        scores = logits.softmax(dim=1) if logits.shape[1] > 1 else logits.sigmoid()
        return Encoded(scores[:, [self.output]].numpy(), _too_long(self.network, *map(list, zip(*pairs, strict=True))))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return _unreadable(self.network.tokenizer, texts)


def _load(network: Any, model: "LocalSettings", folder: Path, **options: Any) -> Any:
    # modules.json names classes to import, and a folder on disk is trusted with its own.
    for module in read_setting(folder / "modules.json"):
        if not module["type"].startswith("sentence_transformers."):
            raise InputError(
                f"The model in {folder} asks to run its own code ({module['type']}), which gatecal never does. "
                'Embed with it yourself, and use backend = "vectors".'
            )
    with loading(model, OSError, ValueError, "SafetensorError", "UnpicklingError"), _ONLY_ERRORS, _NO_BARS:
        return network(str(folder), trust_remote_code=False, local_files_only=True, **options)


def _unreadable(tokenizer: Any, texts: Sequence[str]) -> list[bool]:
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):  # that of static embeddings
        return Tokenizer(tokenizer.to_str()).unreadable(texts)
    ids = tokenizer(list(texts), add_special_tokens=False, truncation=False, verbose=False)["input_ids"]
    return unreadable(texts, ids, tokenizer.unk_token_id, tokenizer.convert_ids_to_tokens)


def _too_long(network: Any, *texts: list[str]) -> Mask:
    if not isinstance(network.tokenizer, transformers.PreTrainedTokenizerBase):  # static embeddings have no limit
        return np.zeros(len(texts[0]), dtype=bool)
    tokens = network.tokenizer(*texts, truncation=False, verbose=False)["input_ids"]
    return np.array([len(ids) > network.max_seq_length for ids in tokens])
