"""Running a text model's graph on token ids, so that each text gets the same bits in any batch."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from gatecal.base.arrays import Floats, Ints
from gatecal.base.forks import PerProcess
from gatecal.base.parallel import cores
from gatecal.encoders.base import ModelSettings
from gatecal.encoders.local.hub import cannot_load, loading
from gatecal.encoders.onnx import packing

_BATCH_TOKENS = 512
_LEAST_BATCH_TOKENS = 48  # a smaller batch is not worth another thread
_TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}

Tokens = Sequence[Sequence[int]]


class Network:
    """A batch holds texts of equal length, unless the graph packs them. So no sum ever has padding in it."""

    def __init__(self, model: ModelSettings, graph: Path | bytes, threads: int | None) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a batch for each core scales better than all cores on one batch
        options.log_severity_level = 3
        with loading(model, "InvalidProtobuf", "InvalidGraph", "InvalidArgument", "NoSuchFile", "Fail"):
            self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        for wanted in self.session.get_inputs():
            if wanted.name not in {*_TEXT_INPUTS, *packing.INPUTS} or wanted.type != "tensor(int64)":
                raise cannot_load(model, f"it takes {wanted.name} as {wanted.type}, which is no text model's input")
        self._inputs = {wanted.name for wanted in self.session.get_inputs()}
        self.ranks = {output.name: len(output.shape or ()) for output in self.session.get_outputs()}
        self._threads = threads or cores()
        self._workers = PerProcess(partial(ThreadPoolExecutor, self._threads, "gatecal-model"), once=True)

    def run(self, output: str, pool: Callable[[Floats], Floats], ids: Tokens, types: Tokens | None = None) -> Floats:
        """Return a row for each text. `pool` makes it from an output that has a row for each token."""

        def of_batch(rows: list[int]) -> Floats:
            return self._run(output, pool, [ids[row] for row in rows], types and [types[row] for row in rows])

        # A graph that pools by itself would sum over the padding.
        packs = packing.TOKENS in self._inputs and self.ranks[output] == 3
        batches = list(self._batches(list(map(len, ids)), packs))
        if len(ids) == 1:  # as for each request of a quiet service
            return of_batch([0])
        spread = self._workers.get().map if min(len(batches), self._threads) > 1 else map
        return np.concatenate(list(spread(of_batch, batches)))[np.argsort(np.concatenate(batches))]

    def _batches(self, lengths: list[int], packs: bool) -> Iterator[list[int]]:
        """Yield the longest texts first. A few texts are shared out evenly among the threads."""
        share = min(max(sum(lengths) / self._threads, _LEAST_BATCH_TOKENS), _BATCH_TOKENS)
        batch = list[int]()
        tokens = 0
        for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            longest = lengths[batch[0] if batch else row]
            fits = len(batch) * longest < 2 * _BATCH_TOKENS if packs else lengths[row] == longest
            if batch and (not fits or tokens >= share or tokens + lengths[row] > _BATCH_TOKENS):
                yield batch
                batch = []
                tokens = 0
            batch.append(row)
            tokens += lengths[row]
        yield batch

    def _run(self, output: str, pool: Callable[[Floats], Floats], ids: Tokens, types: Tokens | None) -> Floats:
        groups = packing.groups_of(list(map(len, ids)))
        padded = _padded(ids)
        mask = np.ones_like(padded) if len(groups) == 1 else _padded([[1] * len(row) for row in ids])
        given = {
            "input_ids": padded,
            "attention_mask": mask,
            "token_type_ids": _padded(types) if types else np.zeros_like(padded),
        }
        if "position_ids" in self._inputs:
            given["position_ids"] = mask.cumsum(axis=1) - 1
        if packing.TOKENS in self._inputs:
            given |= packing.inputs(mask, groups)
        (found,) = self.session.run([output], {name: given[name] for name in self._inputs})
        if found.ndim != 3:
            return np.asarray(found)
        parts = []
        for texts, length in groups:
            parts.append(pool(found[:texts, :length]))
            found = found[texts:]
        return np.concatenate(parts)


def _padded(rows: Tokens) -> Ints:
    """The first row is the longest."""
    return np.array([[*row, *[0] * (len(rows[0]) - len(row))] for row in rows], dtype=np.int64)
