"""Rows in a file, a folder or a glob."""

import glob
import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gatecal.base.digests import Json
from gatecal.base.environment import expanded, hidden
from gatecal.base.paths import is_url, url_or_path
from gatecal.errors import InputError
from gatecal.sources.formats.suffixes import SUFFIXES, is_data_file
from gatecal.sources.remote_files import remote_parts
from gatecal.sources.spec import Part, RawBatch, RowSource, TableSpec
from gatecal.store.files import signature

_YAML = (".yml", ".yaml")
_BYTES_AT_ONCE = 2**20
_APPENDABLE = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
_LONGEST_LAST_LINE = 2**24


class Files(RowSource):
    source: str = "files"
    path: Annotated[str, Field(min_length=1)]

    @property
    def name(self) -> str:
        return hidden(self.path, self.path)

    def parts(self, spec: TableSpec) -> list[Part]:
        if is_url(expanded(self.path)):
            return remote_parts(self.path)
        parts = [_part(file, spec.base) for file in self.files(spec.base)]
        return [part._replace(name=hidden(part.name, self.path)) for part in parts]

    def files(self, base: Path) -> list[Path]:
        if isinstance(pattern := url_or_path(expanded(self.path)), str):
            return []
        if (path := base / pattern).is_file():
            found = [path]
        elif path.is_dir():
            found = self._in_folder(path)
        else:
            found = [base / name for name in glob.glob(str(pattern), root_dir=base, recursive=True)]  # noqa: PTH207
        found = sorted(file for file in found if file.is_file() and not file.name.startswith("~$"))  # Excel's locks
        if not found:
            looked_for = hidden(path, self.path)
            raise InputError(f"{self.name}: there is no such data file (looked for {looked_for}). Mend the path.")
        return found

    def _in_folder(self, folder: Path) -> list[Path]:
        """YAML counts only where there is nothing else, since it often holds a folder's settings."""
        every = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
        for texts in (file for file in every if file.name == "seq.in" and file.with_name("label") in every):
            paths = shlex.join(str(Path(self.name, file)) for file in (texts, texts.with_name("label")))
            raise InputError(
                f"{self.name}: its files hold one column each. Join them, and name the result: "
                f"`(printf 'text\\tanswer\\n'; paste {paths}) > rows.tsv`"
            )
        for suffixes in (SUFFIXES, _YAML):
            if found := [folder / file for file in every if is_data_file(file, suffixes)]:
                return found
        holds = f"holds {', '.join(map(str, every[:6]))}{' and more' * (len(every) > 6)}" if every else "is empty"
        raise InputError(
            f"{self.name}: the folder {holds}. Only files that end in {', '.join((*SUFFIXES, *_YAML))} are read. "
            "Put the rows in one table, with a column for the text and one for the label. "
            "`paste` joins files whose lines belong together."
        )


def _part(path: Path, base: Path) -> Part:
    def read(spec: TableSpec) -> Iterator[RawBatch]:
        from gatecal.sources.formats.readers import read_file

        if spec.log and path.suffix.lower() in _APPENDABLE:
            return _whole_lines(path, size, spec)
        return read_file(path, spec)

    def describe() -> Json:
        """A log may have grown since, so only the bytes that were read count."""
        checksum = hashlib.sha256()
        with path.open("rb") as stream:
            for start in range(0, size, _BYTES_AT_ONCE):
                checksum.update(stream.read(min(_BYTES_AT_ONCE, size - start)))
        return {"bytes": size, "sha256": checksum.hexdigest()}

    size = path.stat().st_size
    name = str(path.relative_to(base) if path.is_relative_to(base) else path)
    return Part(name, signature(path), read, describe)


def _whole_lines(path: Path, size: int, spec: TableSpec) -> Iterator[RawBatch]:
    """Yield the rows in the file's first bytes. A last line with no end counts if it reads and has not grown."""
    from gatecal.sources.columns.batches import check_size
    from gatecal.sources.formats.readers import read_file

    check_size(size, spec)
    with tempfile.TemporaryDirectory(prefix="gatecal-") as folder:
        copy = Path(shutil.copyfile(path, Path(folder, path.name)))
        with copy.open("r+b") as stream:
            has_grown = stream.seek(0, os.SEEK_END) > size or path.stat().st_size > size
            start = stream.seek(max(size - _LONGEST_LAST_LINE, 0))
            before, newline, last = stream.read(size - start).rpartition(b"\n")
            is_torn = last.strip(b"\0") and (has_grown or not _is_whole(last, path, spec.source.encoding))
            size = stream.truncate(start + len(before + newline) if is_torn else size)
        yield from read_file(copy, spec) if size else ()


def _is_whole(line: bytes, path: Path, encoding: str | None) -> bool:
    if encoding:
        return True
    try:
        text = line.decode("utf-8-sig")
        if path.suffix.lower() in (".jsonl", ".ndjson"):
            json.loads(text)
    except ValueError:
        return False
    return path.suffix.lower() != ".csv" or text.count('"') % 2 == 0 or not re.search('(^|[,;])"', text)
