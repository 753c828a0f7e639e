"""A user's table as it came, with the columns that gatecal adds."""

import warnings
from typing import Any

import pandas as pd

from gatecal.errors import GatecalWarning
from gatecal.sources.spec import CARRIED


def with_results(cells: pd.DataFrame, results: dict[str, Any]) -> pd.DataFrame:
    """A column of the user's that has a result's name gets another, and the user is told."""
    clashes = {}
    for name in (name for name in results if name in cells):
        clashes[name] = f"input_{name}"
        while clashes[name] in cells:
            clashes[name] = f"input_{clashes[name]}"
    if clashes:
        renamed = ", ".join(f"`{old}` is now `{new}`" for old, new in clashes.items())
        warnings.warn(
            f"The output has columns of its own with these names, so your {renamed}.", GatecalWarning, stacklevel=4
        )
    return cells.rename(columns=clashes).assign(**results)


def own_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the user's own columns, as they were read. The second of two columns with one name still ends in TWIN."""
    return rows.filter(regex=f"^{CARRIED}").rename(columns=lambda name: name.removeprefix(CARRIED))
