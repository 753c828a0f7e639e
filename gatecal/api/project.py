"""A project from Python: a method for each command. Each imports what it needs, which keeps `status` quick."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatecal.api import results
from gatecal.api.advice import advice
from gatecal.api.new_project import write_example
from gatecal.base.digests import Json
from gatecal.base.paths import anchored, local_path
from gatecal.errors import (
    GatecalWarning,
    InputError,
    RunFailedWarning,
    StaleGateError,
    StaleGateWarning,
    explained,
)
from gatecal.kinds.registry import KINDS
from gatecal.project.file import ProjectFile
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.release.announcing import tell_services
from gatecal.release.lineage.trace import current_at, lineage
from gatecal.release.looking import stored_look
from gatecal.release.promotion import promote
from gatecal.release.status import gate_status
from gatecal.serving.gate import Gate
from gatecal.store.layout import default_project
from gatecal.store.records import read_record

if TYPE_CHECKING:
    from gatecal.assets.session import Session
    from gatecal.release.looking import Look
    from gatecal.serving.gate import Gate

Names = str | Iterable[str]


class Project:
    """The project file is read again by each call. A `record` is an id or its start; the current one by default."""

    def __init__(self, path: str | Path | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"Project takes the path of a project file, not a {type(path).__name__}.")
        self.path = ProjectFile.load(path or default_project()).path

    @classmethod
    def init(
        cls, folder: str | Path = ".", *, store: str | None = None, table: str | None = None, model: str | None = None
    ) -> "Project":
        """Write the example project; or one for the live `store` at a URL, whose vectors come from `model`."""
        if store is None:
            return cls(write_example(Path(folder)))

        from gatecal.api.from_store import write_from_store

        path, notes = write_from_store(Path(folder), store, table, model)
        warnings.warn(" ".join(notes), GatecalWarning, stacklevel=2)
        return cls(path)

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def _file(self) -> ProjectFile:
        return ProjectFile.load(self.path)

    def run(self, *gates: Names) -> results.RunResult:
        """Calibrate the gates, or all of them, through Dagster. A gate that fails leaves the others running."""
        with self._open() as workspace, workspace.starting():
            chosen = workspace.project.select(_flat(gates))
            from gatecal.pipelines.launch import run_gates

            session = run_gates(workspace, chosen)
            reports, statuses = zip(*(_gate_run(workspace, session, gate) for gate in chosen), strict=True)
        if any(offer.run.result != "unchanged" for offer in session.offers.values()):
            from gatecal.release.lineage.prune import tidy

            tidy(workspace)
        result = results.RunResult.of(
            {"embedded": workspace.models.embedded, "gates": reports, "exit_status": max(statuses)}
        )
        for message in result.failures():
            warnings.warn(message, RunFailedWarning, stacklevel=2)
        return result

    def check(self, *gates: Names, baseline: str | Path | Iterable[str | Path] = ()) -> results.Checked:
        """Return whether today's inputs give certified records that keep to `require`, and are no worse than before.

        `baseline` names record files to compare with, in place of the current records. No record is stored.
        """
        from gatecal.release.checking import baselines_of, check_gate

        given = [read_record(Path(path)) for path in ([baseline] if isinstance(baseline, str | Path) else baseline)]
        with self._open() as workspace, workspace.starting():
            chosen = workspace.project.select(_flat(gates))
            baselines = baselines_of(workspace, chosen, given)
            reports, statuses = zip(*(check_gate(workspace, gate, baselines.get(gate)) for gate in chosen), strict=True)
        return results.Checked.of({"ok": not any(statuses), "gates": reports, "exit_status": max(statuses)})

    def status(self, *gates: Names) -> results.Status:
        """Return whether each record still matches the live system, and keeps its promise."""
        with self._open() as workspace:
            found = [gate_status(workspace, gate) for gate in workspace.project.select(_flat(gates))]
        exit_status = max(status.exit_status for status in found)
        return results.Status.of({"gates": [status.report for status in found], "exit_status": exit_status})

    def show(self, gate: str, record: str | None = None) -> Json:
        """Return the record."""
        with self._open() as workspace:
            return workspace.records(gate).find(record).json

    def gate(self, gate: str, **options: Any) -> "Gate":
        """Return the served gate, as `Gate.open` gives it."""
        return Gate.open(self.path, gate, **options)

    def history(self, gate: str) -> results.History:
        with self._open() as workspace:
            records = workspace.records(gate)
            promotions = records.history()
            others = sorted(set(records.ids()) - {entry["record"] for entry in promotions})
        return results.History.of({"history": promotions, "never_promoted": others})

    def promote(self, gate: str, record: str) -> results.Promotion:
        """Make a stored record current: a candidate, or an older one to roll back."""
        with self._open() as workspace:
            found = workspace.records(gate).find(record)
            promoted = promote(workspace, gate, found)
            _, published = tell_services(workspace, gate, recheck=True)
            if promoted:
                from gatecal.pipelines.launch import report_promotion

                report_promotion(workspace, gate)
            for check in published:
                if not check.passed:
                    raise InputError(f"{check.message} It is current in the store. Promote it again to publish it.")
        return results.Promotion(gate=gate, record=found.id, promoted=promoted)

    def apply(
        self,
        gate: str,
        data: Any = None,
        output: str | Path | None = None,
        *,
        review: str | Path | None = None,
        merged: bool = False,
        within: bool = False,
        against: Any = None,
        neighbours: int | None = None,
        allow_stale: bool = False,
        **reading: Any,
    ) -> Any:
        """Decide new rows. Returns them as a DataFrame; or, with `output`, writes them there and returns the counts.

        A pair gate can also find the duplicates `within` one table, or link a table `against` another, among each
        row's nearest `neighbours`: by default, as many as it was certified on.
        `reading` takes `columns`, `header` and `encoding`. A table gate takes no `data`, and gives its own table;
        or, with `merged`, one filled row for each cluster.
        """
        from gatecal.api.applying import apply
        from gatecal.api.deciding import refuse_if_it_learns

        with self._open() as workspace:
            refuse_if_it_learns(workspace, gate, "decide a table")
            look = _usable(workspace, gate, allow_stale)
            with workspace.store.working():
                return apply(
                    workspace,
                    look,
                    data,
                    output=output,
                    review=review,
                    merged=merged,
                    within=within,
                    against=against,
                    neighbours=neighbours,
                    allow_stale=allow_stale,
                    reading=reading,
                )

    def explain(
        self,
        gate: str,
        *values: Any,
        slice: str | None = None,
        second: float | None = None,
        allow_stale: bool = False,
    ) -> results.Explanation:
        """Return what a score, a query, a pair's two texts or a dict of signals mean for the gate."""
        from gatecal.api.deciding import decider_for, refuse_if_it_learns
        from gatecal.api.explaining import explain_score, explain_signals, explain_texts

        with self._open() as workspace:
            refuse_if_it_learns(workspace, gate, "explain a decision")
            record = workspace.records(gate).find()
            if record.settings.signals and isinstance(values[0], Mapping):
                return results.Explanation.of(explain_signals(workspace.store, record, values[0], slice, second))
            if len(values) == 1 and isinstance(values[0], Real):
                KINDS[record.kind].check_it_can("explain scores", gate)
                return results.Explanation.of(explain_score(workspace.store, record, float(values[0]), slice, second))
            KINDS[workspace.project.gate(gate).kind].check_it_can("explain texts", gate)
            look = _usable(workspace, gate, allow_stale)
            with workspace.store.working():
                decider = decider_for(workspace, look, allow_stale)
                return results.TextExplanation.of(explain_texts(workspace.store, decider, values, slice, second))

    def export(
        self, gate: str, to: str, *, metric: str | None = None, slice: str | None = None
    ) -> results.Export | Json:
        """Return the threshold in a vector store's or a framework's own units; for "json", the record."""
        from gatecal.adapters.export import export
        from gatecal.api.deciding import in_words, look_at_its_record, refuse_if_it_learns

        with self._open() as workspace:
            refuse_if_it_learns(workspace, gate, "be exported")
            look = look_at_its_record(workspace, gate)
            record = not_none(look.record)
            # A copied cut runs on the live pool and model, so it cannot hold.
            if look.verdict.changes or look.verdict.stops or look.verdict.is_refuted:
                raise StaleGateError(in_words(gate, look.verdict))
            if to.lower() != "json":
                KINDS[workspace.project.gate(gate).kind].check_it_can("export a threshold", gate)
            if record.operating_point.needs_guards:
                message = "The cuts meet their target only if you escalate truncated and unreadable texts yourself."
                warnings.warn(message, GatecalWarning, stacklevel=2)
            if to.lower() == "json":
                return record.json
            return results.Export.of(export(workspace.engine, record, to.lower(), metric, slice))

    def report(
        self,
        gate: str | None = None,
        output: str | Path | None = None,
        record: str | None = None,
        *,
        current: float | None = None,
    ) -> results.Report:
        """Write one HTML page about a record, or for a name such as plot.png its picture; with no gate, an overview.

        `current` is the threshold that you use today, which the page grades.
        """
        from gatecal.api.reporting import report

        with self._open() as workspace:
            return report(workspace, gate, output, record, current)

    def compare(
        self,
        gate: str,
        *,
        statistics: Names = (),
        models: Names = (),
        backend: str | None = None,
        precisions: Names = (),
    ) -> results.Comparison:
        """Return statistics, models or precisions side by side at the gate's target. Nothing is promoted."""
        from gatecal.api.comparing import compare

        with self._open() as workspace:
            target = workspace.project.gate(gate).target
            named = _flat([models])
            with workspace.store.working():
                by_default = [] if named or precisions else ["all"]
                rows = compare(workspace, gate, _flat([statistics]), named, backend, by_default, _flat([precisions]))
        return results.Comparison(gate=gate, target=target.model_dump(), rows=rows)

    def mine(
        self,
        gate: str,
        output: str | Path,
        *,
        count: int = 200,
        source: str | Path | None = None,
        seed: int | None = None,
        neighbours: int | None = None,
        fields: Names = (),
        against: str | Path | None = None,
        against_fields: Names = (),
    ) -> results.Sheet:
        """Write a sheet of rows to label. `source` is the corpus, or the traffic, to draw from.

        A pair gate pairs each row with so many `neighbours`: by default as in its mined labels so far, or else 10.
        `fields` are the columns that a row's text is joined from. With `against`, the neighbours are that table's rows.
        """
        from gatecal.api.deciding import refuse_if_it_learns
        from gatecal.labels.mine import Corpus, mine
        from gatecal.sources.writing.tables import check_format, write_table

        check_format(path := local_path(output, "A sheet that gatecal writes"))
        if path.exists():  # even an empty sheet: someone may have it open
            raise InputError(f"{output} exists, and may hold labels. Name a new file.")
        with self._open() as workspace, workspace.store.working():
            KINDS[workspace.project.gate(gate).kind].check_it_can("be mined", gate)
            refuse_if_it_learns(workspace, gate, "be mined")
            own, other = (anchored(table, Path.cwd()) if table else None for table in (source, against))
            corpus = Corpus(own, _flat([fields]), other, _flat([against_fields]))
            sheet = mine(workspace, gate, count, corpus, seed, neighbours)
            write_table(claim([path], workspace.project)[0], [sheet])
        return results.Sheet(gate=gate, rows=len(sheet), path=str(output))

    def label(
        self,
        gate: str,
        output: str | Path | None = None,
        *,
        count: int | None = None,
        take: Any = None,
        ask: Any = None,
        export: str | Path | None = None,
        audit: bool = False,
        restart: bool = False,
        teach: bool = False,
        by: str | None = None,
        hours: float = 24,
        encoding: str | None = None,
    ) -> Any:
        """Return the next rows to label, as a DataFrame or written to `output`; with `audit`, random accepted rows.

        `take` stores the labels of such a sheet or frame, and `export` writes all labels. `ask` is a function that is
        given each row with a line on the progress, and returns "right", "wrong", "skipped", or None to stop.
        The rows are `by`'s for so many `hours`, and nobody else is given them meanwhile.
        `teach` starts a new epoch, whose score is trained on all labels so far.
        """
        from gatecal.api.labelling import Labeller

        ways = sum(way is not None for way in (output, take, ask, export))
        if ways > 1 or sum((restart, teach, audit or take is not None)) > 1:
            raise InputError("Do one at a time: write a sheet (-o), take one (--take), --export, --teach or --restart.")
        if count is not None and count < 1:
            raise InputError("count must be at least 1.")
        if not 0 <= hours < math.inf:
            raise InputError("hours must be a number from 0 up.")
        with self._open() as workspace, workspace.store.working():
            labeller = Labeller(workspace, gate, by, audit)
            if restart:
                labeller.restart()
            if teach:
                labeller.train_again()
            if take is not None:
                return labeller.take(take, encoding)
            if export is not None:
                return labeller.export(export)
            if ask:
                return labeller.ask(ask, count)
            return labeller.hand_out(output, count or (20 if audit else 100), hours)

    def lineage(self, gate: str, record: str | None = None, *, at: str | None = None) -> results.Lineage:
        """Trace a record, or the one that was current `at` a date, to its source files."""
        if at and record:
            raise InputError("Give a record or a date (--at), not both.")
        with self._open() as workspace:
            records = workspace.records(gate)
            return results.Lineage.of(
                lineage(workspace.store, gate, current_at(records, str(at)) if at else records.find(record))
            )

    def diff(self, gate: str, old: str | Path | None = None, new: str | Path | None = None) -> results.Difference:
        """Return which inputs changed between two records or their files, by default the last two, and the effect."""
        from gatecal.release.lineage.diff import diff, two_records

        with self._open() as workspace:
            return results.Difference.of(diff(workspace.store, *two_records(workspace.records(gate), old, new)))

    def verify(self, gate: str | None = None, *, deep: bool = False) -> results.Verification:
        """Hash all that the records depend on again, and recompute each from its scores."""
        from gatecal.api.verifying import verified

        with self._open() as workspace:
            return verified(workspace.store, gate and workspace.records(gate).gate, deep)

    @staticmethod
    def copy_store(source: str | Path, target: str | Path) -> results.Verification:
        """Copy a store between a folder and a bucket, and verify the copy."""
        from gatecal.api.verifying import copy_store

        return copy_store(str(source), str(target))

    def prune(self, *, keep: int | None = None, dry_run: bool = False) -> results.Pruning:
        """Remove caches and artifacts that no kept record needs. It never removes a record."""
        from gatecal.release.lineage.prune import prune

        if keep is not None and keep < 1:
            raise InputError("keep must be at least 1.")
        with self._open() as workspace:
            removed = prune(workspace, keep, dry_run)
        return results.Pruning(dry_run=dry_run, removed=removed, bytes=sum(entry["bytes"] for entry in removed))

    def serve(self, port: int = 3000, say: Callable[[str], None] = print) -> None:
        """Run Dagster's UI and daemon on 127.0.0.1 until SIGINT or SIGTERM."""
        from gatecal.pipelines.serve import serve

        serve(self._file(), port, say)

    def http(
        self, host: str = "127.0.0.1", port: int = 8000, log: str | None = None, say: Callable[[str], None] = print
    ) -> None:
        """Serve the project's gates over HTTP until SIGINT or SIGTERM."""
        from gatecal.http.service import serve

        serve([str(self.path)], host, port, log, say)

    def _open(self) -> Workspace:
        return Workspace(self._file())


