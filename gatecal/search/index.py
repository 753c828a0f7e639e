"""The index seam. A kind of index is a subclass of `Index`, listed in searchers.py."""

from pathlib import Path

from gatecal.record.settings import Settings
from gatecal.search.base import Searcher
from gatecal.search.exact import ExactSearcher


class Index:
    """By itself it is the flat one, which has no files."""

    @classmethod
    def check(cls, settings: Settings, dimensions: int) -> None:
        """Raise if no such index can be built, before anything is embedded for it."""

    @classmethod
    def build(cls, exact: ExactSearcher, settings: Settings, folder: Path) -> float | None:
        """Write the index's files. Returns the share of the exact nearest neighbours that it finds, if not all."""
        return None

    @classmethod
    def open(cls, exact: ExactSearcher, settings: Settings, folder: Path) -> Searcher:
        return exact
