"""What the page asks of a gate's labelling. The scored rows stay in memory, and all else is in the store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import Literal

from gatecal.api.labelling import Labeller
from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.labels.entries import RIGHT, UNDONE, WRONG, Labels
from gatecal.labels.leases import Leases
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.looking import stored_look
from gatecal.web.cards import card

Task = Literal["queue", "audit", "review", "disagreements"]

LEASE_SECONDS = 15 * 60
_AHEAD = 5  # rows that each person has, so that the next one is there at once
_AUDITED_AHEAD = 20  # each draw reads the log
_ANSWERS_SHOWN = 8


class LabellingWork:
    """One thread calls `rows`, `progress` and `answers`, which may be slow. Labels are stored from any."""

    def __init__(self, load: Callable[[], ProjectFile], gate: str) -> None:
        self.gate = gate
        self._load = load
        self._cleanup = ExitStack()
        self._opened_at: tuple[object, object] = (None, None)
        self._open()
        self._labeller.require_people()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def tasks(self) -> list[Task]:
        dispatcher = self._labeller.dispatcher
        checks: list[Task] = ["review"] if isinstance(dispatcher, TableDispatcher) else []
        if "be audited" not in KINDS[self._labeller.config.kind].refusals:
            checks.append("audit")
        return ["queue", *checks, "disagreements"] if dispatcher.has_queue else [*checks, "disagreements"]

    def rows(self, task: Task, person: str) -> list[Json]:
        """Return the cards of the next rows, which are this person's for a while."""
        if task not in self.tasks:
            raise InputError(f"Gate '{self.gate}' has no {task}.")
        with self._serving(person, task) as labeller:
            if task in ("queue", "audit"):
                offers = labeller.next_offers(_AHEAD if task == "queue" else _AUDITED_AHEAD, LEASE_SECONDS)
                return list(map(card, offers))
            dispatcher = labeller.dispatcher
            if isinstance(dispatcher, TableDispatcher) and task == "review":
                return list(map(card, dispatcher.to_settle(self._leased(dispatcher.rows().pairs_to_review(), person))))
            labels = dispatcher.labelling.ledger.read()
            rows = [labels.rows[name] for name in self._leased(labels.disputed, person)]
            return [card(row.latest, row.labels) for row in rows]

    def progress(self, task: Task, person: str) -> Json:
        with self._serving(person, task) as labeller:
            verdict = stored_look(self._workspace, self.gate).verdict.in_words()
            if task == "audit" or not labeller.dispatcher.has_queue:
                return {"message": labeller.audit_so_far(), "coverage": None, **verdict}
            figures, message = labeller.what_is_bought()
            return {"message": message, "coverage": figures["coverage"], **verdict}

    def tell_of_the_audit(self) -> None:
        self._labeller.tell_of_the_audit()

    def answers(self, typed: str) -> list[str]:
        words = typed.casefold().split()
        found = (answer for folded, answer in self._answers if all(word in folded for word in words))
        return list(islice(found, _ANSWERS_SHOWN))

    def store(self, task: Task, person: str, queue_id: str, label: str, answer: str | None, step: str) -> None:
        """A `step` that is sent again, after a reload or a lost answer, is stored once."""
        dispatcher = self._labeller.dispatcher
        with dispatcher.writing() as labels:
            if queue_id not in labels.shown:
                raise InputError("This gate has handed out no such row. Reload the page.")
            if label != UNDONE or answer is not None:
                label, answer = dispatcher.opinion(label, answer, labels.shown[queue_id][-1])
            settles = task == "disagreements" and label in (RIGHT, WRONG)
            is_idle = task == "disagreements" and not settles and not _undoes_a_ruling(labels, queue_id, label, person)
            if not (is_idle or any(entry.step == step for entry in labels.entries)):
                labels.give(queue_id, label, person, settles, right_answer=answer, step=step)
        if label == UNDONE:
            self._leased([queue_id], person)

    def release(self, person: str, names: Sequence[str]) -> None:
        self._labeller.dispatcher.release(names, person, LEASE_SECONDS)

    def _leased(self, names: Sequence[str], person: str) -> list[str]:
        dispatcher = self._labeller.dispatcher
        with dispatcher.population.claim():
            leases = Leases(dispatcher.labelling)
            free = list(islice((name for name in names if leases.is_free(name, person)), _AHEAD))
            leases.grant(free, person, LEASE_SECONDS)
        return free

    @contextmanager
    def _serving(self, person: str, task: Task) -> Iterator[Labeller]:
        if self._version() != self._opened_at:
            self._open()
        labeller = self._labeller
        labeller.person = person
        labeller.audits = task == "audit"
        with self._workspace.store.working():
            if labeller.audits:  # it is drawn from the newest requests
                self._workspace.tables.forget()
            yield labeller
        self._opened_at = (self._opened_at[0], self._version()[1])

    def _open(self) -> None:
        self.close()
        self._workspace = self._cleanup.enter_context(Workspace(self._load()))
        self._labeller = Labeller(self._workspace, self.gate, None, audits=False)
        self._opened_at = self._version()
        vars(self).pop("_answers", None)

    def _version(self) -> tuple[object, object]:
        """Return a value that changes once a run or another command may have changed what is to be labelled."""
        labelling = self._labeller.dispatcher.labelling
        return self._workspace.records(self.gate).ids(), (labelling.queue(), labelling.parts())

    @cached_property
    def _answers(self) -> list[tuple[str, str]]:
        return sorted((answer.casefold(), answer) for answer in self._labeller.dispatcher.answers())


def _undoes_a_ruling(labels: Labels, queue_id: str, label: str, person: str) -> bool:
    """Return whether someone takes back the label with which they have just settled a dispute."""
    row = labels.rows.get(queue_id)
    return label == UNDONE and row is not None and row.latest.settles and row.latest.by == person
