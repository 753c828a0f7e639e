"""The labelling within one call of `deduplicate`, and how it goes on from a file of labels."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gatecal.api.label_file import IN_A_SHEET, Draw, LabelFile
from gatecal.api.turns import KEYS, take_turns
from gatecal.base.digests import Json, digest
from gatecal.errors import GatecalWarning, InputError
from gatecal.kinds.table.as_it_came import AsItCame
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.labels import exchange
from gatecal.labels.entries import RIGHT, SKIPPED, UNDONE, WRONG, Entry, Opinion
from gatecal.labels.spreadsheet import is_same_cell

Label = Callable[[Json, Json], bool | None]

_ASKED_AT_ONCE = 20


class _Answer(NamedTuple):
    offer: Entry
    label: str


class Session:
    """An answer is noted at once, and stored with the others of its round.

    The same table and settings give the same rounds. So a file's labels are replayed: each answers its offer again,
    which ends in just the state that the earlier call had. Those that no round asks for are stored as they were drawn.
    """

    def __init__(self, dispatcher: TableDispatcher, tables: list[AsItCame], label: Label | None, budget: int) -> None:
        self.dispatcher = dispatcher
        self.tables = tables
        self._keys = [pd.Index(table.keys) for table in tables]
        self._label = label
        self._budget = budget
        self._person = "function" if label else "you"
        self._answers: list[_Answer] = []
        self._stored = 0
        self._round: list[Entry] = []  # the offers that have no answer yet
        self._file: LabelFile | None = None
        self._to_replay: dict[str, _Answer] = {}
        settings = dispatcher.workspace.project.settings(dispatcher.gate)
        self._inputs = digest(dispatcher.population.data_keys(), repr(settings))[:8]

    def go_on_from(self, path: str | Path) -> None:
        """A row that was not drawn here is the user's own verdict."""
        file = LabelFile(path, self.dispatcher.blank_offer())
        vocabulary = self.dispatcher.vocabulary()
        found: dict[str, _Answer] = {}
        earlier = set()
        own = []
        outdated = 0
        for number, cells in file.rows:
            where = f"{file.path}: row {number}"
            label = exchange.label_of(cells["label"].strip(), vocabulary, where)
            draw = Draw.of(cells)
            offer = self._shown_today(draw.offer) if draw else None
            if draw and not offer:
                outdated += 1
            elif not (draw and offer and _has_its_ids(cells, offer)):
                own.append((number, cells))
            elif found.setdefault(offer.queue_id, _Answer(offer, label)).label != label:
                raise InputError(f"{where}: {offer.queue_id} has two different labels. Keep the right one.")
            elif draw.inputs != self._inputs:
                earlier.add(offer.queue_id)
        if own:
            self.dispatcher.take_verdicts(str(file.path), own, self._person, str(file.path))
        file.prepare()
        if outdated:
            warnings.warn(
                f"{file.path}: {outdated:,} labels are about rows whose id or fields have changed since, and are not "
                "used. They stay in the file.",
                GatecalWarning,
                stacklevel=3,
            )
        self._file = file
        self._restore([found.pop(name) for name in list(found) if name in earlier])
        self._to_replay = found

    def get_labels(self) -> None:
        take_turns(self._upcoming, self._ask, self._keep, [])

    def store_labels(self) -> None:
        """It may be called again after an interruption, since a label that is stored already is passed over."""
        answers = self._answers[self._stored :]
        given = [exchange.Given(0, offer.queue_id, label, None, None, None, offer.shown) for offer, label in answers]
        if given:
            self.dispatcher.take(given, self._person, self._person, None)
        self._stored = len(self._answers)

    def finish(self) -> None:
        """Store every label, also those of a replay that was interrupted."""
        self._restore(list(self._to_replay.values()))

    def labels(self) -> pd.DataFrame:
        """Return a row for each answer, as a sheet has it. It is made from memory, so it needs no working disk."""
        answers = [*self._answers, *self._to_replay.values()]
        sheet = exchange.offers_frame([offer for offer, _ in answers], None, self.dispatcher.blank_offer)
        return sheet.assign(label=[IN_A_SHEET[label] for _, label in answers])

    def _upcoming(self) -> Entry | None:
        while not self._round:
            self.store_labels()
            left = max(self._budget - len(self._answers), len(self._to_replay))
            offers = self.dispatcher.lease(min(left, _ASKED_AT_ONCE), self._person, 0) if left else []
            if not (offers or self._to_replay):
                return None
            self._replay(offers)
        return self._round[0]

    def _replay(self, offers: list[Entry]) -> None:
        """Answer what the file can. Only the last of its rounds may be incomplete, unless it has been edited."""
        waiting = self._to_replay
        known = [
            offer for offer in offers if offer.queue_id in waiting and waiting[offer.queue_id].offer.use == offer.use
        ]
        if len(known) < len(waiting) and not 0 < len(known) == len(offers):
            self.finish()
            return
        self._answers += [_Answer(offer, waiting.pop(offer.queue_id).label) for offer in known]
        self._round = [offer for offer in offers if offer not in known]

    def _restore(self, answers: list[_Answer]) -> None:
        """Each keeps the use that it was drawn for. A second look follows its first, and is void without it."""
        self.store_labels()
        firsts = {offer.queue_id for offer, _ in (*self._answers, *answers)}
        answers = sorted((one for one in answers if one.offer.about in firsts), key=lambda one: bool(one.offer.repeats))
        if answers:
            with self.dispatcher.writing() as labels:
                labels.draw(offer for offer, _ in answers)
        self._answers += answers
        self._to_replay = {}
        self.store_labels()

    def _ask(self, offer: Entry) -> Opinion | None:
        if self._label:
            return Opinion(_as_label(self._label(*self._rows_of(offer))), None)
        label = _prompt(offer.shown, self._budget - len(self._answers))
        return Opinion(label, None) if label else None

    def _keep(self, offer: Entry, opinion: Opinion) -> None:
        if opinion.label == UNDONE:
            self._undo(offer)
            return
        self._answers.append(_Answer(self._round.pop(0), opinion.label))
        if self._file:
            self._file.append(Draw(offer, self._inputs), opinion.label)

    def _undo(self, offer: Entry) -> None:
        if self._stored == len(self._answers):  # It was a part of the round before, from which this one followed.
            with self.dispatcher.writing() as labels:
                labels.give(offer.queue_id, UNDONE, self._person)
            self._stored -= 1
            self._round = []
        self._round.insert(0, self._answers.pop().offer)
        if self._file:
            self._file.remove(offer.queue_id)

    def _shown_today(self, offer: Entry) -> Entry | None:
        """Return the offer with its cells, unless one of its rows is no longer as it was."""
        if sum(map(len, self._places_of(offer))) < 2:
            return None
        (today,) = self.dispatcher.offers_of([offer.about], trains=False)
        return offer._replace(shown=today.shown, queue=today.queue)

    def _places_of(self, offer: Entry) -> list[list[int]]:
        places = (index.get_indexer(keys_of_pairs([offer.about]).ravel()) for index in self._keys)
        return [at[at >= 0].tolist() for at in places]

    def _rows_of(self, offer: Entry) -> list[Json]:
        """The row of the first table comes first."""
        return [
            {name: column[place] for name, column in table.sources.items()} | row
            for table, places in zip(self.tables, self._places_of(offer), strict=True)
            for place, row in zip(places, table.cells.iloc[places].to_dict("records"), strict=True)
        ]


