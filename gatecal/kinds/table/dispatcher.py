"""Asking about a table's pairs. An offer has the ids of both rows, and their fields side by side."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.base.digests import Json
from gatecal.base.roles import field_roles
from gatecal.kinds.table.certifier import TableTest
from gatecal.kinds.table.layers import Layers
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.kinds.table.scores_stage import labelled_table
from gatecal.kinds.table.verdicts import read_verdicts
from gatecal.labels import second_look
from gatecal.labels.dispatcher import Dispatcher, Next, is_nearly_there
from gatecal.labels.entries import OWN, SKIPPED, Entry, Labels
from gatecal.labels.exchange import Cells, offers_frame
from gatecal.scoring.learned import LearnedScore

_WHILE_TRAINING = 0.5  # An unfinished score is often wrong, so one "yes" merges only what it favours.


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
        test = self.rows()
        with self.writing() as labels:
            offers = self._doubting(self.offers_of(names, trains=False), test, labels)
            labels.draw(offers)
        return offers

    def review_sheet(self, names: Sequence[str]) -> pd.DataFrame:
        return offers_frame(self.to_settle(names), None, self.blank_offer)

    def take_verdicts(
        self, name: str, sheet: Iterable[tuple[int, Cells]], person: str, path: str | None
    ) -> list[Entry]:
        """Store the user's own verdicts, and return the new ones. Each replaces any before it, and a skip ends it."""
        verdicts = read_verdicts(name, sheet, self._population.todays_rows, self.vocabulary())
        with self.writing() as labels:
            start = labels.position
            for offer in self.offers_of(list(verdicts), trains=False):
                own = OWN + offer.queue_id[1:]
                if (labels.of(own) or SKIPPED) != verdicts[offer.queue_id]:
                    labels.draw([Entry(own, "settle", offer.shown)])
                    labels.give(own, verdicts[offer.queue_id], person, settles=True, sheet=path)
            return [entry for entry in labels.entries[start:] if entry.label]

    def offers_of(self, names: Sequence[str], trains: bool) -> list[Entry]:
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

    def _next_offers(self, count: int, goals: Sequence[float], is_free: Callable[[str], bool], labels: Labels) -> Next:
        test = self.rows()
        names: Iterable[str] = test.pairs_to_label(self.for_slack)
        if (reach := test.rows_to_reach(goals)) and len(reach[1]):
            names = test.scored.rows["queue_id"].take(reach[1])
        chosen: dict[str, None] = {}
        for name in filter(is_free, names):
            chosen[name] = None
            if len(chosen) == count:
                break
        fresh = self._doubting(self.offers_of(list(chosen), trains=test.is_training), test, labels)
        if test.is_training or is_nearly_there(reach):
            return Next(fresh, None)
        training = self._chances([name for name, row in labels.standing().items() if row.first.use == "train"], test)
        if not self.judgements(labels).training_is_done:  # The finished score knows better which pairs are unlikely.
            draws = [labels.draws[name]._replace(at="", checksum=None) for name in training if name in labels.draws]
            labels.draw(self._doubting(draws, test, labels))
        return Next(fresh, second_look.surprising(labels, test.chances | training))

    def _doubting(self, offers: list[Entry], test: TableTest, labels: Labels) -> list[Entry]:
        """Mark the pairs that one "yes" must not merge. A pair that is no candidate has no chance."""
        chances = self._chances([offer.queue_id for offer in offers], test)
        if any(offer.use != "train" for offer in offers):
            proposed = pd.Series(test.scored.scores, test.scored.rows["queue_id"])
            doubtful = pd.Series(test.settled.review["score"].to_numpy(), test.pairs_to_review())
            for scores in (doubtful, proposed):
                chances |= scores[scores.index.isin([one.queue_id for one in offers if one.use != "train"])].to_dict()
        slips = labels.slips
        bars = (
            _WHILE_TRAINING if test.is_training else second_look.surprise_for(offer.use == "train", slips).yes_below
            for offer in offers
        )
        return [
            offer._replace(is_unlikely=bool(chances.get(offer.queue_id, 0) < bar))
            for offer, bar in zip(offers, bars, strict=True)
        ]

    def _chances(self, names: Sequence[str], test: TableTest) -> dict[str, float]:
        """Return what the score alone makes of those pairs that are candidates, whatever their labels say."""
        model = test.scored.meta["model"]
        if not (names and model.signals):
            return {}
        with self.workspace.store.working():
            layers = Layers.of(self._inputs.artifact("candidates"))
            ends = pd.Index(layers.rows["key"]).get_indexer(keys_of_pairs(names).ravel()).reshape(2, -1)
            ends.sort(axis=0)
            found: dict[str, float] = {}
            for number in range(len(layers.layers)):
                places = _places_of(ends, layers.ends(number))
                there = np.flatnonzero(places >= 0)
                if len(there):
                    scores = LearnedScore(model).score(layers.signals(number, places[there]))
                    found.update(zip([names[i] for i in there.tolist()], scores.tolist(), strict=True))
        return found

    @cached_property
    def _places(self) -> pd.Index:
        return pd.Index(self._population.todays_rows["key"])

    @property
    def _columns(self) -> list[str]:
        """A field may itself be called `id`, where another column holds the ids."""
        fields = [f"field_{name}" if name == "id" else name for name in self._population.fields]
        return [f"{name}_{end}" for name in ("id", *fields) for end in "ab"]


def _places_of(pairs: Ints, among: Ints) -> Ints:
    """Return where each pair stands among sorted ones, or -1."""
    places = np.full(pairs.shape[1], -1)
    for number, (one, other) in enumerate(pairs.T.astype(among.dtype)):
        start, end = (among[0].searchsorted(one, side) for side in ("left", "right"))
        places[number] = next(iter(start + np.flatnonzero(among[1, start:end] == other)), -1)
    return places
