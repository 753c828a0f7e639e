"""One tick's view of the gates. All three sensors ask here, which is why one change gives one run."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gatecal.pipelines.looks import need_from_a_look
from gatecal.pipelines.needs import Need, need_of

from gatecal.base.digests import Json, digest
from gatecal.errors import GatecalError, SourceError, TooMuchForATick
from gatecal.labels.feedback_ledger import FeedbackLedger
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT
from gatecal.release.facts_store import note_upkeep
from gatecal.release.looking import stored_look
from gatecal.release.notify import notify
from gatecal.stages.snapshots import LiveTable
from gatecal.store.files import signature

_RESTLESS_INTERVALS = 10


class Watch:
    """`first_seen` lasts from tick to tick, in the sensor's cursor."""

    def __init__(self, workspace: Workspace, first_seen: Json) -> None:
        self.workspace = workspace
        self.first_seen = first_seen
        self.interval = workspace.project.options.sensor_interval
        self.down = set[str]()  # the gates whose database this tick could not read

    def need(self, gate: str) -> Need:
        files = None
        try:
            files = self._files_digest(gate)
            if not self._has_settled(gate, files):
                return Need([], [], "waiting until its files have stopped changing")
            need, _ = need_of(self.workspace, gate)
            self._report(gate, None)
            return need
        except TooMuchForATick as work:
            return need_from_a_look(self.workspace, gate, self._state(gate, files), str(work))
        except SourceError as error:
            self.down.add(gate)
            self._report(gate, str(error))
            return Need([], [], f"not looked at: {error}")
        except GatecalError as error:
            # The run fails for the same reason, which shows in its checks, in `status` and on the webhook.
            return Need(["unreadable"], [str(files), self._settings_digest(gate)], str(error))

    def _state(self, gate: str, files: str | None) -> str | None:
        """Return a value that changes whenever a look could differ, or None where even that takes a run to tell."""
        workspace = self.workspace
        records = workspace.store.gate(gate)
        found: list[object] = [files, self._settings_digest(gate), records.promotions.version]
        facts, _, damage = records.read()
        found += [facts.for_services()["last_run"], facts.promise_failed_at, facts.stale.get(AUDIT), damage]
        found.append(facts.has_unreadable_inputs)
        found.append(
            facts.budget and workspace.store.storage.version(FeedbackLedger(workspace.store.storage, gate).head_key)
        )
        try:
            found.append((pool := workspace.tables.pool_of(gate)) and pool.fingerprints)
            found += [getattr(workspace.models.of_gate(gate, role), "key", None) for role in ("model", "second_model")]
        except (TooMuchForATick, GatecalError):
            return None
        with suppress(TooMuchForATick, GatecalError):  # a large file's own signature is among the files
            found.append(workspace.population(gate).labels_key())
        return files and digest(found)

    def _settings_digest(self, gate: str) -> str:
        project = self.workspace.project
        return digest([table and table.model_dump() for table in (project.gates[gate], project.pool_of(gate))])

    def _report(self, gate: str, problem: str | None) -> None:
        """The webhook hears once of each outage."""
        workspace = self.workspace
        if note_upkeep(workspace.store, gate, source_is_down=bool(problem)) and problem:
            notify(workspace.project, "source_failed", gate, problem, stored_look(workspace, gate).verdict)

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
        """Return whether the files have stayed as they are for a whole interval, by this process's own clock.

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
