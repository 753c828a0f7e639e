"""Review sheets: rows to label, which read back in with how they were chosen."""

import pandas as pd

from gatecal.base.roles import SHEET_MARK, SIGNAL, TEXT_ROLES, is_field
from gatecal.base.texts import as_text
from gatecal.sources.spec import CARRIED


def review_sheet(rows: pd.DataFrame, reason: object) -> pd.DataFrame:
    """Return the rows with an empty label to fill in. The result reads back in as labelled data."""
    wanted = ["row", "id", "id_a", "id_b", *TEXT_ROLES, *filter(is_field, rows), "slice", "score", "second_score"]
    signals = {name.removeprefix(SIGNAL): rows[name] for name in rows if name.startswith(SIGNAL)}
    if "id" not in rows and f"{CARRIED}id" in rows:
        rows = rows.assign(id=["" if cell is pd.NA else as_text(cell) for cell in rows[f"{CARRIED}id"]])
    return rows.filter([*wanted, "nearest", "nearest_id", "nearest_answer", "served_answer"]).assign(
        **signals, label="", **{SHEET_MARK: reason}
    )