def _usable(workspace: Workspace, gate: str, allow_stale: bool) -> "Look":
    from gatecal.api.deciding import look_at_its_record, warning_or_refusal

    look = look_at_its_record(workspace, gate)
    if message := warning_or_refusal(look, allow_stale):
        warnings.warn(message, StaleGateWarning, stacklevel=3)
    return look


def _flat(names: Sequence[Names]) -> list[str]:
    return [name for given in names for name in ([given] if isinstance(given, str) else given)]


def _gate_run(workspace: Workspace, session: "Session", gate: str) -> tuple[Json, int]:
    """Return what the run did for a gate, and the exit status that this calls for."""
    offer = session.offers.get(gate)
    verdict = (session.looks.get(gate) or stored_look(workspace, gate)).verdict
    message, status = explained(session.errors[gate]) if gate in session.errors else (None, 0)
    failed = [check for check in session.checks_of(gate) if not check.passed]
    if offer and offer.run.result in ("candidate", "held"):  # the owner has chosen to keep the older record
        failed = [
            check._replace(blocking=check.name in ("published", "require") and check.blocking) for check in failed
        ]
    report = {
        "gate": gate,
        "record": offer.record.id if offer else None,
        "promoted": bool(offer and offer.run.result == "promoted"),
        "result": offer.run.result if offer else "failed",
        "verdict": verdict.called(offer.record) if offer else None,
        **verdict.in_words(),
        "checks": [check._asdict() for check in failed],
        "error": message,
        "advice": (offer.run.why_waiting or advice(workspace, gate, offer.record)) if offer else None,
    }
    return report, max(status, int(any(check.blocking for check in failed)))
