"""When a sensor may launch a run. Run keys would not do: they are per sensor, and spent for good."""

import time
from datetime import UTC, datetime

from dagster import DagsterInstance, RunsFilter
from gatecal.pipelines.needs import LOOK, VERDICT, Need
from gatecal.pipelines.runs import GATE_TAG, REQUESTED_TAG, working_runs

from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run
from gatecal.release.promotion import record_failure
from gatecal.store.records import GateRecords

ATTEMPTS = 4

_SECONDS_TO_APPEAR = 30  # for a requested run to show in Dagster's database


def last_launch(records: GateRecords, purpose: str = "") -> Json | None:
    return records.note(_note(purpose))


class Launches:
    def __init__(self, workspace: Workspace, instance: DagsterInstance) -> None:
        self.workspace = workspace
        self.instance = instance
        self._requested = 0
        working_runs(instance, workspace.store)  # a dead run would also hold a place that the queue needs

    def claim(self, gate: str, need: Need) -> tuple[str | None, str]:
        """Return the moment of the request, which its run is known by; or else the reason to wait."""
        store = self.workspace.store
        records = store.gate(gate)
        purpose = need.reasons[0] if need.reasons[0] in (LOOK, VERDICT) else ""
        with store.claim(f"launch-{gate}"):
            working = [record.dagster_run for record in working_runs(self.instance, store)]
            for run in working:
                if gate in run.tags.get(GATE_TAG, gate).split(","):
                    return None, f"run {run.run_id[:8]} is under way"
            if (count := len(working) + self._requested) >= self.workspace.project.options.max_runs:
                return None, f"waiting for one of {count} runs to end"
            if any(self._is_about_to_appear(gate, last_launch(records, one)) for one in ("", LOOK, VERDICT)):
                return None, "a run has just been requested"
            failures, wait = self._after(gate, last_launch(records, purpose), need, gives_up=not purpose)
            if wait:
                return None, wait
            moment = datetime.now(UTC).isoformat(sep=" ")
            launch = {"token": moment, "for": need.key, "failures": failures, "at": time.time()}
            records.keep_note(_note(purpose), launch)
        self._requested += 1
        return moment, ""

    def _is_about_to_appear(self, gate: str, launch: Json | None) -> bool:
        if not launch or time.time() - launch["at"] >= _SECONDS_TO_APPEAR:
            return False
        return not self.instance.get_run_records(_filter_for(gate, launch), limit=1)

    def _after(self, gate: str, launch: Json | None, need: Need, gives_up: bool) -> tuple[int, str | None]:
        """Return how many runs in a row have failed on these inputs, and any reason to hold back the next."""
        if not launch or launch["for"] != need.key:
            return 0, None
        if not (found := self.instance.get_run_records(_filter_for(gate, launch), limit=1)):
            return launch["failures"], None
        run = found[0].dagster_run
        if run.is_success:
            return 0, "its verdict has just been shown" if need.reasons == [VERDICT] else None
        last = self.workspace.store.gate(gate).facts().last_run
        if gives_up and not (last and (last.run_id == run.run_id or last.at >= _iso(launch["at"]))):
            record_failure(self.workspace, gate, InputError("its process ended early."), Run(run.run_id, "sensor"))
        failures = min(launch["failures"] + 1, ATTEMPTS)
        if gives_up and failures == ATTEMPTS:
            return failures, f"gave up after {failures} failed runs; change an input, or run `gatecal run {gate}`"
        ended = found[0].end_time or found[0].update_timestamp.timestamp()
        pause = self.workspace.project.options.sensor_interval * 2**failures - (time.time() - ended)
        return failures, f"run {run.run_id[:8]} failed; trying again in {pause:.0f} s" if pause > 0 else None


def _filter_for(gate: str, launch: Json) -> RunsFilter:
    return RunsFilter(tags={GATE_TAG: gate, REQUESTED_TAG: launch["token"]})


def _note(purpose: str) -> str:
    return f"last_{purpose}_launch" if purpose else "last_launch"


def _iso(timestamp: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(timestamp))
