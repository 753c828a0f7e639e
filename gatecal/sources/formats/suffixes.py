"""Which files count as data, by their names."""

from pathlib import Path

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")


def is_data_file(within_folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    return format_of(within_folder) in suffixes and not any(part[0] in "._" for part in within_folder.parts)


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
