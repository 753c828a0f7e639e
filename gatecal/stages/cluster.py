"""Embedding and exact search on a Dask cluster. All that a worker needs is sent to it, so it needs no shared disk."""

import shutil
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from gatecal.base.parallel import cores, in_order
from gatecal.encoders.base import EmbeddingModel, Encoded, Encoder
from gatecal.errors import InputError, needs_extra

with needs_extra("dask"):
    import distributed

_SECONDS_TO_CONNECT = 30


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self._cleanup = ExitStack()
        self._shipped = dict[str, str]()

    def __enter__(self) -> Self:
        target: Any = self.address
        try:
            if self.address == "local":
                local = distributed.LocalCluster(
                    host="127.0.0.1",
                    dashboard_address=None,
                    n_workers=cores(),
                    threads_per_worker=1,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                )
                target = self._cleanup.enter_context(local)
            self.client = self._cleanup.enter_context(
                distributed.Client(target, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            )
            self.client.wait_for_workers(1, timeout=_SECONDS_TO_CONNECT)
        except (OSError, ValueError) as error:
            self._cleanup.close()
            raise InputError(
                f"The Dask cluster at {self.address} cannot be used: {error}. "
                "Start it, or remove `dask` from [project]."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Results in order, with few tasks in flight. Each task holds its data, so it survives its worker's death."""
        window = 2 * max(sum(self.client.nthreads().values()), 1)
        return in_order((self._submit(partial(function, item)) for item in items), window)

    def _submit(self, task: Callable[[], Any]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(task, pure=False)

    def encode(self, model: EmbeddingModel, chunks: Iterable[list[str]]) -> Iterator[Encoded]:
        if model.key not in self._shipped:
            files = {name: path.read_bytes() for name, path in model.settings.files(model).items()}
            # A name of its own, since another run may use the same model on this cluster for longer.
            self._shipped[model.key] = name = f"gatecal-{uuid.uuid4().hex}"
            self.client.register_plugin(_ModelFiles(name, files))
            self._cleanup.callback(self._unregister, name)
        return self.map(partial(_encode, self._shipped[model.key], replace(model, probes=None)), chunks)

    def _unregister(self, name: str) -> None:
        with suppress(OSError):  # a cluster that has gone keeps nothing
            self.client.unregister_worker_plugin(name)


class _ModelFiles(distributed.WorkerPlugin):  # type: ignore[misc]
    """The scheduler gives a plugin to every worker, also to one that joins later."""

    def __init__(self, name: str, files: dict[str, bytes]) -> None:
        self.name = name
        self.files = files

    def setup(self, worker: Any) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=worker.local_directory))
        for name, content in self.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    def teardown(self, worker: Any) -> None:
        _encoder.cache_clear()
        shutil.rmtree(self.folder, ignore_errors=True)


def _encode(plugin: str, model: EmbeddingModel, texts: list[str]) -> Encoded:
    folder = distributed.get_worker().plugins[plugin].folder
    return _encoder(replace(model, folder=folder)).encode(texts)


@cache
def _encoder(model: EmbeddingModel) -> Encoder:
    return model.load(threads=1)  # Dask runs a task for each of a worker's threads
