"""Tables into immutable snapshots. An unchanged file costs one stat call and no heavy import."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.errors import InputError, SourceError, TooMuchForATick
from gatecal.sources.rules.built_in import blank_rows, validate
from gatecal.sources.spec import Part, RawBatch, TableSpec
from gatecal.stages.graph import stored
from gatecal.store.artifacts import Artifact, Store
from gatecal.store.files import make_private

if TYPE_CHECKING:
    from gatecal.base.arrays import Ints
    from gatecal.search.vectors import VectorWriter
    from gatecal.sources.read import Table

_ROWS_FOR_THREADS = 20_000
ROWS_FILE = "rows.parquet"
_LONGEST_WAIT = 120
_MOST_PASSES = 3
MOST_ROWS_FOR_A_TICK = 50_000


class Snapshot(NamedTuple):
    rows: Artifact  # keyed by content, whatever the files' order, format or names
    source: Artifact  # the files; for labelled rows, also where in them each stood


class Patience(NamedTuple):
    """How long to wait for a table, and how old a look at it may be."""

    quiet_for: float = 0  # seconds that files must have been left alone
    max_age: float = 0  # above 0, a database gets a sensor's cheap look, and none within so many seconds of the last

    def check_rows(self, rows: int, name: str) -> None:
        if self.max_age and rows > MOST_ROWS_FOR_A_TICK:
            raise TooMuchForATick(f"{name} has to be read, and has over {MOST_ROWS_FOR_A_TICK:,} rows")


def load_rows(artifact: Artifact, *columns: str, file: str = ROWS_FILE) -> Any:
    """Return the artifact's table as a DataFrame: those of the named columns that it has, or all."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(artifact.folder / file) as parquet:
        stored = parquet.schema_arrow.names
        # Threads cost more than they save on a small table.
        is_large = parquet.metadata.num_rows > _ROWS_FOR_THREADS
        table = parquet.read([name for name in columns if name in stored] if columns else None, use_threads=is_large)
    return table.to_pandas(use_threads=is_large)


def save_rows(frame: Any, folder: Path, name: str = ROWS_FILE) -> None:
    frame.to_parquet(folder / name, index=False, compression="zstd", use_dictionary=False)


