"""A cross-encoder's ONNX export."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.encoders.base import Encoded, Encoder
from gatecal.encoders.local import traits
from gatecal.encoders.local.hub import read_setting
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.tokens import tokenizer_in
from gatecal.encoders.onnx.network import Network
from gatecal.errors import InputError


class OnnxPairScorer(Encoder):
    """It takes each pair as JSON, and gives one number for it."""

    def __init__(self, model: LocalSettings, label: str, folder: Path, network: Network, activation: str | None):
        labels = read_setting(folder / "config.json").get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
        self.output = traits.output_of(label, labels)
        self.activation = activation or ("sigmoid" if len(labels) == 1 else "softmax")
        if self.activation == traits.OWN_ACTIVATION:
            named = traits.named_activation(folder) or ("Sigmoid" if len(labels) == 1 else "Identity")
            self.activation = named.rpartition(".")[2].lower()
        if self.activation not in ("sigmoid", "softmax", "identity"):
            raise InputError(f"'{model.name}' ends in {self.activation}, which needs PyTorch. Set `activation`.")
        self._logits, rank = next(iter(network.ranks.items()))
        if rank != 2:
            raise InputError(f"The ONNX export of '{model.name}' gives no score. Export it for text classification.")
        tokenizer = tokenizer_in(folder, model, traits.onnx_traits(folder).get("cuts_start", False))
        assert tokenizer
        self.tokenizer = tokenizer
        self.network = network

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, types, truncated = self.tokenizer.encode_pairs([tuple(json.loads(text)) for text in texts])
        logits = self.network.run(self._logits, np.asarray, ids, types).astype(np.float64)
        return Encoded(self._activated(logits)[:, [self.output]].astype(np.float32), truncated)

    def _activated(self, logits: Floats) -> Floats:
        if self.activation == "identity":
            return logits
        totals = np.logaddexp(logits, 0) if self.activation == "sigmoid" else np.logaddexp.reduce(logits, 1)[:, None]
        return np.asarray(np.exp(logits - totals))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self.tokenizer.unreadable(texts)
