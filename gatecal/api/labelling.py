"""What `gatecal label` does."""

import getpass
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.api import results
from gatecal.api.advice import what_learning_would_gain
from gatecal.api.arguments import as_source, is_path
from gatecal.api.deciding import decider_for, in_words, look_at_its_record
from gatecal.api.turns import take_turns
from gatecal.base.digests import Json
from gatecal.base.paths import is_url
from gatecal.errors import GatecalError, GatecalWarning, InputError, KeepingResult, StaleGateError
from gatecal.kinds.context.dispatcher import QuestionDispatcher
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.dispatcher import TableDispatcher
from gatecal.kinds.table.verdicts import rows_by_ids
from gatecal.labels import audit, exchange
from gatecal.labels.dispatcher import Dispatcher
from gatecal.labels.entries import UNDONE, Entry, Opinion
from gatecal.labels.leases import Leases
from gatecal.labels.populations.epochs import add_picked_rows
from gatecal.labels.review import read_review
from gatecal.project.outputs import Output, claim, storing_labels
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT
from gatecal.release.announcing import tell_of_evidence
from gatecal.release.evidence import audit_of
from gatecal.release.holding import coverage_goals
from gatecal.release.looking import look_at, refutes_todays_labels, stored_look
from gatecal.sources.columns.header import lacks_columns
from gatecal.sources.settings import TableSettings
from gatecal.sources.writing.tables import check_format
from gatecal.wording.figures import disputes
from gatecal.wording.numbers import listed
from gatecal.wording.slips import slips_found, unconfirmed

# From a row and a line on the progress to "right", "wrong", "skipped", "undone" for the last one, or None to stop.
# For a question, the number of the passage that answers it takes the place of "right".
Ask = Callable[[Json, str], str | None]

_SECONDS_FOR_ONE_ROW = 15 * 60
_DISPATCHERS: dict[str, type[Dispatcher]] = {"table": TableDispatcher, "context": QuestionDispatcher}


