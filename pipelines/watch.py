"""Whether a gate needs a run now. All three sensors ask here, which is why one change gives one run."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dagster import AssetMaterialization, DagsterInstance, DagsterRunStatus, RunsFilter
from gatecal.assets import history
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.assets.session import Session
from gatecal.pipelines.runs import GATE_TAG, LAUNCH_TAG, working_runs

from gatecal.base.digests import Json, digest
from gatecal.errors import DamagedError, GatecalError, InputError, SourceError
from gatecal.lifecycle.announcing import tell_services
from gatecal.lifecycle.findings import failing_since
from gatecal.lifecycle.inspection import Inspection, inputs_digest, inspect_gate, reasons_against
from gatecal.lifecycle.notify import notify
from gatecal.lifecycle.promotion import Run, attempt_key, record_failure
from gatecal.lifecycle.succession import leave_it_usable
from gatecal.stages.snapshots import LiveTable
from gatecal.store.files import signature
from gatecal.workspace import Workspace

ATTEMPTS = 4
_RESTLESS_INTERVALS = 10
_SECONDS_TO_APPEAR = 30  # for a requested run to show in Dagster's database


class Need(NamedTuple):
    reasons: list[str]  # empty where no run is needed
    key: list[str]
    why: str
    details: str = ""  # the reasons, with their numbers


class Watch:
    """One tick's view. `first_seen` lasts from tick to tick, in the sensor's cursor."""

    def __init__(self, workspace: Workspace, instance: DagsterInstance, first_seen: Json) -> None:
        self.workspace = workspace
        self.instance = instance
        self.first_seen = first_seen
        self.interval = workspace.project.options.sensor_interval
        working_runs(instance, workspace.store)  # a dead run would also hold a place that the queue needs

    def need(self, gate: str) -> Need:
        files = self._files_digest(gate)
        if not self._has_settled(gate, files):
            return Need([], [], "waiting until its files have stopped changing")
        try:
            need = self._need_of_readable(gate)
            self._report(gate, None)
            return need
        except SourceError as error:
            self._report(gate, str(error))
            return Need([], [], f"not looked at: {error}")
        except GatecalError as error:
            # The run fails for the same reason, which shows in its checks, in `status` and on the webhook.
            return Need(["unreadable"], [files, digest(self.workspace.project.gates[gate].model_dump())], str(error))

    def _report(self, gate: str, problem: str | None) -> None:
        """The webhook hears once of each outage."""
        records = self.workspace.store.gate(gate)
        with self.workspace.store.claim(f"launch-{gate}"):
            if (records.note("source") or {}).get("is_down", False) != bool(problem):
                records.keep_note("source", {"is_down": bool(problem)})
                if problem:
                    notify(self.workspace.project, "source_failed", gate, problem)

    def _need_of_readable(self, gate: str) -> Need:
        records = self.workspace.store.gate(gate)
        try:
            found = inspect_gate(self.workspace, gate)
        except DamagedError:  # a run on today's inputs may replace what is damaged
            return Need(["missing"], attempt_key(self.workspace, gate, inputs_digest(self.workspace, gate)), "damaged")
        unpublished = [check.message for check in tell_services(self.workspace, gate, found, False) if not check.passed]
        seen = "; ".join([f"looked at {found.looked_at}", *found.notes, *unpublished])
        key = attempt_key(self.workspace, gate, found.inputs)
        last = records.note("last_run") or {}
        if (found.state == "fresh" or found.held) and self._can_recover(gate, found, last):
            return Need(["recovery"], key, seen, "the last run failed, and its cause may be gone")
        since = found.record and failing_since(records, found.record, "promise")
        if since and found.state == "fresh" and not found.held and since > last.get("at", ""):
            return Need(["promise"], [*key, since], seen, "the `promise` check has failed")
        if found.state == "fresh":
            return Need([], key, f"fresh ({seen})")
        if found.held:
            return Need(
                [], key, f"{found.state}, but its record was promoted by hand and no input has changed ({seen})"
            )
        # A migration changes the pool on every tick, and one refusal says all that there is to say.
        is_migrating = found.foreign_vectors and last.get("foreign_vectors")
        if last.get("result") == "refused" and (last["for"] == key or is_migrating):
            return Need([], key, f"{found.state}, and today's inputs were refused: {last['message']}")
        waiting = last.get("result") == "candidate" and last["for"][1] == key[1]
        if last.get("why_waiting") and not (found.hold or leave_it_usable(found.reasons)):
            waiting = False  # for a record that is no longer served
        if waiting and not reasons_against(self.workspace, gate, records.load(last["record"])):
            return Need([], key, f"{found.state}, and candidate {last['record']} awaits promotion ({seen})")
        return Need(list(found.reasons) or ["missing"], key, seen, "; ".join(found.reasons.values()))

    def _can_recover(self, gate: str, found: Inspection, last: Json) -> bool:
        """Whether a run could turn the assets green again. After a refusal, the record's own pool must be back."""
        if last.get("result") == "failed":
            return True
        if self.workspace.store.gate(gate).has_failed_assets() and not last.get("message"):
            return True
        if not last.get("message") or last["for"] == attempt_key(self.workspace, gate, found.inputs):
            return False
        pool = self.workspace.tables.pool_of(gate)
        return found.held or not pool or bool(found.record and found.record.inputs.get("pool") == pool.summary["key"])

    def claim(self, gate: str, need: Need) -> tuple[str | None, str]:
        """A token to launch a run with, or else the reason to wait. Run keys would not do: they are spent for good."""
        store = self.workspace.store
        records = self.workspace.store.gate(gate)
        with store.claim(f"launch-{gate}"):
            for record in working_runs(self.instance, store):
                if gate in record.dagster_run.tags.get(GATE_TAG, gate).split(","):
                    return None, f"run {record.dagster_run.run_id[:8]} is under way"
            last = records.note("last_launch")
            failures = 0
            if last:
                failures, wait = self._after(gate, last, need)
                if wait:
                    return None, wait
            token = uuid.uuid4().hex
            records.keep_note("last_launch", {"token": token, "for": need.key, "failures": failures, "at": time.time()})
        return token, ""

    def _after(self, gate: str, launch: Json, need: Need) -> tuple[int, str | None]:
        """How many runs in a row have failed on these inputs, and any reason to hold back the next."""
        found = self.instance.get_run_records(RunsFilter(tags={LAUNCH_TAG: launch["token"]}), limit=1)
        if not found:
            pending = time.time() - launch["at"] < _SECONDS_TO_APPEAR
            return launch["failures"] * (
                launch["for"] == need.key
            ), "a run has just been requested" if pending else None
        run = found[0].dagster_run
        ended = found[0].end_time or found[0].update_timestamp.timestamp()
        last_run = self.workspace.store.gate(gate).note("last_run") or {}
        if launch["for"] != need.key or run.status == DagsterRunStatus.SUCCESS:
            return 0, None
        if last_run.get("run_id") != run.run_id and last_run.get("at", "") < _iso(launch["at"]):
            record_failure(self.workspace, gate, InputError("its process ended early."), Run(run.run_id, "sensor"))
        failures = launch["failures"] + 1
        if failures >= ATTEMPTS:
            return failures, f"gave up after {failures} failed runs; change an input, or run `gatecal run {gate}`"
        pause = self.interval * 2**failures - (time.time() - ended)
        return failures, f"run {run.run_id[:8]} failed; trying again in {pause:.0f} s" if pause > 0 else None

    def _files_digest(self, gate: str) -> str:
        project = self.workspace.project
        found = list[object]()
        pool = project.pool_of(gate)
        never_rests = pool and pool.turnover and pool.data.is_live
        looks: list[Callable[[], LiveTable | None]] = [
            *(partial(self.workspace.tables.table, spec) for spec in project.own_tables(gate)),
            lambda: None if never_rests else self.workspace.tables.pool_of(gate),
        ]
        for look in looks:
            try:
                found.append((table := look()) and table.fingerprints)
            except (GatecalError, OSError):
                found.append("unreadable")
        found.append(self.workspace.population(gate).labels_version)
        for model in project.located_models(gate).values():
            found += [
                model.declared,
                list(map(signature, model.settings.files(model).values())) if model.folder else [],
            ]
        return digest(found)

    def _has_settled(self, gate: str, files: str) -> bool:
        """Whether the files have stayed as they are for a whole interval, by this process's own clock.

        A database may never rest, and is then looked at every so often.
        """
        now = time.time()
        project = self.workspace.project
        seen, since, last_look = [*self.first_seen.get(gate, [None, now]), now][:3]
        since = since if seen == files else now
        pool = project.pool_of(gate)
        is_live = any(source.is_live for source in (*project.gates[gate].sources, *([pool.data] if pool else [])))
        settled = now - since >= 0.9 * self.interval or (
            is_live and now - last_look >= _RESTLESS_INTERVALS * self.interval
        )
        self.first_seen[gate] = [files, since, now if settled else last_look]
        return bool(settled)


def unreported_promotions(
    instance: DagsterInstance, workspace: Workspace, graph: AssetGraph, gates: Iterable[str]
) -> Iterator[AssetMaterialization]:
    """An event for each record that was made current by hand, and that Dagster does not show yet."""
    for gate in gates:
        node = graph.nodes.get(gate_key(gate, "record"))
        with suppress(GatecalError):  # a damaged gate gets a run
            last = (workspace.store.gate(gate).history() or [{}])[-1]
            if not (node and node.standing and last.get("trigger") == "promote"):
                continue
            is_shown = history.latest_versions(instance, [node.key]).get(node.key) == last["record"]
            if not is_shown and (built := node.standing(Session(workspace, Run(None, "promote")))):
                yield history.materialization(instance, node.key, built, built.inputs)


def _iso(timestamp: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(timestamp))
