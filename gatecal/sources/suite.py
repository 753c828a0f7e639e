"""Great Expectations' verdict on new rows. It takes seconds to import, so another process does that meanwhile."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from gatecal.base.digests import Json

Expectations = list[tuple[str, str, str, Json]]  # each with its rule's name, its kind, its column and its arguments


class Suite:
    """The rules have been applied by the time it is given any rows. `confirm` waits until it agrees."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._thread, self._pending = ThreadPoolExecutor(1), list[Future[Json]]()
        self._verdicts = list[Json]()

    def start(self) -> None:
        if self._worker is None and "great_expectations" not in sys.modules:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            )

    def submit(self, frames: Iterator[Any], expectations: Expectations) -> None:
        """The frames are made one at a time, when their turn comes."""
        self.start()
        if self._worker:
            self._pending.append(self._thread.submit(_merged, (self._ask(frame, expectations) for frame in frames)))
        else:
            self._verdicts.append(_merged(failed_rules(frame, expectations) for frame in frames))

    def confirm(self) -> None:
        verdicts = [*self._verdicts, *(pending.result() for pending in self._pending)]
        self._verdicts, self._pending = [], []
        if failed := _merged(iter(verdicts)):  # it reports its own exceptions as failed expectations
            raise RuntimeError(f"Great Expectations failed rows that meet the rules: {failed}")

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
            self._thread.shutdown(cancel_futures=True)
            with suppress(BrokenPipeError), self._worker:
                pass

    def _ask(self, frame: Any, expectations: Expectations) -> Json:
        assert self._worker and self._worker.stdin and self._worker.stdout
        with suppress(BrokenPipeError):
            pickle.dump((frame, expectations), self._worker.stdin)
            self._worker.stdin.flush()
        return dict(json.loads(self._worker.stdout.readline() or '{"its process": "it ended early"}'))


def _merged(verdicts: Iterator[Json]) -> Json:
    return {name: cause for verdict in verdicts for name, cause in verdict.items()}


def failed_rules(frame: Any, expectations: Expectations) -> Json:
    """Each with what Great Expectations says of exceptions."""
    import great_expectations as gx

    with _own_context() as context:
        asset = context.data_sources.add_pandas("gatecal").add_dataframe_asset("snapshot")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        listed = [
            getattr(gx.expectations, kind)(column=column, **arguments, meta={"rule": rule})
            for rule, kind, column, arguments in expectations
        ]
        results = batch.validate(gx.ExpectationSuite("snapshot", listed), result_format="BOOLEAN_ONLY").results
    return {
        result.expectation_config.meta["rule"]: str(result.exception_info) for result in results if not result.success
    }


@contextmanager
def _own_context() -> Iterator[Any]:
    """A new context becomes the whole process's, so the one that the user may have is put back."""
    import great_expectations as gx
    from great_expectations.data_context.data_context.context_factory import project_manager
    from great_expectations.data_context.types import base

    owners = None
    with suppress(gx.exceptions.DataContextRequiredError):
        owners = project_manager.get_current_project()
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    try:
        yield gx.get_context(config, mode="ephemeral")
    finally:
        project_manager.set_project(owners)


def _work() -> None:
    import gc
    import traceback

    gc.disable()  # searching the import's million objects for garbage would take a third of its time
    answers, sys.stdout = sys.stdout, sys.stderr
    with suppress(Exception):  # it is reported with the first answer
        import great_expectations  # noqa: F401
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        rows = pickle.load(sys.stdin.buffer)
        try:
            verdict = failed_rules(*rows)
        except Exception:
            verdict = {"itself": traceback.format_exc()}
        print(json.dumps(verdict), file=answers, flush=True)


if __name__ == "__main__":
    _work()