class Labeller:
    """`by` is the person whom the command names. Without one, the user labels."""

    def __init__(self, workspace: Workspace, gate: str, by: str | None, audits: bool) -> None:
        self.config = workspace.project.gate(gate)
        self.dispatcher = _DISPATCHERS.get(self.config.kind, Dispatcher)(workspace, gate)
        self.gate = gate
        self.population = workspace.population(gate)
        self.named = by
        self.person = by or _user()
        self.tab = ""  # On the labelling page, each tab of a person has rows of its own.
        self.audits = audits
        self._has_begun = False

    def train_again(self) -> None:
        self._require_a_queue()
        workspace = self.dispatcher.workspace
        KINDS[self.config.kind].check_it_can("be taught again", self.gate)
        if not workspace.project.settings(self.gate).is_trained:
            raise InputError(f"Labels cannot teach the plain score of gate '{self.gate}'. Set statistic = \"learned\".")
        if AUDIT in look_at(workspace, self.gate).verdict.stops:
            raise InputError("An audit shows that the labels no longer describe the traffic. Use --restart.")
        self.dispatcher.train_again()

    def restart(self) -> None:
        self._require_a_queue()
        workspace = self.dispatcher.workspace
        record = workspace.records(self.gate).current()
        too_old = []
        if record and (drawn := audit_of(workspace, self.gate, record)).has_failed:
            too_old = audit.before_the_rise(self.dispatcher, drawn.requests, drawn.target)
        self.dispatcher.restart(too_old)

    def hand_out(self, output: str | Path | None, count: int, hours: float) -> Any:
        claimed = self._claim(output) if output is not None else None
        offers = self.next_offers(count, hours * 3600)
        if not offers and (others := Leases(self.dispatcher.labelling).of_others(self.person)):
            warnings.warn(f"No row is free. {others}", GatecalWarning, stacklevel=3)
        rows = exchange.offers_frame(offers, self.named, self.dispatcher.blank_offer)
        if claimed is None:
            return rows
        exchange.write_sheet(claimed, rows)
        return results.Sheet(gate=self.gate, rows=len(offers), path=str(output))

    def take(self, sheet: Any, encoding: str | None) -> results.Labelled:
        source = TableSettings.model_validate({"data": as_source(sheet), "encoding": encoding})
        self.require_people()
        path = Path(sheet).resolve() if is_path(sheet) and not is_url(str(sheet)) else None
        with storing_labels(path, self.dispatcher.workspace.project) if path else nullcontext():
            if isinstance(self.dispatcher, TableDispatcher) and (own := rows_by_ids(source)):
                new = self.dispatcher.take_verdicts(source.data.name, own, self.person, str(path) if path else None)
                return self._standing(len(new), "Your own verdicts settle their pairs, and certify nothing.")
            labels, is_review = self._labels_in(source)
            taken = self.dispatcher.take(labels, self.named, self.person, str(path) if path else None)
        if taken.outdated_rows:
            warnings.warn(
                f"{source.data.name}: the labels of rows {listed(list(map(str, taken.outdated_rows)))} have been "
                "changed since this sheet had them, and stay as they are. To change them again, edit and take a new "
                f"`gatecal label {self.gate} --export FILE`.",
                GatecalWarning,
                stacklevel=3,
            )
        if taken.passed_over:
            warnings.warn(
                f"{source.data.name}: the audited rows {listed(taken.passed_over)} have no label, although later ones "
                "have. They count as skipped, and so as wrong, until you fill them in and take the sheet again.",
                GatecalWarning,
                stacklevel=3,
            )
        self.tell_of_the_audit()
        corrected = sum(bool(entry.corrects) for entry in taken.entries)
        notes = [f"{corrected:,} earlier labels are corrected."] * bool(corrected)
        return self._standing(len(taken.entries), *notes, *([self._use_of_a_review()] if is_review else []))

    def ask(self, ask: Ask, count: int | None) -> results.Labelled:
        """Each label is on the disk before the next row is shown. An error has the standing as its `result`."""
        done: list[Entry] = []
        with KeepingResult(lambda: self._standing_after_an_error(len(done))):
            self._ask(ask, count, done)
            return self._standing(len(done))

    def _ask(self, ask: Ask, count: int | None, done: list[Entry]) -> None:
        offers = drawn = self.next_offers(count or 20, _SECONDS_FOR_ONE_ROW) if self.audits else []

        def upcoming() -> Entry | None:
            nonlocal offers
            if len(done) == count:
                return None
            offers = drawn[len(done) :] if self.audits else self.next_offers(1, _SECONDS_FOR_ONE_ROW)
            return next(iter(offers), None)

        def answer(offer: Entry) -> Opinion | None:
            status = f"Audited {len(done)} of {len(drawn)}." if self.audits else self._standing(len(done)).message
            if (label := ask(offer.shown, status)) is None:
                return None
            return Opinion(UNDONE, None) if label == UNDONE else self.dispatcher.opinion(label, None, offer.shown)

        try:
            take_turns(upcoming, answer, self._store, done)
        finally:
            self.dispatcher.release([offer.queue_id for offer in offers], self.person, within=_SECONDS_FOR_ONE_ROW)
            self.tell_of_the_audit()

    def _store(self, offer: Entry, opinion: Opinion) -> None:
        """Ctrl-C comes most often just after the last key, while its label is still on the way to the disk."""
        try:
            self._give(offer, opinion)
        except BaseException:
            self._give(offer, opinion)
            raise

    def _give(self, offer: Entry, opinion: Opinion) -> None:
        with self.dispatcher.writing() as labels:
            row = labels.rows.get(offer.queue_id)
            if (row.opinions if row else {}).get(self.person, Opinion(UNDONE, None)).label != opinion.label:
                labels.give(
                    offer.queue_id, opinion.label, self.person, shown=offer.shown, right_answer=opinion.right_answer
                )

    def _standing_after_an_error(self, taken: int) -> results.Labelled | None:
        with suppress(Exception):  # the labels are in the store, and the first error says what is wrong
            return self._standing(taken)
        return None

    def export(self, output: str | Path) -> results.Sheet:
        rows = list(self.dispatcher.labelling.ledger.read().standing().values())
        exchange.write_sheet(self._claim(output), exchange.labels_frame(rows, self.dispatcher.vocabulary().write))
        return results.Sheet(gate=self.gate, rows=len(rows), path=str(output))

    def what_is_bought(self) -> tuple[Json, str]:
        return self.dispatcher.standing(self._goals)

    def _labels_in(self, source: TableSettings) -> tuple[list[exchange.Given], bool]:
        """Return a sheet's labels, and whether it is a review sheet, whose rows the queue did not hand out."""
        words = self.dispatcher.vocabulary()
        name = source.data.name
        shown = self.dispatcher.labelling.ledger.read().shown
        try:
            return exchange.read_labels(name, exchange.sheet_rows(source), shown, words), False
        except InputError as error:
            review = None
            if lacks_columns(error) and self.dispatcher.has_queue and self.config.traffic and not words.read:
                with suppress(InputError):  # then it is neither kind of sheet
                    review = read_review(self.population, source)
            if review is None:
                raise
        labels = exchange.read_labels(name, review.cells, review.shown, words)
        given = {label.row for label in labels}
        add_picked_rows(self.population, review.rows.take(np.flatnonzero([row in given for row, _ in review.cells])))
        self.dispatcher.forget()
        return labels, True

    def _use_of_a_review(self) -> str:
        workspace = self.dispatcher.workspace
        if not self.dispatcher.judgements().training_is_done:
            return "These rows were picked by their scores, so they teach and do not certify."
        first = "" if workspace.project.settings(self.gate).is_trained else 'you set statistic = "learned" and '
        return (
            f"These rows were picked by their scores, so they certify nothing. They teach the score once {first}"
            f"you run `gatecal label {self.gate} --teach`."
        )

    def _require_a_queue(self) -> None:
        self.require_people()
        if not self.dispatcher.has_queue:
            raise InputError(f"Gate '{self.gate}' has labelled `data`, and so no queue to start again.")

    def require_people(self) -> None:
        if self.config.labels_from:
            raise InputError(
                f"Gate '{self.gate}' is labelled and audited by its fallback, through `Gate.feedback`, and its promise "
                "is about that. To label it by hand, remove labels_from."
            )

    def _next_of_the_queue(self, count: int, seconds: float) -> list[Entry]:
        dispatcher = self.dispatcher
        if not dispatcher.has_queue:
            KINDS[self.config.kind].check_it_can("be labelled beside its data", self.gate)
            raise InputError(
                f"Gate '{self.gate}' has labelled `data`, and so no queue. `gatecal mine` proposes more rows for it."
            )
        if not self._has_begun and (message := dispatcher.begin()):
            warnings.warn(message, GatecalWarning, stacklevel=6)
        self._has_begun = True
        offers = dispatcher.lease(count, self.person, seconds, self._goals, self.tab)
        has_run_out = len(offers) < count and not (offers and self._goals) and not dispatcher.is_training
        if has_run_out and dispatcher.extend():
            return dispatcher.lease(count, self.person, seconds, tab=self.tab)
        return offers

    @cached_property
    def _goals(self) -> list[float]:
        """While the gate holds, today's pool and model take over at these coverages."""
        workspace = self.dispatcher.workspace
        with suppress(GatecalError):  # the queue is labelled whatever has become of the record
            look = look_at(workspace, self.gate)
            if look.record and look.facts.hold and not look.error:
                return coverage_goals(workspace, self.gate, look.record, look.facts.hold)
        return []

    def next_offers(self, count: int, seconds: float) -> list[Entry]:
        workspace = self.dispatcher.workspace
        self.require_people()
        if not self.audits:
            return self._next_of_the_queue(count, seconds)
        record = workspace.records(self.gate).find()
        KINDS[record.kind].check_it_can("be audited", self.gate)
        if not (record.settings.target.error and record.coverage):
            raise InputError(
                "--audit checks the error rate of accepted rows. It needs an error target, and a certified cut."
            )
        look = look_at_its_record(workspace, self.gate)
        if look.verdict.stops.keys() - {AUDIT}:  # a failed audit may go on, since newer labels can outweigh it
            raise StaleGateError(in_words(self.gate, look.verdict))
        decider = decider_for(workspace, look)
        offers = audit.draw(self.dispatcher, decider, count, self.person, seconds, self.tab)
        self.tell_of_the_audit()  # requests for texts that have a label count at once
        return offers

    def tell_of_the_audit(self) -> None:
        """Services must not go on accepting until a daemon looks, and there may be none."""
        workspace = self.dispatcher.workspace
        with suppress(GatecalError):  # the labels are stored, and `status` says what is wrong with the record
            if (unpublished := tell_of_evidence(workspace, self.gate)) is None:
                return
            problems = [check.message for check in unpublished]
            if failure := workspace.records(self.gate).facts().stale.get(AUDIT):
                problems.insert(0, f"Gate '{self.gate}' accepts nothing from now on: {failure}.")
            for problem in problems:
                warnings.warn(problem, GatecalWarning, stacklevel=4)

    def _standing(self, taken: int, *notes: str) -> results.Labelled:
        labels = self.dispatcher.labelling.ledger.read()
        found: Json = {
            "gate": self.gate,
            "taken": taken,
            "labelled": len(labels.standing()),
            "disputed": len(labels.disputed),
            "slip_rate": labels.slips.rate,
        }
        if self.dispatcher.has_queue:
            figures, progress = self.what_is_bought()
            found |= figures
            found["forecasts"] = [results.Forecast(**one._asdict()) for one in figures.get("forecasts", ())]
            if not figures["certified"] and self._advice:
                progress += f" {self._advice}"
        else:
            record = self.dispatcher.workspace.records(self.gate).find()
            found |= {"certified": record.verdict == "certified", "coverage": record.coverage, "next_needs": None}
            progress = f"{found['labelled']:,} rows are audited."
        look = stored_look(self.dispatcher.workspace, self.gate)
        if refutes_todays_labels(self.dispatcher.workspace, look):
            found["certified"] = False
            progress = in_words(self.gate, look.verdict)
        sentences = [
            *notes,
            progress,
            slips_found(labels.slips),
            unconfirmed(len(labels.unconfirmed), self.gate),
            disputes(len(labels.disputed), self.gate),
            Leases(self.dispatcher.labelling).of_others(self.person),
        ]
        return results.Labelled(**found, message=" ".join(filter(None, sentences)))

    @cached_property
    def _advice(self) -> str | None:
        return what_learning_would_gain(self.dispatcher.workspace, self.gate)

    def _claim(self, output: str | Path) -> Output:
        if (path := Path(output)).suffix.lower() != ".json":
            check_format(path)
        else:
            KINDS[self.config.kind].check_it_can("be labelled in Label Studio", self.gate)
        return claim([path], self.dispatcher.workspace.project)[0]


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"
