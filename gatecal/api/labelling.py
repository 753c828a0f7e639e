"""What `gatecal label` does."""

import getpass
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatecal.api import results
from gatecal.api.arguments import as_source, is_path
from gatecal.api.deciding import decider_for, staleness_warning
from gatecal.base.digests import Json
from gatecal.calibration.wording import next_step
from gatecal.errors import GatecalWarning, InputError
from gatecal.labelling import audit, exchange
from gatecal.labelling.desk import Desk
from gatecal.lifecycle.audits import audit_basis
from gatecal.project.intake import take_in, widen
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.sources.spec import TableSettings
from gatecal.sources.writing import check_format
from gatecal.store.queues import RIGHT, SKIPPED, UNDONE, WRONG

# From a row and a line on the progress to "right", "wrong", "skipped", "undone" for the last one, or None to stop.
Ask = Callable[[Json, str], str | None]

_FEW_ERRORS = 25  # the first cut then accepts over a fifth of the rows


class Labeller:
    def __init__(self, workspace: Workspace, gate: str, by: str | None, audits: bool) -> None:
        self.desk, self.gate, self.by, self.audits = Desk(workspace, gate), gate, by or _user(), audits
        self.config, self._has_begun = workspace.project.gate(gate), False

    def restart(self) -> None:
        if not self.config.has_queue:
            raise InputError(f"Gate '{self.gate}' has labelled `data`, and so no queue to start again.")
        take_in(self.desk.workspace, self.gate, restart=True)

    def hand_out(self, output: str | Path | None, count: int) -> Any:
        claimed = self._claim(output) if output is not None else None
        self.desk.hand_out(offers := self._next(count))
        if claimed is None:
            return exchange.as_frame(offers)
        exchange.write_sheet(claimed, exchange.as_frame(offers))
        return results.Sheet(gate=self.gate, rows=len(offers), path=str(output))

    def take(self, sheet: Any, encoding: str | None) -> results.Labelled:
        source = TableSettings.model_validate({"data": as_source(sheet), "encoding": encoding})
        offers = {offer["queue_id"]: offer for offer in self.desk.labelling.offers.entries()}
        names = dict.fromkeys(self.config.positive, RIGHT) | dict.fromkeys(self.config.negative, WRONG)
        labels = exchange.read_labels(source, offers, names, self.by)
        return self._standing(self.desk.store(labels, str(Path(sheet).resolve()) if is_path(sheet) else None))

    def ask(self, ask: Ask, count: int | None) -> results.Labelled:
        """Each label is on the disk before the next row is shown."""
        done, drawn = list[Json](), self._next(count or 20) if self.audits else []
        if drawn:
            self.desk.hand_out(drawn)
        while len(done) != count and (offers := drawn[len(done) :] if self.audits else self._next(1)):
            status = f"Audited {len(done)} of {len(drawn)}." if self.audits else self._standing(len(done)).message
            if (label := ask(offers[0]["shown"], status)) is None:
                break
            if label not in (RIGHT, WRONG, SKIPPED, UNDONE):
                raise InputError(f"A label is {RIGHT!r}, {WRONG!r} or {SKIPPED!r}, not {label!r}.")
            if label != UNDONE or done:
                offer = done.pop() if label == UNDONE else offers[0]
                self.desk.store(
                    [{"queue_id": offer["queue_id"], "shown": offer["shown"], "label": label, "by": self.by}]
                )
                done += [offer] * (label != UNDONE)
        return self._standing(len(done))

    def export(self, output: str | Path) -> results.Sheet:
        entries = list(self.desk.labelling.standing().values())
        rows = exchange.as_frame(entries, "by", "at", "corrects")
        exchange.write_sheet(self._claim(output), rows.replace({"label": {RIGHT: "1", WRONG: "0"}}))
        return results.Sheet(gate=self.gate, rows=len(entries), path=str(output))

    def _next_of_the_queue(self, count: int) -> list[Json]:
        workspace = self.desk.workspace
        if self.config.has_queue and not self._has_begun:
            widen(workspace, self.gate)
        offers, queue = self.desk.next(count), self.desk.rows().queue
        if not self._has_begun and queue.first_length * queue.rate < _FEW_ERRORS:
            message = (
                f"The queue began with {queue.first_length:,} rows, so its first cut is loose and may never pass. "
                "With a few thousand more in the log, start again with --restart."
            )
            warnings.warn(message, GatecalWarning, stacklevel=5)
        self._has_begun = True
        if len(offers) < count and not len(queue.scouts_wanted):
            with suppress(InputError):  # the log may be gone by now, and the queue goes on without it
                if take_in(workspace, self.gate):
                    workspace.forget_tables()
                    self.desk = Desk(workspace, self.gate)
                    return self.desk.next(count)
        return offers

    def _next(self, count: int) -> list[Json]:
        workspace = self.desk.workspace
        if not self.audits:
            return self._next_of_the_queue(count)
        record = workspace.records(self.gate).find()
        if not (record.settings.target.error and record.coverage):
            raise InputError(
                "--audit checks the error rate of accepted rows. It needs an error target, and a certified cut."
            )
        staleness_warning(workspace, self.gate, record, allow_stale=False)
        basis = audit_basis(workspace, self.gate, record)
        return audit.draw(self.desk, decider_for(workspace, self.gate, record), basis, count)

    def _standing(self, taken: int) -> results.Labelled:
        found: Json = {"gate": self.gate, "taken": taken, "labelled": len(self.desk.labelling.standing())}
        if not self.config.has_queue:
            record = self.desk.workspace.records(self.gate).find()
            found |= {"certified": record.verdict == "certified", "coverage": record.coverage, "next_needs": None}
            return results.Labelled(**found, message=f"{found['labelled']:,} rows are audited.")
        rows = self.desk.rows()
        is_certified = rows.queue.progress.cut is not None
        state = f"certify a cut that accepts {rows.coverage:.1%} of the log" if is_certified else "certify no cut yet"
        message = f"{rows.progress.labelled:,} labels {state}. {next_step(rows.progress)}"
        return results.Labelled(
            **found,
            certified=is_certified,
            coverage=rows.coverage,
            next_needs=rows.progress.next_needs,
            message=message,
        )

    def _claim(self, output: str | Path) -> Any:
        if (path := Path(output)).suffix.lower() != ".json":
            check_format(path)
        return claim([path], self.desk.workspace.project)[0]


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"
