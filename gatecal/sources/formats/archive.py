"""The one table in a tar archive."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gatecal.errors import InputError
from gatecal.sources.columns.batches import check_size
from gatecal.sources.formats.suffixes import is_data_file
from gatecal.sources.spec import TableSpec

_NOTES = ("readme", "license", "licence", "notice")
_MOST_MEMBERS = 1000


@contextmanager
def unpacked(path: Path, spec: TableSpec) -> Iterator[Path]:
    """Only the last part of its name is used, so the archive cannot choose where it is written."""
    try:
        with tarfile.open(path) as archive, tempfile.TemporaryDirectory(prefix="gatecal-") as folder:
            member = _table_in(archive, spec)
            copy = Path(folder, Path(member.name).name)
            with archive.extractfile(member) as source, copy.open("wb") as target:  # type: ignore[union-attr]
                shutil.copyfileobj(source, target)
            yield copy
    except tarfile.TarError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the file cannot be read as a tar archive ({cause}). Check that it is whole.") from None


def _table_in(archive: tarfile.TarFile, spec: TableSpec) -> tarfile.TarInfo:
    tables = []
    size = 0
    for number, member in enumerate(archive):
        check_size(size := size + member.size, spec)
        name = Path(member.name)
        if member.isfile() and is_data_file(name) and not name.name.lower().startswith(_NOTES):
            tables.append(member)
        if number == _MOST_MEMBERS:
            raise InputError(f"the archive holds over {_MOST_MEMBERS:,} files. Unpack it, and name the table in it.")
    if len(tables) != 1:
        found = f"the tables {', '.join(member.name for member in tables[:6])}" if tables else "no table"
        raise InputError(f"the archive holds {found}. Unpack it, and name the file or the folder to read.")
    return tables[0]
