"""The requests that a gate's fallback has answered. Each look takes what is new in the log into the ledger."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NoReturn

from gatecal.base.digests import Json, digest
from gatecal.base.environment import hidden
from gatecal.errors import DamagedError, GatecalError, InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.feedback_ledger import FeedbackLedger, Head
from gatecal.labels.keeping import advanced
from gatecal.labels.populations.base import Population, Progress
from gatecal.learning.budget import DAY, Budget
from gatecal.learning.calibration import WINDOW
from gatecal.learning.intake import Batch, Cursor
from gatecal.learning.lines import begun_at
from gatecal.learning.terms import Terms
from gatecal.old_formats.feedback import earlier_feedback
from gatecal.record.learning import CURSOR_FILE
from gatecal.serving.request_log import RequestLog
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact
from gatecal.store.layout import place_named
from gatecal.wording.learning import progress_of
from gatecal.wording.savings import figures_of_savings, savings_in_words

LOG_DAYS = 30
LOG_FILES = 256  # Beyond so many, the oldest that are full go sooner.
_BATCHES_IN_A_TICK = 4
_LEAST_KEPT = 30_000  # pieces of feedback


class FallbackAnswers(Population):
    _fitted_on: Head | None = None  # A run's record is made from this, whatever later looks take in.

    @cached_property
    def ledger(self) -> FeedbackLedger:
        return FeedbackLedger(self.store.storage, self.gate)

    @cached_property
    def place(self) -> Path | str:
        return place_named(str(self.config.traffic), self.project.folder)

    def rows(self) -> NoReturn:
        raise InputError(f"Gate '{self.gate}' learns from its fallback, through `Gate.feedback`, and has no such rows.")

    def live_tables(self) -> list[LiveTable]:
        return []

    def labels_key(self) -> str:
        """New feedback is no change of an input. A forgotten scope is one, which no rollback may outlast."""
        return digest("feedback", head.forgettings if (head := self.ledger.head()) else 0)

    def row_inputs(self) -> dict[str, Callable[[], Artifact]]:
        return {"feedback": lambda: self._feedback}

    def refresh(self) -> None:
        if self._fitted_on is None:
            with self.claim():
                self._mend()
            self._fitted_on = self._take_in(None)

    def keep_up(self, is_a_tick: bool) -> None:
        with suppress(GatecalError, OSError):  # The look that follows says what is wrong.
            self._take_in(_BATCHES_IN_A_TICK if is_a_tick else None)

    def standing(self, least_looks: int = 0) -> Head:
        """Return the head as it would be after a look. Nothing is written."""
        head = self.ledger.head(least_looks) or self._first_head()
        for batch, cursor in islice(self._batches(head), _BATCHES_IN_A_TICK):
            head, _ = advanced(head, batch, cursor, self._terms, time.time())
            forgettings = head.forgettings + bool(batch.forgotten)
            head = replace(head, position=head.position + len(batch.pieces), forgettings=forgettings)
        return head

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        record = self.store.gate(self.gate).current()
        memory = self.store.manifest("memories", record.inputs["memory"]) if record and record.learning else None
        learned = memory["meta"]["learned"] if memory else {}
        head = self.standing()
        budget = Budget.resume(head.budget)
        notes, figures = progress_of(budget, head.position, record, learned, time.time())
        if savings := head.savings():
            notes.insert(0, savings_in_words(savings, budget.period()))
            figures["savings"] = figures_of_savings(savings, budget.period())
        elif not any(requests for requests, _ in head.days.values()):
            notes.append(f"No request has been logged to its `traffic` yet: {hidden(self.place, str(self.place))}")
        return Progress(notes, figures=figures)

    @cached_property
    def _log(self) -> RequestLog:
        return RequestLog(self.place, self.gate)

    @cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.project.settings(self.gate))

    @property
    def _window(self) -> int:
        """A record is fitted on so many of the latest pieces."""
        return max(2 * self.project.settings(self.gate).max_memory, WINDOW)

    def _first_head(self) -> Head:
        return Head.beginning_with(Budget(self._terms).state())

    def _known_looks(self) -> int:
        return budget.looks if (budget := self.store.gate(self.gate).facts().budget) else 0

    def _batches(self, head: Head) -> Iterator[tuple[Batch, Cursor]]:
        """Yield what is new in the log. With nothing new, only an overdue check or new terms call for a look."""
        cursor = Cursor.of(head.cursor)
        is_idle = True
        for lines in self._log.read(cursor.sizes):
            is_idle = False
            yield cursor.take(lines, self._log.request), cursor
        budget = Budget.resume(head.budget)
        if is_idle and (budget.terms != self._terms or budget.has_a_check_due(time.time())):
            yield Batch([], [], [], []), cursor

    def _take_in(self, most_batches: int | None) -> Head:
        kept = max(self._window * 3 // 2, _LEAST_KEPT)
        with suppress(OSError):  # A service that is opened without log= looks for this folder.
            self._log.files.create()
        with self.claim():
            if (head := self.ledger.head(self._known_looks())) is None:
                records = set(self.store.gate(self.gate).ids())
                settings = self.project.settings(self.gate)
                earlier = earlier_feedback(self.labelling, str(self.place), self.gate, records, settings)
                head = self.ledger.commit(self._first_head(), [], earlier, kept)
            for batch, cursor in islice(self._batches(head), most_batches):
                self._release_files(head, cursor)
                head = self.ledger.without(head, batch.forgotten) if batch.forgotten else head
                head, events = advanced(head, batch, cursor, self._terms, time.time())
                head = self.ledger.commit(head, events, batch.pieces, kept)
                if batch.forgotten:
                    self.ledger.remove_others(head)
        return head

    def _release_files(self, head: Head, cursor: Cursor) -> None:
        """Delete the log's old files, once the stored head and the facts that services go by both cover them."""
        records = self.store.gate(self.gate)
        oldest = time.time() - LOG_DAYS * DAY
        surplus = sorted(cursor.sizes)[:-LOG_FILES]
        old = {name for name in cursor.sizes if begun_at(name) < oldest}
        old |= {name for name in surplus if cursor.sizes[name] >= self._log.files.file_bytes}
        if not old:
            return
        record = records.current()
        told = records.facts().budget
        if not (record and record.learning and told and record.learning.forgettings == head.forgettings):
            return  # Until a record has forgotten a scope, services learn of that from the log.
        gone = set()
        for name in old:
            if head.cursor["sizes"].get(name) == told.read.get(name) == cursor.sizes[name]:
                with suppress(GatecalError, OSError):
                    self._log.files.remove(name)
                    gone.add(name)
        cursor.release(gone)

    def _mend(self) -> None:
        """Go on from the budget that services were last told of. If that is lost too, the budget starts empty."""
        try:
            self.ledger.head(self._known_looks())
        except DamagedError:
            facts = self.store.gate(self.gate).facts()
            told = facts.budget
            head = self.ledger.rebuilt(told.state if told else Budget(self._terms).state() | {"balance": 0.0})
            record = self.store.gate(self.gate).current()
            head = replace(
                head,
                looks=told.looks if told else len(head.segments),
                cursor={"sizes": told.read if told else self._log.sizes()},
                forgettings=record.learning.forgettings + 1 if record and record.learning else 0,
            )
            self.ledger.commit(head, [], [], head.position)

    @cached_property
    def _feedback(self) -> Artifact:
        """It names a stretch of the ledger, and holds none of its texts, so that they can be forgotten."""
        from gatecal.stages.memory import WITHDRAWN_FILE, withdrawn_answers

        self.refresh()
        head = self._fitted_on
        assert head
        pool = self.tables.pool_of(self.gate) if KINDS[self.config.kind].searches_pool else None
        today = pool.snapshot().rows if pool else None
        withdrawn = withdrawn_answers(self.store, self.store.gate(self.gate).current(), today)
        first = max(head.position - self._window, 0)
        meta: Json = {"gate": self.gate, "ledger": head.id, "first": first, "until": head.position}
        meta |= {"rows": head.position - first, "forgettings": head.forgettings}

        def write(folder: Path) -> Json:
            (folder / WITHDRAWN_FILE).write_text(json.dumps(withdrawn))
            (folder / CURSOR_FILE).write_text(json.dumps(head.cursor | {"waiting": []}))
            return meta

        return self.store.put("feedback", digest(meta, withdrawn), write)
