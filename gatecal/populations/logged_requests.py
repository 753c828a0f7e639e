"""The requests of a log, in a queue. Their labels are given later, and are kept apart."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from gatecal.base.digests import Json, code_hash, render
from gatecal.populations.base import Population, Progress
from gatecal.scoring.kinds import KINDS
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact
from gatecal.store.labels import Labels
from gatecal.store.queues import AFTER_THE_SCOUT_FILE, JUDGEMENTS_FILE, OF_REQUESTS, Labelling


class LoggedRequests(Population):
    @cached_property
    def labelling(self) -> Labelling:
        return self.project.labelling(self.gate)

    def rows(self) -> LiveTable:
        if not self.labelling.parts():
            from gatecal.populations.intake import take_in

            take_in(self)
        elif KINDS[self.config.kind].texts and not self.labelling.queue().endswith(OF_REQUESTS):
            from gatecal.populations.intake import put_repeats_back

            put_repeats_back(self)
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        """The log is not read for it."""
        return self.labelling.key()

    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        return {"judgements": self._judgements}

    @property
    def labels_version(self) -> object:
        return self.labelling.labels.version

    def past_pool(self) -> Callable[[], Artifact] | None:
        has_turnover = self.project.settings(self.gate).turnover and KINDS[self.config.kind].searches_pool
        return (lambda: self._first_pool) if has_turnover else None

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        """The run that follows embeds nothing again."""
        if not (parts := self.labelling.parts()):
            return Progress([f"No row of its log is labelled yet. Start with `gatecal label {self.gate}`."])

        def count() -> Json:
            from gatecal.calibration.sequential import SequentialTest, next_step
            from gatecal.stages.labels import labelled_rows_of

            with self.store.working():
                rows = SequentialTest(labelled_rows_of(inputs), inputs.settings)
            usable = f"{rows.progress.labelled:,} labels hold today, and certify {rows.coverage:.1%} of the log."
            if reach := rows.rows_to_reach(goals):
                goal, wanted = reach
                return Progress([usable], len(wanted), goal)._asdict()
            needed = 0 if rows.coverage and not goals else rows.progress.next_needs
            return Progress([f"{usable} {next_step(rows.progress)}"], needed)._asdict()

        pool = self._first_pool.key if self.past_pool() else None
        question = ["queue", self.gate, inputs_key, pool, parts[-1].name, goals, code_hash()]
        return Progress(**self.store.memo(question, count))

    @cached_property
    def _first_pool(self) -> Artifact:
        from gatecal.populations.first_pool import first_pool

        self.rows()  # which may start the queue
        return first_pool(self, self.labelling)

    @cached_property
    def _entries(self) -> list[Json]:
        return self.labelling.labels.entries()

    def _judgements(self) -> Artifact:
        """The labels as they stood when first looked at."""
        found = self.labelling.judgements(Labels(self._entries))

        def save(folder: Path) -> Json:
            (folder / JUDGEMENTS_FILE).write_bytes(render(found.right))
            (folder / AFTER_THE_SCOUT_FILE).write_bytes(
                render({"rows": found.after_the_scout, "scout_is_done": found.scout_is_done})
            )
            last = self._entries[-1] if self._entries else {}
            return {
                "gate": self.gate,
                "rows": len(found.right),
                "by": sorted({entry["by"] for entry in self._entries}),
                "until": last.get("at"),
                "last_entry": last.get("checksum"),
            }

        self.rows()  # which may start the queue that the key names
        return self.store.put("judgements", self.labelling.key(found), save)
