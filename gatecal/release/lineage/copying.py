"""Copying a store to a folder or a bucket. Caches and Dagster's history stay behind."""

from gatecal.errors import InputError
from gatecal.store.artifacts import Store
from gatecal.store.layout import FORMAT_KEY

_DEEPEST = 4  # as in gates/GATE/labelling/QUEUE/PART


def copy_store(source: Store, target: Store) -> None:
    """The target becomes a store only once it is whole, so a copy that was cut short can be made again."""
    if not source.exists:
        raise InputError(f"There is no store: {source.storage.name(FORMAT_KEY)} is missing. Name the store itself.")
    if target.exists:
        raise InputError(f"There is a store already: {target.storage.name(FORMAT_KEY)}. Name an empty place.")
    with source.working():
        # A journal names what was stored before its last entry, so it is read before that is listed.
        # A ledger's end is noted after its entries, so that is read first of all.
        for key in (ends := _files(source, "/ledger.json")) + _files(source, ".jsonl"):
            _copy(source, target, key)
        for key in sorted(set(_files(source, ".json", ".parquet", ".npy")) - set(ends)):
            _copy(source, target, key)
        source.copy_artifacts_to(target)
        _copy(source, target, FORMAT_KEY)


def _files(store: Store, *suffixes: str) -> list[str]:
    keys = (key for depth in range(2, _DEEPEST + 1) for key in store.storage.list("gates" + "/*" * depth))
    return [key for key in keys if key.endswith(suffixes)]


def _copy(source: Store, target: Store, key: str) -> None:
    folder, has_labels, _ = key.partition("/labelling/")
    if has_labels:
        target.storage.make_private(f"{folder}/labelling")
    if (content := source.storage.read(key)) is None:
        return
    if key.endswith(".jsonl"):
        target.storage.append(key, content, after=0)
    else:
        target.storage.replace(key, content)
