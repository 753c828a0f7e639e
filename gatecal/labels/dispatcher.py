"""Where labels are asked for and stored. An offer is the ledger's entry for a row that is handed out."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints
from gatecal.base.digests import Json
from gatecal.calibration.certifiers import sequential_test
from gatecal.calibration.outlook import Outlook
from gatecal.calibration.sequential import SequentialTest
from gatecal.errors import InputError
from gatecal.labels import second_look
from gatecal.labels.entries import RIGHT, SKIPPED, WRONG, Entry, Labels, Opinion, Use
from gatecal.labels.exchange import Given, Vocabulary
from gatecal.labels.judgements import Judgements
from gatecal.labels.leases import Leases
from gatecal.labels.people import impartial
from gatecal.labels.populations.epochs import train_again
from gatecal.labels.populations.intake import take_in, widen
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.labels.taking import Taken, take_sheet
from gatecal.project.workspace import Workspace
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import queued_rows, with_judgements
from gatecal.stages.segments import Items
from gatecal.wording.outlook import accepted_share, what_labels_would_bring
from gatecal.wording.slips import looks_due

_FEW_ERRORS = 25  # the first cut then accepts over a fifth of the rows
_FEW_LABELS = 20


class Next(NamedTuple):
    """A queue has these rows to label next, and these labels surprise its score."""

    fresh: list[Entry]
    surprises: set[str] | None  # None where no look is to be handed out now, as during the training


class Dispatcher:
    def __init__(self, workspace: Workspace, gate: str) -> None:
        self.workspace = workspace
        self.gate = gate
        self.population = workspace.population(gate)
        self.labelling = self.population.labelling
        self.has_queue = isinstance(self.population, LoggedRequests)  # any gate can be audited

    @contextmanager
    def writing(self) -> Iterator[Labels]:
        """Yield the labels under the claim, and stores the entries that are added to them. A label ends its lease."""
        with self.population.claim():
            labels = self.labelling.ledger.read()
            start = labels.position
            yield labels
            self.labelling.ledger.append(new := labels.entries[start:])
            Leases(self.labelling).end(entry.queue_id for entry in new if entry.label)

    def judgements(self, labels: Labels | None = None) -> Judgements:
        return cast(LoggedRequests, self.population).judgements(labels)

    def rows(self) -> SequentialTest:
        """Return the queue on today's model and pool, with the labels as they are now."""
        return sequential_test(with_judgements(self._scored, self.judgements()), self._inputs.settings)

    @property
    def is_training(self) -> bool:
        return self.rows().is_training

    def standing(self, goals: Sequence[float]) -> tuple[Json, str]:
        """Return what the labels have bought so far, in figures and in words."""
        rows = self.rows()
        outlook = Outlook(rows, earlier := self.labelling.advice())
        if outlook.advice and outlook.advice != earlier:
            self.labelling.keep_advice(outlook.advice)
        reach = rows.rows_to_reach(goals)
        waiting = 0 if rows.is_training or outlook.has_too_many_slips else self._looks_due(rows)
        figures = {
            "certified": bool(rows.coverage),
            "coverage": rows.coverage,
            "next_needs": len(reach[1]) if reach else rows.progress.next_needs,
            "forecasts": outlook.forecasts,
            "worth_more": bool(waiting) or outlook.is_worth_more,
            "target_in_reach": outlook.target_in_reach,
        }
        cut = f"a cut that accepts {accepted_share(rows.coverage, rows.settings)}" if rows.coverage else "no cut yet"
        if not reach:
            step = what_labels_would_bring(outlook)
        elif count := len(reach[1]):
            step = f"The change takes over after about {count:,} more."
        else:
            step = "That lets the change take over at the next run."
        return figures, f"{rows.progress.labelled:,} labels certify {cut}. {step} {looks_due(waiting)}".strip()

    def _looks_due(self, test: SequentialTest) -> int:
        labels = self.labelling.ledger.read()
        surprises = second_look.surprising(labels, test.chances)
        rows = [(name, row) for name, row in labels.standing().items() if row.first.use != "audit"]
        return sum(row.wants_a_look(name in surprises) for name, row in rows)

    def opinion(self, label: str, answer: str | None, shown: Json) -> Opinion:
        """Return what a labeller has said. A right answer says whether the served one is, and is empty for none."""
        if label not in (RIGHT, WRONG, SKIPPED):
            raise InputError(f"A label is {RIGHT!r}, {WRONG!r} or {SKIPPED!r}, not {label!r}.")
        if answer is None:
            return Opinion(label, None)
        if label == SKIPPED or not shown.get("served_answer"):
            raise InputError("This row takes no right answer.")
        return Opinion(RIGHT if answer == shown["served_answer"] else WRONG, answer)

    def vocabulary(self) -> Vocabulary:
        config = self.population.config
        return Vocabulary(dict.fromkeys(config.positive, RIGHT) | dict.fromkeys(config.negative, WRONG), self.answers)

    def lease(self, count: int, person: str, seconds: float, goals: Sequence[float] = (), tab: str = "") -> list[Entry]:
        """Return the queue's next rows that nobody else has. They are this person's for so long, or until labelled.

        Second looks are among them.
        While one of the coverages in `goals` is within reach, these are just the rows for that.
        """
        self.prepare()  # which may take minutes, and so is done before the claim is made
        with self.writing() as labels:
            leases = Leases(self.labelling, tab)
            fresh, surprises = self._next_offers(count, goals, lambda name: leases.is_free(name, person), labels)
            looks = [] if surprises is None else second_look.due(labels, surprises, person, leases)
            looks = impartial(looks, labels, person) if tab else looks
            offers = second_look.woven(fresh, looks)[:count]
            labels.draw(offers)
            leases.grant((offer.queue_id for offer in offers), person, seconds)
        return offers

    def prepare(self) -> None:
        _ = self._scored

    def begin(self) -> str | None:
        """Get ready to hand out the first row. Returns what the labeller should know."""
        widen(self.population)
        test = self.rows()
        if test.labelled.first_length * test.settings.target.rates["error"] >= _FEW_ERRORS:
            return None
        return (
            f"The queue began with {test.labelled.first_length:,} rows, so its first cut is loose and may never pass. "
            "With a few thousand more in the log, start again with --restart."
        )

    def extend(self) -> bool:
        """Return whether the log had new rows for a queue that has run out."""
        with suppress(InputError):  # the log may be gone by now, and the queue goes on without it
            if take_in(self.population):
                self.forget()
                return True
        return False

    def train_again(self) -> None:
        train_again(cast(LoggedRequests, self.population))
        self.forget()

    def restart(self, too_old: Sequence[Ints]) -> None:
        take_in(self.population, restart=True, too_old=too_old)

    def forget(self) -> None:
        """Read the queue again, after it has got more rows."""
        self.workspace.tables.forget()
        for name in ("_scored", "_of_the_log", "_shown"):
            vars(self).pop(name, None)

    def _next_offers(self, count: int, goals: Sequence[float], is_free: Callable[[str], bool], labels: Labels) -> Next:
        test = self.rows()
        names = self._of_the_log["queue_id"].to_numpy()
        reach = test.rows_to_reach(goals)
        ways = (reach[1] if reach and len(reach[1]) else test.offers(), test.offers_meanwhile())
        free = ((row for row in way if is_free(names[row])) for way in ways)
        chosen = next(filter(None, (_first_texts(rows, names, count) for rows in free)), [])
        uses = self._of_the_log["use"].iloc[chosen]
        queue = self.labelling.queue()
        fresh = [
            Entry(name, use, shown, queue, not test.is_training)
            for name, use, shown in zip(names[chosen], uses, self._cells_of(chosen), strict=True)
        ]
        if test.is_training or is_nearly_there(reach):
            return Next(fresh, None)
        return Next(fresh, second_look.surprising(labels, test.chances))

    def release(self, names: Iterable[str], person: str, within: float, tab: str = "") -> None:
        """End this person's leases on these rows, but for those that last longer."""
        with self.population.claim():
            leases = Leases(self.labelling, tab)
            leases.end([name for name in names if leases.is_free(name, person)], within)

    def blank_offer(self) -> Json:
        """Return cells that give a sheet its columns when no row is left to hand out."""
        draws = self.labelling.ledger.read().draws.values()
        return self._cells_of([0])[0] if self.has_queue else next((draw.shown for draw in draws), {})

    def answers(self) -> set[str]:
        """Return the answers of today's pool."""
        pool = self.workspace.tables.pool_of(self.gate)
        if not (pool and "answer" in pool.summary["roles"]):
            return set()
        items = Items.of(pool.snapshot().rows)
        return set(items["answer"].take(np.unique(items["answer"].codes(), return_index=True)[1])) - {""}

    def take(self, sheet: Sequence[Given], named: str | None, user: str, path: str | None) -> Taken:
        """Store a sheet's new labels. `named` is the labeller whom the command names."""
        with self.writing() as labels:
            if picked := [given for given in sheet if given.queue_id not in labels.shown]:
                # The rows of a review sheet were never handed out. They must not change a score that is being tested.
                use: Use = "certify" if self.judgements(labels).training_is_done else "train"
                queue = self.labelling.queue()
                labels.draw(Entry(given.queue_id, use, given.shown, queue) for given in picked)
            return take_sheet(labels, sheet, named, user, path)

    def _cells_of(self, rows: list[int]) -> list[Json]:
        frame = self._of_the_log.iloc[rows].drop(columns="nearest", errors="ignore")
        frame = frame.rename(columns={"nearest_text": "nearest"})
        return shown_cells(frame.assign(shown=self._shown[frame["place"]].to_numpy()))

    @cached_property
    def _of_the_log(self) -> Any:
        return self._scored.rows[~self._scored.mask("is_picked")]

    @cached_property
    def _scored(self) -> ScoredRows:
        inputs = self._inputs
        with self.workspace.store.working():
            return queued_rows(inputs.settings, inputs.record_artifacts())

    @cached_property
    def _inputs(self) -> GateInputs:
        self.workspace.preflight(self.gate)
        return self.workspace.inputs(self.gate)

    @cached_property
    def _shown(self) -> Any:
        table = pq.ParquetDataset(self.labelling.parts()).read(["place", "shown"])
        return table.to_pandas().set_index("place")["shown"]


def is_nearly_there(reach: tuple[float, Ints] | None) -> bool:
    """Return whether so few labels end a hold that no second look could end it much sooner."""
    return reach is not None and 0 < len(reach[1]) <= _FEW_LABELS


def _first_texts(rows: Iterable[int], names: Any, count: int) -> list[int]:
    """Return the first row of each text, since its repeats share its label."""
    found: dict[str, int] = {}
    for row in rows:
        found.setdefault(names[row], row)
        if len(found) == count:
            break
    return list(found.values())


def shown_cells(rows: Any) -> list[Json]:
    """Return what a labeller sees of each row: its own cells, and what it is served."""
    served = rows.filter(["served_answer", "nearest", "nearest_id"]).to_dict("list")
    return [
        json.loads(shown) | {column: values[i] for column, values in served.items()}
        for i, shown in enumerate(rows["shown"])
    ]
