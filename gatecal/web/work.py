"""What the page reads of a gate's labelling. The scored rows stay in memory, and all else is in the store."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from gatecal.api.labelling import Labeller
from gatecal.base.digests import Json, digest
from gatecal.errors import GatecalError
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.labels.dispatcher import Dispatcher
from gatecal.labels.entries import AUDIT, Labels
from gatecal.labels.leases import Leases
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.evidence import DrawnAudit, audit_of
from gatecal.release.looking import Look, look_at, refutes_todays_labels
from gatecal.web import storing, words
from gatecal.web.answers import Answers
from gatecal.web.cards import card
from gatecal.web.sitting import LEASE_SECONDS, Sitting, Task

_SECONDS_BETWEEN_COSTLY_LOOKS = 30  # at a database, or at a pool that changes all the time


class LabellingWork:
    """One thread calls its methods, which may be slow. Any thread may store through its `dispatcher`."""

    def __init__(self, load: Callable[[], ProjectFile], gate: str) -> None:
        self.gate = gate
        self._load = load
        self._cleanup = ExitStack()
        self._tables: list[object] = []
        self._is_costly = False
        self._tables_are_fresh_until = 0.0
        self._look: Look | None = None
        self._figures: tuple[int, Json] | None = None
        self._open(load())
        self._labeller.require_people()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def dispatcher(self) -> Dispatcher:
        return self._labeller.dispatcher

    @property
    def key(self) -> str:
        """Return what tells this gate from others that a browser has met at the same address."""
        return digest(self.dispatcher.labelling.ledger.journal.name)

    @property
    def tasks(self) -> list[Task]:
        checks: list[Task] = ["review"] if isinstance(self.dispatcher, TableDispatcher) else []
        if "be audited" not in KINDS[self._labeller.config.kind].refusals:
            checks.append("audit")
        return ["queue", *checks, "disagreements"] if self.dispatcher.has_queue else [*checks, "disagreements"]

    def rows(self, sitting: Sitting, count: int, passed: Collection[str]) -> Json:
        """Return the cards of the next rows, which are this tab's for a while, or else why there is `none`."""
        try:
            with self._today():
                found = self._next_rows(sitting, count, set(passed))
        except GatecalError as error:
            found = {"rows": [], "none": words.not_ready(sitting.task, str(error))}
        return found | {"edition": self._edition}

    def progress(self, task: Task) -> Json:
        """Return the gate's verdict, how far the task has come, and how many rows wait in the others."""
        self.tell_of_the_audit()  # The page must not call a gate switched off before services can know.
        labels = self.dispatcher.labelling.ledger.read()
        found: Json = {"waiting": {"disagreements": len(labels.disputed)}, "message": ""}
        with suppress(GatecalError):  # The verdict and `rows` tell of an input that cannot be read.
            self._follow_the_project()
        look = self._todays_look()
        if "audit" in self.tasks:
            audit = audit_of(self._workspace, self.gate, look.record) if look.record else DrawnAudit()
            found["audit"] = words.about_the_audit(audit)
        with suppress(GatecalError), self._workspace.store.working():
            if isinstance(self.dispatcher, TableDispatcher):
                found["waiting"]["review"] = len(self._to_review() or ())
            if task == "queue":
                found["message"] = self._bought(labels, look)
        return found | {"gate": words.about_the_gate(look.verdict), "edition": self._edition}

    def tell_of_the_audit(self) -> None:
        self._labeller.tell_of_the_audit()

    def answers(self, typed: str, count: int) -> Json:
        with self._today():
            return self._answers.search(typed, count)

    def _next_rows(self, sitting: Sitting, count: int, passed: set[str]) -> Json:
        dispatcher = self.dispatcher
        of_pairs = isinstance(dispatcher, TableDispatcher) or KINDS[self._labeller.config.kind].has_pairs
        wanted: list[str] | None = None
        if sitting.task == "disagreements":
            labels = dispatcher.labelling.ledger.read()
            wanted = labels.disputed
            names = storing.lease(dispatcher, sitting, (name for name in wanted if name not in passed), count)
            cards = [card(labels.rows[name].latest, of_pairs, labels.rows[name].labels) for name in names]
        elif sitting.task == "review":
            if not isinstance(dispatcher, TableDispatcher) or (wanted := self._to_review()) is None:
                return {"rows": [], "none": words.not_ready("review")}
            names = storing.lease(dispatcher, sitting, (name for name in wanted if name not in passed), count)
            cards = [card(offer, of_pairs) for offer in dispatcher.to_settle(names)] if names else []
        else:
            cards = [card(offer, of_pairs) for offer in self._labeller_of(sitting).next_offers(count, LEASE_SECONDS)]
        return {"rows": cards, "none": None if cards else self._why_none(sitting, wanted, passed)}

    def _labeller_of(self, sitting: Sitting) -> Labeller:
        labeller = self._labeller
        labeller.person = sitting.by
        labeller.tab = sitting.tab
        labeller.audits = sitting.task == "audit"
        if labeller.audits:  # It is drawn from the newest requests.
            self._workspace.tables.forget()
        return labeller

    def _why_none(self, sitting: Sitting, wanted: Sequence[str] | None, passed: set[str]) -> Json:
        """`wanted` has the task's open rows, where those can be listed."""
        taken = Leases(self.dispatcher.labelling, sitting.tab).taken_from(sitting.by)
        if wanted is None:
            disputed = set(self.dispatcher.labelling.ledger.read().disputed)
            wanted = [name for name in taken.keys() - disputed if name.startswith(AUDIT) == (sitting.task == "audit")]
        if holders := [taken[name] for name in wanted if name in taken and name not in passed]:
            return words.taken(holders, sitting.by)
        return words.finished(sitting.task, len(passed.intersection(wanted)))

    def _to_review(self) -> list[str] | None:
        """Return None while the score is trained. To hand out a pair for review would end that."""
        assert isinstance(self.dispatcher, TableDispatcher)
        test = self.dispatcher.rows()
        return None if test.is_training else test.pairs_to_review()

    def _bought(self, labels: Labels, look: Look) -> str:
        """The figures take a simulation, so they are kept until a label changes."""
        if self._figures is None or self._figures[0] != labels.count:
            self._figures = (labels.count, self._labeller.what_is_bought()[0])
        figures = self._figures[1]
        is_silent = refutes_todays_labels(self._workspace, look) or (look.verdict.is_refuted and figures["certified"])
        labelled = sum(row.first.use != "audit" for row in labels.standing().values())
        return words.about_the_labels(labelled, None if is_silent else figures, self._labeller.config.kind, look)

    def _todays_look(self) -> Look:
        """Return the look that `status` would take. A workspace keeps the labels that it first saw, so it is new."""
        last = self._look
        is_recent = last and self._is_costly and time.time() < last.now + _SECONDS_BETWEEN_COSTLY_LOOKS
        if not (last and is_recent and last.stored == self._workspace.records(self.gate).read()):
            with Workspace(self._workspace.project) as workspace:
                self._look = last = look_at(workspace, self.gate)
        return last

    @contextmanager
    def _today(self) -> Iterator[None]:
        self._follow_the_project()
        with self._workspace.store.working():
            yield
        self._queue = self._todays_queue()  # What this process has added to it is known here.

    def _follow_the_project(self) -> None:
        """Open the gate anew once an edit, a run or another command may have changed what is to be labelled."""
        project = self._load()
        tables = self._tables
        if not self._is_costly or time.monotonic() > self._tables_are_fresh_until:
            self._tables = self._fingerprints(project)
            self._tables_are_fresh_until = time.monotonic() + _SECONDS_BETWEEN_COSTLY_LOOKS
        stored = (self._workspace.records(self.gate).ids(), self._todays_queue())
        if (self._tables, project.path.read_bytes(), stored) != (tables, self._settings, (self._records, self._queue)):
            self._open(project)

    def _fingerprints(self, project: ProjectFile) -> list[object]:
        """Return what changes with the pool, or with a table gate's rows."""
        with Workspace(project) as workspace:
            is_a_table = isinstance(self.dispatcher, TableDispatcher)
            own = workspace.population(self.gate).live_tables() if is_a_table else []
            tables = [table for table in (workspace.tables.pool_of(self.gate), *own) if table]
            self._is_costly = project.settings(self.gate).turnover or any(table.spec.is_live for table in tables)
            return [table.fingerprints for table in tables]

    @property
    def _edition(self) -> str:
        """Return a mark that changes when the rows that a page holds may be out of date."""
        has_turnover = self._workspace.project.settings(self.gate).turnover  # Its rows keep what they were served.
        return digest(self._settings.hex(), self._queue[0], [] if has_turnover else self._tables)

    def _open(self, project: ProjectFile) -> None:
        workspace = Workspace(project)
        self._labeller = Labeller(workspace, self.gate, None, audits=False)
        self.close()
        self._workspace = self._cleanup.enter_context(workspace)
        self._settings = project.path.read_bytes()
        self._records = workspace.records(self.gate).ids()
        self._queue = self._todays_queue()
        self._figures = None
        self._look = None
        vars(self).pop("_answers", None)

    def _todays_queue(self) -> tuple[str, object]:
        labelling = self.dispatcher.labelling
        return labelling.queue(), labelling.parts()

    @cached_property
    def _answers(self) -> Answers:
        return Answers(self._workspace.tables.pool_of(self.gate))
