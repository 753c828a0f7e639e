"""The default encoder: ONNX Runtime on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json
from gatecal.base.parallel import cores
from gatecal.encoders.base import Encoded, Encoder, unmarked
from gatecal.encoders.local import traits
from gatecal.encoders.local.hub import cannot_load, loading, read_setting
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.tokens import tokenizer_in
from gatecal.encoders.onnx.files import weights_in
from gatecal.errors import InputError
from gatecal.record import probes
from gatecal.stats.similarity import unit

_BATCH_TOKENS = 512
_WHOLE = "sentence_embedding"  # the output of a graph that holds the pooling and all later layers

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

    def __init__(self, model: LocalSettings, folder: Path, threads: int | None = None, own: Json | None = None) -> None:
        """`own` holds the model's traits."""
        weights = weights_in(folder)
        self.traits = own or {}
        if not weights or not (folder / "tokenizer.json").exists():
            raise InputError(
                f"The model '{model.name}' has no model.onnx with a tokenizer.json. "
                'Name an ONNX export of it, or set backend = "sentence-transformers".'
            )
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
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a batch for each core scales better than all cores on one batch
        options.log_severity_level = 3
        with loading(model, "InvalidProtobuf", "InvalidGraph", "InvalidArgument", "NoSuchFile", "Fail"):
            self.session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        for wanted in self.session.get_inputs():
            if wanted.name not in _INPUTS or wanted.type != "tensor(int64)":
                raise cannot_load(model, f"it takes {wanted.name} as {wanted.type}, which is no text model's input")
        self.threads = threads or cores()
        self.outputs = self.session.get_outputs()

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
        return _Head(self.outputs[0].name, pool, pooling.get("include_prompt", True), normalize)

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, texts = unmarked(texts)
        prompt = self.traits.get("prompts", {}).get(task, "")
        tokens, truncated = self.tokenizer.encode(self._cased([prompt + text for text in texts]))
        skipped = (
            self.tokenizer.prompt_length(self._cased([prompt])[0]) if prompt and not self._head.pools_prompt else 0
        )
        run = partial(self._run, skipped)
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = []
        for length, rows in sorted(by_length.items(), reverse=True):
            size = max(_BATCH_TOKENS // length, 1)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(batches) == 1:  # as for each request of a service
            return Encoded(run(tokens), truncated)
        with ThreadPoolExecutor(self.threads) as workers:
            parts = list(workers.map(run, ([tokens[row] for row in rows] for rows in batches)))
        vectors = np.concatenate(parts)[np.argsort(np.concatenate(batches))]
        return Encoded(vectors, truncated)

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self.tokenizer.unreadable(self._cased(texts))

    def _cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if self.lower_case else texts

    def _run(self, skipped: int, tokens: list[list[int]]) -> Floats:
        ids = np.array(tokens, dtype=np.int64)
        head = self._head
        inputs = {wanted.name: _INPUTS[wanted.name](ids) for wanted in self.session.get_inputs()}
        (output,) = self.session.run([head.output], inputs)
        vectors = head.pool(output[:, min(skipped, ids.shape[1] - 1) :]) if output.ndim == 3 else output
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
    encoder = OnnxEncoder(model, folder, 1, {_WHOLE: True})
    drops_prompt = "prompts" in found and not pooling.get("include_prompt", True)
    has_whole = _WHOLE in (output.name for output in encoder.outputs) and not (model.pooling or drops_prompt)
    if has_whole and not _is_pooled_alike(encoder, OnnxEncoder(model, folder, 1)):
        found[_WHOLE] = True
    is_pooled = has_whole or len(encoder.outputs[0].shape or ()) == 2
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
