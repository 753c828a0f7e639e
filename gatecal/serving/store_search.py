"""The search that a record with index = "store" was calibrated on, as the store answers now."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.breaker import BackgroundBreaker, Remote
from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.errors import InputError, StaleGateWarning, StoreUnavailableError
from gatecal.record.schema import Record
from gatecal.scoring.scorer import Scorer
from gatecal.serving.places import Release
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import TableSpec
from gatecal.sources.stores.database import StoreIndex, UnreadableError, open_index, probes

_SECONDS_TO_OPEN = 30  # That imports the store's client, and makes several searches.


class StoreSearch:
    """Each query has the deadline to itself, so a batch of any size passes."""

    def __init__(self, release: Release, seconds: float) -> None:
        if not (reach := release.parts.get("store")):
            raise InputError(
                f"Gate '{release.record.gate}' searches a store whose address is not known here: one that may hold a "
                'key is never passed on. Write the address as "${NAME}" in the project file, or pass search=.'
            )
        table = TableSettings.model_validate(reach["table"])
        spec = TableSpec(Path(reach["base"]), table, ("vector", "id"), ("text", "answer"))
        self._connection = _Connection(spec, release.record)
        remote = Remote(f"the store of {spec.name}", StoreUnavailableError, lambda _: "cannot be read")
        self.breaker = BackgroundBreaker(remote, seconds, self._connection.ping, self._connection.drop)

    def open(self) -> None:
        """A mistake in the settings, such as a variable that is not set, is no outage."""
        if mistake := self.breaker.call(self._connection.open_or_refuse, at_least=_SECONDS_TO_OPEN):
            raise mistake

    def __call__(self, query: Floats, k: int) -> list[Json]:
        if not self._connection.is_open:
            self.breaker.call(self._connection.index, at_least=_SECONDS_TO_OPEN)
        found = self.breaker.call(partial(self._connection.hits_or_refusal, query, k))
        if isinstance(found, Exception):
            raise found
        return found


class _Connection:
    """It is made anew after a failure, since the idle connections of its pool may hang as well."""

    def __init__(self, spec: TableSpec, record: Record) -> None:
        self._spec = spec
        self._record = record
        self._opened = PerProcess(list[StoreIndex])  # It holds one at most.
        self._settings = record.store_index
        self._needs_vectors = bool(Scorer.of(record).uses_vectors or (record.learned and record.learned.model))

    @property
    def is_open(self) -> bool:
        return bool(self._opened.get())

    def index(self) -> StoreIndex:
        if opened := self._opened.get()[:]:
            return opened[0]
        record = self._record
        index = open_index(self._spec, str(record.metric), record.settings.search)
        self._opened.get()[:] = [index]
        if index.settings not in (self._settings, record.store_index):
            self._settings = index.settings
            message = (
                f"Gate '{record.gate}' was calibrated on the index {record.store_index}, and searches {index.settings}."
            )
            warnings.warn(message, StaleGateWarning, stacklevel=2)
        return index

    def open_or_refuse(self) -> Exception | None:
        try:
            self.index()
        except UnreadableError:
            raise
        except Exception as error:
            return error
        return None

    def drop(self) -> None:
        self._opened.get().clear()

    def ping(self) -> None:
        try:
            self._hits(probes(self.index().dimensions, 1)[0], 1)
        except Exception:
            self.drop()
            raise

    def hits_or_refusal(self, query: Floats, k: int) -> list[Json] | Exception:
        """A query is to blame if it fails twice while the store takes another."""
        try:
            return self._hits(query, k)
        except Exception:
            self.ping()
        try:
            return self._hits(query, k)
        except Exception as error:
            self.ping()
            return error

    def _hits(self, query: Floats, k: int) -> list[Json]:
        index = self.index()
        roles = [*index.columns, *["vector"] * self._needs_vectors]
        (found,) = index.search(query[None], k, roles)
        hits = [hit for hit in found if hit.get("text") != "" or not self._record.probes]
        nothing = {**dict.fromkeys(roles, ""), "score": np.nan}
        return [*hits, *[nothing] * (k - len(hits))]
