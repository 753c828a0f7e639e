"""Searching a pool's answers by their names, and by the example questions that have them."""

import pandas as pd

from gatecal.base.digests import Json
from gatecal.stages.pool_snapshots import LivePool
from gatecal.stages.segments import Items


class Answers:
    def __init__(self, pool: LivePool | None) -> None:
        rows = pd.DataFrame()
        if pool and "answer" in pool.summary["roles"]:
            items = Items.of(pool.snapshot().rows)
            rows = items.described(range(len(items)), "answer", "text")
        rows = rows.reindex(columns=["answer", "text"]).fillna("").astype(str)
        rows = rows.assign(name=rows["answer"].str.casefold(), example=rows["text"].str.casefold())
        self._rows = rows[rows["answer"] != ""].sort_values(["name", "example"])

    def search(self, typed: str, count: int) -> Json:
        """Return the first answers that have all these words, each with an example, and how many there are.

        Those whose name has the words come first.
        """
        rows = self._rows.assign(by_example=False)
        for word in typed.casefold().split():
            is_named = rows["name"].str.contains(word, regex=False)
            rows = rows.assign(by_example=rows["by_example"] | ~is_named)
            rows = rows[is_named | rows["example"].str.contains(word, regex=False)]
        found = rows.drop_duplicates("answer").sort_values("by_example", kind="stable")
        return {"answers": found[["answer", "text"]][:count].to_dict("records"), "total": len(found)}
