"""Rows in a file, a folder or a glob."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gatecal.base.digests import Json, file_digest
from gatecal.errors import InputError
from gatecal.sources.base import Part, RawBatch, RowSource
from gatecal.store.files import signature

if TYPE_CHECKING:
    from gatecal.sources.spec import TableSpec

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")


class Files(RowSource):
    source: str = "files"
    path: Annotated[str, Field(min_length=1)]

    @property
    def name(self) -> str:
        return self.path

    def parts(self, base: Path) -> list[Part]:
        pattern = Path(self.path).expanduser()
        if (path := base / pattern).is_file():
            found = [path]
        elif path.is_dir():
            found = [file for file in path.rglob("*") if format_of(file) in SUFFIXES]
            found = [file for file in found if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        else:
            found = [base / name for name in glob.glob(str(pattern), root_dir=base, recursive=True)]  # noqa: PTH207
        found = sorted(file for file in found if file.is_file() and not file.name.startswith("~$"))  # Excel's locks
        if not found:
            raise InputError(f"{self.path}: there is no such data file (looked for {path}). Mend the path.")
        return [_part(file, base) for file in found]


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _part(path: Path, base: Path) -> Part:
    def read(spec: "TableSpec") -> Iterator[RawBatch]:
        from gatecal.sources.formats import read_file

        return read_file(path, spec)

    def describe() -> Json:
        return {"bytes": path.stat().st_size, "sha256": file_digest(path)}

    return Part(
        str(path.relative_to(base) if path.is_relative_to(base) else path), signature(path), read, describe, path
    )
