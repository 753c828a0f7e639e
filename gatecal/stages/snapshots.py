"""Files into immutable snapshots. An unchanged file costs one stat call and no heavy import."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.base.roles import VECTOR_ROLES
from gatecal.errors import InputError
from gatecal.sources.rules import blank_rows, validate
from gatecal.sources.spec import TableSpec
from gatecal.stages.graph import stored
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:
    from gatecal.search.vectors import VectorWriter
    from gatecal.sources.read import Table

ROWS_FILE = "rows.parquet"
_PATIENCE = 120


class Snapshot(NamedTuple):
    rows: Artifact  # keyed by content, whatever the files' order, format or names
    source: Artifact  # the files, and where in them each row stood


def load_rows(artifact: Artifact, *columns: str) -> Any:
    """The artifact's table as a DataFrame: those of the named columns that it has, or all."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(artifact.folder / ROWS_FILE) as file:
        return file.read([name for name in columns if name in file.schema_arrow.names] if columns else None).to_pandas()


def save_rows(frame: Any, folder: Path, name: str = ROWS_FILE) -> None:
    frame.to_parquet(folder / name, index=False, compression="zstd", use_dictionary=False)


class LiveTable:
    """One table as it stood when first looked at. It is read at most once."""

    def __init__(self, store: Store, spec: TableSpec, cleanup: ExitStack, quiet_for: float = 0) -> None:
        self.store, self.spec, self._cleanup = store, spec, cleanup
        self._signature = self._settled_signature(0 if spec.log else quiet_for)
        self._table: Table | None = None
        self._vectors: VectorWriter | None = None
        self._validated = False

    @cached_property
    def summary(self) -> Json:
        """The snapshot's key, row count and roles, with nothing stored."""
        if self._stored:
            return {"key": self._stored.rows.key, **{name: self._stored.rows.meta[name] for name in ("rows", "roles")}}
        return self.store.memo(["table", self._signature], self._summarise)

    @property
    def is_stored(self) -> bool:
        """Whether these very files have been snapshotted, which is known without reading them."""
        return self._stored is not None

    def rows_lost_since(self, earlier: str) -> int:
        """How many rows of an earlier snapshot have been edited or removed."""

        def count() -> Json:
            from gatecal.search.fractions import rows_lost

            found = self.store.find("snapshots", self.summary["key"])
            now = load_rows(found, "hash") if found else self._read().frame
            before = load_rows(stored(self.store, "pool", earlier), "hash")
            return {"rows": rows_lost(now["hash"].to_numpy(), before["hash"].to_numpy())}

        key = self.summary["key"]
        return 0 if key == earlier else int(self.store.memo(["lost", earlier, key], count)["rows"])

    def validate(self, with_suite: bool = True) -> int | None:
        """Read and check the table, storing nothing. Returns the dimension of its vectors, if it has any."""
        if self._stored:
            return self._stored.rows.meta.get("dimensions")
        table = self._read(keep_vectors=True)
        if not self._validated:
            # Hashing the files frees the interpreter, so it passes unnoticed behind the validation.
            background = self._cleanup.enter_context(ThreadPoolExecutor(1))
            self._described = background.map(lambda part: {"path": part.name, **part.describe()}, self.spec.parts())
            validate(table, with_suite and not self.store.find("snapshots", table.key))
            self._validated = True
        return table.dimensions

    def snapshot(self) -> Snapshot:
        if self._stored:
            return self._stored
        self.validate()
        table = self._read()
        files = list(self._described)
        self._check_unchanged()

        def save_source(folder: Path) -> Json:
            save_rows(table.frame[["file", "row"]], folder)
            return {"files": files, "blank": blank_rows(table)}

        rows = self.store.put(
            "snapshots", table.key, self._save, checksums=self._vectors.checksums if self._vectors else None
        )
        origin = {"inputs": {"snapshot": rows.key}, "params": {"read": digest(files, self.spec.reading())}}
        source = self.store.put("sources", digest("sources", *origin.values()), save_source, origin)
        self.store.remember(["snapshot", self._signature], {"rows": rows.key, "source": source.key})
        self._stored, self._table = Snapshot(rows, source), None
        return self._stored

    @cached_property
    def _stored(self) -> Snapshot | None:
        keys = self.store.recall(["snapshot", self._signature])
        rows = self.store.find("snapshots", keys["rows"]) if keys else None
        source = self.store.find("sources", keys["source"]) if keys else None
        return Snapshot(rows, source) if rows and source else None

    def _summarise(self) -> Json:
        return {"key": self._read().key, "rows": len(self._read().frame), "roles": self._read().roles}

    def _read(self, keep_vectors: bool = False) -> "Table":
        from gatecal.search.vectors import VectorWriter
        from gatecal.sources.read import read_table

        if keep_vectors and self._vectors is None and self.spec.required[0] in VECTOR_ROLES:
            with VectorWriter(self._cleanup.enter_context(self.store.scratch())) as writer:
                table = read_table(self.spec, writer.append)
            self._vectors = writer
        elif self._table is None:
            table = read_table(self.spec)
        else:
            return self._table
        self._check_unchanged()
        self._table = table
        return table

    def _save(self, folder: Path) -> Json:
        table = self._read()
        save_rows(table.frame.drop(columns=["file", "row", "label_text"], errors="ignore"), folder)
        if self._vectors:
            shutil.move(self._vectors.path, folder)
        meta = {"rows": len(table.frame), "roles": table.roles, "dimensions": table.dimensions}
        if "label" in table.frame:
            counts = table.frame["label"].value_counts()
            meta |= {
                name: int(counts.get(code, 0)) for code, name in ((1, "positives"), (0, "negatives"), (-1, "other"))
            }
        return meta

    def _settled_signature(self, quiet_for: float) -> list[object]:
        """Unattended runs wait until nobody has written to the files for a while."""
        deadline = time.monotonic() + _PATIENCE
        signature = self.spec.signature()
        while (
            quiet_for and time.time() - max((path.stat().st_ctime for path in self.spec.files()), default=0) < quiet_for
        ):
            time.sleep(quiet_for)
            signature, before = self.spec.signature(), signature
            if signature == before:
                break
            if time.monotonic() > deadline:
                raise self._still_written()
        return signature

    def _check_unchanged(self) -> None:
        if self.spec.signature() != self._signature:  # never for a log, whose parts are fixed
            raise self._still_written()

    def _still_written(self) -> InputError:
        return InputError(f"{self.spec.name} is still being written. Run again once it is complete.")
