"""A data file's bytes or lines."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from gatecal.errors import InputError
from gatecal.sources.columns.batches import check_size
from gatecal.sources.spec import TableSpec


def opened(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def pieces(path: Path, spec: TableSpec, piece_length: int | None = None) -> Iterator[str]:
    """Yield the file's lines; or with a length, pieces of it that ignore line ends."""
    with opened(path) as raw:
        try:
            stream = io.TextIOWrapper(raw, encoding=spec.source.encoding or "utf-8")
        except LookupError:
            raise InputError(f"there is no encoding {spec.source.encoding!r}. Use one such as cp1252.") from None
        size = 0
        longest = spec.limits.row_length
        most = spec.limits.file_bytes
        read, length = (stream.read, piece_length) if piece_length else (stream.readline, longest)
        while piece := read(length):
            if len(piece) >= longest:
                check_size(size + len(piece), spec)
                raise spec.limits.exceeded("text_length", "a line is far longer than")
            if "\0" in piece:  # UTF-16 without a byte-order mark decodes as UTF-8
                raise InputError(
                    'the file holds NUL bytes, so it is not UTF-8 text. Remove them, or set encoding = "utf-16-le".'
                )
            yield piece if size else piece.removeprefix("\ufeff")
            size += len(piece)
            if size > most:
                check_size(size, spec)
