"""Which reader a file gets, and the readers' common errors."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from gatecal.errors import InputError
from gatecal.sources.columns.batches import ARROW_REFUSALS, check_size
from gatecal.sources.formats import delimited, json_rows, parquet
from gatecal.sources.formats.suffixes import format_of
from gatecal.sources.spec import RawBatch, TableSpec

_JSON = (".json", ".jsonl", ".ndjson")
_OTHER_FILES = {
    **dict.fromkeys((".zip", ".7z", ".rar", ".bz2", ".xz", ".zst"), "an archive. Unpack it, and name the file in it"),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "a spreadsheet of another kind. Save it as .xlsx or .csv"),
    **dict.fromkeys(
        (".arrow", ".feather", ".pkl", ".pickle", ".npy", ".npz"), "in a format that is not read. Save it as Parquet"
    ),
    **dict.fromkeys(
        (".db", ".sqlite", ".sqlite3"),
        'a database. Set data = { source = "sql", url = "sqlite:///FILE", table = "NAME" }',
    ),
}


def read_file(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    if format_of(path) not in (".tar", ".tgz"):
        yield from _read_table(path, spec)
        return
    from gatecal.sources.formats.archive import unpacked

    try:
        with unpacked(path, spec) as table:
            yield from _read_table(table, spec)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the archive cannot be unpacked ({error}). Check that it is whole.") from None


def _reader(suffix: str) -> Callable[[Path, TableSpec], Iterator[RawBatch]]:
    """The imports here save every other file the start of openpyxl and PyYAML."""
    if suffix == ".xlsx":
        from gatecal.sources.formats import workbook

        return workbook.read
    if suffix in (".yml", ".yaml"):
        from gatecal.sources.formats import rasa

        return rasa.read
    if suffix in _JSON:
        return json_rows.read
    return parquet.read if suffix == ".parquet" else delimited.read


def _read_table(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    if advice := _OTHER_FILES.get(format_of(path)):
        raise InputError(f"the file is {advice}.")
    if spec.source.table and format_of(path) not in (".xlsx", *_JSON):
        raise InputError("`table` picks a key of a JSON file or a workbook's sheet, and this is neither. Remove it.")
    try:
        check_size(path.stat().st_size, spec)
        yield from _reader(format_of(path))(path, spec)
    except UnicodeError:
        raise InputError(
            f"the file is not {spec.source.encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            'such as encoding = "cp1252" or "utf-16" (--encoding).'
        ) from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, *ARROW_REFUSALS) as error:
        raise InputError(f"the file cannot be read as {path.suffix} ({error}). Check that it is whole.") from None
