"""What the page asks of a gate's labelling. The scored rows stay in memory, and all else is in the store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import Literal

from gatecal.api.labelling import Labeller
from gatecal.base.digests import Json
from gatecal.calibration.outlook import Outlook
from gatecal.errors import InputError
from gatecal.labelling.table_dispatcher import TableDispatcher
from gatecal.project.file import ProjectFile
from gatecal.store.labels import DISPUTED, RIGHT, SKIPPED, UNDONE, WRONG, Labels
from gatecal.store.leases import Leases
from gatecal.workspace import Workspace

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
        check: Task = "review" if isinstance(dispatcher, TableDispatcher) else "audit"
        return ["queue", check, "disagreements"] if dispatcher.has_queue else [check, "disagreements"]

    def rows(self, task: Task, person: str) -> list[Json]:
        if task not in self.tasks:
            raise InputError(f"Gate '{self.gate}' has no {task}.")
        with self._serving(person, task) as labeller:
            if task in ("queue", "audit"):
                return labeller.next_offers(_AHEAD if task == "queue" else _AUDITED_AHEAD, LEASE_SECONDS)
            dispatcher = labeller.dispatcher
            if isinstance(dispatcher, TableDispatcher) and task == "review":
                return dispatcher.to_settle(self._leased(dispatcher.rows().pairs_to_review(), person))
            rows = dispatcher.labelling.read().rows
            names = self._leased([name for name, row in rows.items() if row.label == DISPUTED], person)
            return [rows[name].latest | {"opinions": list(rows[name].opinions.items())} for name in names]

    def progress(self, task: Task, person: str) -> Json:
        with self._serving(person, task) as labeller:
            if task == "audit" or not labeller.dispatcher.has_queue:
                return {"message": labeller.audit_so_far(), "coverage": None}
            rows = labeller.dispatcher.rows()
            return {"message": labeller.what_is_bought(rows, Outlook(rows)), "coverage": rows.coverage}

    def tell_of_the_audit(self) -> None:
        self._labeller.tell_of_the_audit()

    def answers(self, typed: str) -> list[str]:
        words = typed.casefold().split()
        found = (answer for folded, answer in self._answers if all(word in folded for word in words))
        return list(islice(found, _ANSWERS_SHOWN))

    def store(self, task: Task, person: str, queue_id: str, label: str, answer: str | None, step: str) -> None:
        """A `step` that is sent again, after a reload or a lost answer, is stored once."""
        dispatcher = self._labeller.dispatcher
        labelling = dispatcher.labelling
        with dispatcher.claim():
            entries = labelling.labels.entries()
            if any(entry.get("step") == step for entry in entries):
                return
            own = [entry for entry in entries if entry["queue_id"] == queue_id]
            offers = (*own, *labelling.offers.entries())
            offer = next((one for one in reversed(offers) if one["queue_id"] == queue_id and "shown" in one), None)
            if offer is None:
                raise InputError("This gate has handed out no such row. Reload the page.")
            entry = dispatcher.entry(offer, _agreeing(label, answer, offer), person, Labels(own))
            entry |= {"step": step} | ({"right_answer": answer} if answer is not None else {})
            dispatcher.append(_settling(entry, own) if task == "disagreements" else [entry])
            if label == UNDONE:
                Leases(labelling).grant([queue_id], person, LEASE_SECONDS)

    def release(self, person: str, names: Sequence[str]) -> None:
        dispatcher = self._labeller.dispatcher
        with dispatcher.claim():
            leases = Leases(dispatcher.labelling)
            leases.end([name for name in names if leases.is_free(name, person)], LEASE_SECONDS)

    def _leased(self, names: Sequence[str], person: str) -> list[str]:
        dispatcher = self._labeller.dispatcher
        with dispatcher.claim():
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
        """Another once a run, or another command, may have changed what is to be labelled."""
        labelling = self._labeller.dispatcher.labelling
        return self._workspace.records(self.gate).ids(), (labelling.queue(), labelling.parts())

    @cached_property
    def _answers(self) -> list[tuple[str, str]]:
        return sorted((answer.casefold(), answer) for answer in self._labeller.dispatcher.answers())


def _agreeing(label: str, answer: str | None, offer: Json) -> str:
    """The right answer says whether the served one is. It is empty where no answer would do."""
    if answer is None:
        return label
    if label not in (RIGHT, WRONG) or not offer["shown"].get("served_answer"):
        raise InputError("This row takes no right answer.")
    return RIGHT if answer == offer["shown"]["served_answer"] else WRONG


def _settling(entry: Json, earlier: list[Json]) -> list[Json]:
    """A third opinion replaces the others, and undoing it puts them back."""
    if entry["label"] in (RIGHT, WRONG):
        return [entry | {"beside_others": False, "corrects": DISPUTED}]
    last = earlier[-1] if earlier else {}
    if entry["label"] == SKIPPED or (last.get("by"), last.get("corrects")) != (entry["by"], DISPUTED):
        return []
    row = Labels(earlier[:-1]).rows[entry["queue_id"]]
    return [
        entry | {"by": person, "label": label, "right_answer": row.answers.get(person), "beside_others": number > 0}
        for number, (person, label) in enumerate(row.opinions.items())
    ]
