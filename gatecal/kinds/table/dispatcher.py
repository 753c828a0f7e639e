"""Asking about a table's pairs. An offer has the ids of both rows, and their fields side by side."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import cast

import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.base.digests import Json
from gatecal.base.roles import field_roles
from gatecal.kinds.table.certifier import TableTest
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.kinds.table.scores_stage import labelled_table
from gatecal.labels.dispatcher import Dispatcher
from gatecal.labels.entries import Entry
from gatecal.labels.exchange import offers_frame


class TableDispatcher(Dispatcher):
    for_slack = True  # whether rows are handed out once nothing is left to certify or to settle

    @property
    def _population(self) -> TableRows:
        return cast(TableRows, self.population)

    def rows(self) -> TableTest:
        """The labels that train give the scores, so those are looked up anew."""
        self._population.forget_the_labels()
        inputs = self._inputs
        with self.workspace.store.working():
            scores = inputs.artifact("scores")
        return TableTest(labelled_table(scores, inputs.settings, self.judgements()), inputs.settings)

    def prepare(self) -> None:
        self._population.forget_the_labels()
        self._inputs.artifact("scores")

    def begin(self) -> None:
        return None

    def extend(self) -> bool:
        return False

    def train_again(self) -> None:
        self._population.begin_an_epoch(scores_anew=False)

    def restart(self, too_old: Sequence[Ints]) -> None:
        self._population.begin_an_epoch(scores_anew=True)

    def blank_offer(self) -> Json:
        return dict.fromkeys(self._columns, "")

    def to_settle(self, names: Sequence[str]) -> list[Entry]:
        """Return offers for a review sheet, which anyone may fill in."""
        offers = self._offers_of(names, trains=False)
        with self.writing() as labels:
            labels.draw(offers)
        return offers

    def review_sheet(self, names: Sequence[str]) -> pd.DataFrame:
        return offers_frame(self.to_settle(names), None, self.blank_offer)

    def _offers_of(self, names: Sequence[str], trains: bool) -> list[Entry]:
        queue = self.labelling.queue()
        rows = self._population.todays_rows
        ends = self._places.get_indexer(keys_of_pairs(names).ravel()).reshape(2, -1)
        ends.sort(axis=0)  # the other table's rows come last
        roles = ["id", *field_roles(len(self._population.fields))]
        cells = [rows[role].take(side).tolist() for role in roles for side in ends]
        return [
            Entry(name, "train" if trains else "certify", dict(zip(self._columns, row, strict=True)), queue, not trains)
            for name, *row in zip(names, *cells, strict=True)
        ]

    def _next_offers(self, count: int, goals: Sequence[float], is_free: Callable[[str], bool]) -> list[Entry]:
        test = self.rows()
        names: Iterable[str] = test.pairs_to_label(self.for_slack)
        if (reach := test.rows_to_reach(goals)) and len(reach[1]):
            names = test.scored.rows["queue_id"].take(reach[1])
        chosen: dict[str, None] = {}
        for name in filter(is_free, names):
            chosen[name] = None
            if len(chosen) == count:
                break
        return self._offers_of(list(chosen), trains=test.is_training)

    @cached_property
    def _places(self) -> pd.Index:
        return pd.Index(self._population.todays_rows["key"])

    @property
    def _columns(self) -> list[str]:
        """A field may itself be called `id`, where another column holds the ids."""
        fields = [f"field_{name}" if name == "id" else name for name in self._population.fields]
        return [f"{name}_{end}" for name in ("id", *fields) for end in "ab"]
