"""The default encoder: ONNX Runtime on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from gatecal.base.arrays import Floats, Ints
from gatecal.base.parallel import cores
from gatecal.encoders.base import Encoded, Encoder
from gatecal.encoders.hub import cannot_load, loading, read_setting
from gatecal.encoders.tokens import tokenizer_in
from gatecal.errors import InputError
from gatecal.stats.similarity import unit

if TYPE_CHECKING:
    from gatecal.encoders.local import LocalSettings

_BATCH_TOKENS = 512

_INPUTS: dict[str, Callable[[Ints], Ints]] = {
    "input_ids": np.asarray,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.ones_like(ids).cumsum(axis=1) - 1,
}
_POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.mean(axis=1, dtype=np.float64),
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "last": lambda tokens: tokens[:, -1],
}
_POOLING_NAMES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "lasttoken": "last"}


class OnnxEncoder(Encoder):
    """Batches hold texts of equal token length. That needs no padding, and gives the same bits in any batch."""

    def __init__(self, model: "LocalSettings", folder: Path, threads: int | None = None) -> None:
        weights = [path for path in (folder / "onnx" / "model.onnx", folder / "model.onnx") if path.exists()]
        if not weights or not (folder / "tokenizer.json").exists():
            raise InputError(
                f"The model '{model.name}' has no model.onnx with a tokenizer.json. "
                'Name an ONNX export of it, or set backend = "sentence-transformers".'
            )
        listed = read_setting(folder / "modules.json")
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
        if extra := set(modules) - {"Transformer", "Pooling", "Normalize"}:
            raise InputError(f"'{model.name}' has a {min(extra)} layer. Set backend = \"sentence-transformers\".")
        self.pool = _POOLINGS[model.pooling or _own_pooling(folder / modules.get("Pooling", "1_Pooling"))]
        self.normalize = ("Normalize" in modules or not modules) if model.normalize is None else model.normalize
        self.lower_case = read_setting(folder / "sentence_bert_config.json").get("do_lower_case", False)
        tokenizer = tokenizer_in(folder, model)
        assert tokenizer
        self.tokenizer = tokenizer
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a batch for each core scales better than all cores on one batch
        options.log_severity_level = 3
        with loading(model, "InvalidProtobuf", "InvalidGraph", "InvalidArgument", "NoSuchFile", "Fail"):
            self.session = onnxruntime.InferenceSession(weights[0], options, providers=["CPUExecutionProvider"])
        for wanted in self.session.get_inputs():
            if wanted.name not in _INPUTS or wanted.type != "tensor(int64)":
                raise cannot_load(model, f"it takes {wanted.name} as {wanted.type}, which is no text model's input")
        self.threads = threads or cores()

    def encode(self, texts: Sequence[str]) -> Encoded:
        tokens, truncated = self.tokenizer.encode(self._cased(texts))
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = []
        for length, rows in sorted(by_length.items(), reverse=True):
            size = max(_BATCH_TOKENS // length, 1)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(batches) == 1:  # as for each request of a service
            return Encoded(self._run(tokens), truncated)
        with ThreadPoolExecutor(self.threads) as workers:
            parts = list(workers.map(self._run, ([tokens[row] for row in rows] for rows in batches)))
        vectors = np.concatenate(parts)[np.argsort(np.concatenate(batches))]
        return Encoded(vectors, truncated)

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self.tokenizer.unreadable(self._cased(texts))

    def _cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if self.lower_case else texts

    def _run(self, tokens: list[list[int]]) -> Floats:
        ids = np.array(tokens, dtype=np.int64)
        inputs = {wanted.name: _INPUTS[wanted.name](ids) for wanted in self.session.get_inputs()}
        output = self.session.run(None, inputs)[0]
        vectors = self.pool(output) if output.ndim == 3 else output
        return np.asarray(unit(vectors) if self.normalize else vectors, dtype=np.float32)


def _own_pooling(folder: Path) -> str:
    config = read_setting(folder / "config.json")
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    modes = [_POOLING_NAMES.get(mode, mode) for mode in flagged or [str(config.get("pooling_mode", "mean"))]]
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise InputError(f'The model pools by {" and ".join(modes)}. Set backend = "sentence-transformers".')
    return modes[0]