class LiveTable:
    """One table as it stood when first looked at; a database's, as it stood when first read."""

    def __init__(self, store: Store, spec: TableSpec, cleanup: ExitStack, patience: Patience) -> None:
        self.store = store
        self.spec = spec
        self._cleanup = cleanup
        self._patience = patience
        self.fingerprints = (
            self._look(patience.max_age) if spec.is_live else self._settled(0 if spec.log else patience.quiet_for)
        )
        self._table: Table | None = None
        self._vectors: VectorWriter | None = None
        self._described: dict[str, tuple[object, Future[Json]]] = {}
        self._is_valid = False
        self._rows_read = 0

    @cached_property
    def summary(self) -> Json:
        """Return the snapshot's key, row count and roles, with nothing stored."""
        if self._stored:
            return {"key": self._stored.rows.key, **{name: self._stored.rows.meta[name] for name in ("rows", "roles")}}
        if known := self.store.recall(self._question("table")):
            return known
        with self._blamed():
            found = self._summarise()
            self._patience.check_rows(found["rows"], self.spec.name)  # what follows compares it with the record's
            if self.spec.is_live:  # half a migration must not look like an edit
                validate(self._checked_rows())
        return self.store.remember(self._question("table"), found)

    @property
    def is_stored(self) -> bool:
        """Return whether these very files have been snapshotted, which is known without reading them."""
        return self._stored is not None

    def check_its_size(self) -> None:
        """Refuse to go on within a sensor's tick, if reading the whole table would take too long."""
        self._patience.check_rows(self.summary["rows"], self.spec.name)

    def rows_lost_since(self, earlier: str) -> int:
        """Return how many rows of an earlier snapshot have been edited or removed."""
        key = self.summary["key"]
        if known := {"rows": 0} if key == earlier else self.store.recall(["lost", earlier, key]):
            return int(known["rows"])

        from gatecal.search.fractions import rows_lost
        from gatecal.stages.segments import Items

        found = self.store.find("snapshots", key)
        now = Items.of(found).hashes if found else self._hashes()
        lost = rows_lost(now, Items.of(stored(self.store, "pool", earlier)).hashes)
        read = key if found else self._summarise()["key"]  # A database may have changed since its summary.
        return int(self.store.remember(["lost", earlier, read], {"rows": lost})["rows"])

    def validate(self) -> int | None:
        """Read and check the table, storing nothing. Return the dimension of its vectors, if it has any."""
        if self._stored:
            return self._stored.rows.meta.get("dimensions")
        with self._blamed():
            self._read(keeping=True)
            if not self._is_valid:
                validate(self._checked_rows())
        self.summary = self._summarise()
        self._is_valid = True
        return self._checked_rows().dimensions

    def snapshot(self) -> Snapshot:
        if self._stored:
            return self._stored
        self.validate()
        table = self._checked_rows()
        files = [{"path": name, **found.result()} for name, (_, found) in self._described.items()]
        self._check_unchanged()

        def save(folder: Path) -> Json:
            if self.spec.secondary:  # a log, whose texts are its users' own
                make_private(folder)
            meta = {"rows": self.summary["rows"], "roles": table.roles, "dimensions": table.dimensions}
            return meta | self._save(folder)

        def save_source(folder: Path) -> Json:
            self._save_places(folder)
            return {"files": files, "blank": blank_rows(table)}

        rows = self.store.put(
            "snapshots", self.summary["key"], save, None, self._vectors.checksums if self._vectors else None
        )
        origin = {"inputs": {"snapshot": rows.key}, "params": {"read": digest(files, self.spec.reading())}}
        source = self.store.put("sources", digest("sources", *origin.values()), save_source, origin)
        for question, found in self._described.values():
            self.store.local_memos.memo(question, found.result)
        self.store.remember(self._question("snapshot"), {"rows": rows.key, "source": source.key})
        if self.spec.is_live and not self.store.recall(["look", self.spec.identity()]):
            self._remember_look()
        self._stored = Snapshot(rows, source)
        self._table = None
        return self._stored

    def _read(self, keeping: bool = False) -> None:
        """Read the table. With `keeping`, all that a snapshot needs is kept."""
        from gatecal.search.vectors import VectorWriter
        from gatecal.sources.read import read_table

        def read(parts: Iterable[Part]) -> bool:
            if not (keeping and self.spec.has_vectors):
                self._table = read_table(self.spec, None, parts)
                return True
            with VectorWriter(self._cleanup.enter_context(self.store.scratch())) as writer:
                self._table = read_table(self.spec, writer.append, parts)
            self._vectors = writer
            return True

        if self._table is None or (keeping and self.spec.has_vectors and not self._vectors):
            self._at_one_moment(read)

    def _hashes(self) -> "Ints":
        hashes: Ints = self._checked_rows().frame["hash"].to_numpy()
        return hashes

    def _summarise(self) -> Json:
        table = self._checked_rows()
        return {"key": table.key, "rows": len(table.frame), "roles": table.roles}

    def _checked_rows(self) -> "Table":
        """Return the rows that the rules are applied to."""
        self._read()
        assert self._table
        return self._table

    def _save(self, folder: Path) -> Json:
        frame = self._checked_rows().frame
        save_rows(frame.drop(columns=["file", "row", "label_text"], errors="ignore"), folder)
        if self._vectors:
            shutil.move(self._vectors.path, folder)
        counts = frame["label"].value_counts() if "label" in frame else None
        names = {1: "positives", 0: "negatives", -1: "other"}
        return {} if counts is None else {name: int(counts.get(code, 0)) for code, name in names.items()}

    def _save_places(self, folder: Path) -> None:
        save_rows(self._checked_rows().frame[["file", "row"]], folder)

    @cached_property
    def _stored(self) -> Snapshot | None:
        keys = self.store.recall(self._question("snapshot"))
        rows = self.store.find("snapshots", keys["rows"]) if keys else None
        source = self.store.find("sources", keys["source"]) if keys else None
        return Snapshot(rows, source) if rows and source else None

    def _question(self, name: str) -> list[object]:
        return [name, [*self.spec.identity(), self.fingerprints]]

    def _at_one_moment(self, read: Callable[[Iterable[Part]], bool]) -> None:
        """Give `read` the parts until it is content. Without transactions, two listings in a row must also agree."""
        self._check_listing()
        # Hashing a file frees the interpreter, so it passes unnoticed behind the reading.
        background = self._cleanup.enter_context(ThreadPoolExecutor(1))
        passes = 0

        def describe(part: Part, question: object) -> Json:
            return self.store.local_memos.recall(question) or part.describe()

        def listed() -> Iterator[Part]:
            for part in self.spec.parts():
                seen.append(part.fingerprint)
                if part.name not in self._described:
                    question = ["described", part.fingerprint]
                    self._described[part.name] = question, background.submit(describe, part, question)
                yield part._replace(read=partial(self._counted, part))

        while True:
            seen = list[object]()
            self._rows_read = 0
            if not read(listed()):
                continue
            if not self.spec.is_live:
                return self._check_unchanged()
            passes += 1
            agrees = seen == self.fingerprints
            self.fingerprints = seen
            if not agrees:
                self._remember_look(listed=None)
            if agrees or self.spec.source.data.has_transactions or passes == _MOST_PASSES:
                return None

    def _counted(self, part: Part, spec: TableSpec) -> Iterator[RawBatch]:
        for batch in part.read(spec):
            self._rows_read += len(batch.rows)
            self._patience.check_rows(self._rows_read, self.spec.name)
            yield batch

    def _check_listing(self) -> None:
        if self._patience.max_age:
            self._patience.check_rows(self.spec.source.data.rows_to_list(self.spec), self.spec.name)

    def _look(self, max_age: float) -> list[object]:
        question = ["look", self.spec.identity()]
        if not (found := self.store.recall(question, max_age)):
            last = self.store.recall(question) if max_age else None
            source = self.spec.source.data
            if not (found := source.glanced_at(self.spec, last) if last else None):
                self._check_listing()
                found = source.looked_at(self.spec)
            self.store.remember(question, found)
        self._last_look = found
        return list(found["fingerprints"])

    def _remember_look(self, **changes: object) -> None:
        """Note the look, so that no sensor goes on from one that is older than a record."""
        self._last_look = {**self._last_look, "fingerprints": self.fingerprints, **changes}
        self.store.remember(["look", self.spec.identity()], self._last_look)

    def _listing(self) -> list[object]:
        return [part.fingerprint for part in self.spec.parts()]

    def _settled(self, quiet_for: float) -> list[object]:
        """Unattended runs wait until nobody has written to the files for a while."""
        deadline = time.monotonic() + _LONGEST_WAIT
        found = self._listing()
        while (
            quiet_for and time.time() - max((path.stat().st_ctime for path in self.spec.files()), default=0) < quiet_for
        ):
            time.sleep(quiet_for)
            before = found
            found = self._listing()
            if found == before:
                break
            if time.monotonic() > deadline:
                raise self._still_written()
        return found

    def _check_unchanged(self) -> None:
        if not self.spec.is_live and self._listing() != self.fingerprints:  # never for a log, whose parts are fixed
            raise self._still_written()

    def _still_written(self) -> InputError:
        return InputError(f"{self.spec.name} is still being written. Run again once it is complete.")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise (SourceError(str(error), error.checks) if self.spec.is_live else error) from None