def _has_its_ids(cells: exchange.Cells, offer: Entry) -> bool:
    """A row that was copied, and given other ids, is about those. An id beyond ASCII may be in any encoding."""
    ids = {end: offer.shown[f"id_{end}"] for end in "ab"}
    return all(is_same_cell(_ascii(cells[f"id{end}"]), _ascii(shown)) for end, shown in ids.items())


def _ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode().replace("?", "")


def _as_label(answer: object) -> str:
    if answer is None or answer is pd.NA:
        return SKIPPED
    if not isinstance(answer, bool | int | np.bool | np.integer) or answer not in (0, 1):
        raise InputError(f"`label` must return True, False or None, not {answer!r:.40}.")
    return RIGHT if answer else WRONG


def _prompt(shown: Json, left: int) -> str | None:
    """Ask by lines, which a notebook can read too."""
    names = [name.removesuffix("_a") for name in list(shown)[::2]]
    cells = [repr(cell)[1:-1] for cell in shown.values()]
    width = max(map(len, names))
    lines = [
        f"{name:<{width}}  {one}\n{'':<{width}}  {other}"
        for name, one, other in zip(names, cells[::2], cells[1::2], strict=True)
    ]
    sys.stdout.write("\n" + "\n".join(lines) + "\n")
    while True:
        try:
            key = input(f"The same thing? [y]es [n]o [s]kip [u]ndo [q]uit (at most {left} more): ").strip().lower()[:1]
        except (EOFError, KeyboardInterrupt):
            return None
        if key in KEYS:
            return KEYS[key]
