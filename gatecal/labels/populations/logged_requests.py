"""The requests of a log, in a queue. Their labels are given later, and are kept apart."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from gatecal.base.digests import Json, code_hash
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import Labels
from gatecal.labels.judgements import Judgements
from gatecal.labels.populations.base import Population, Progress
from gatecal.old_formats import labels as old_labels
from gatecal.record.schema import Record
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact
from gatecal.wording.outlook import accepted_share, what_labels_would_bring


class LoggedRequests(Population):
    _last_key: tuple[object, str] = (None, "")

    def rows(self) -> LiveTable:
        if not self.labelling.parts():
            from gatecal.labels.populations.intake import take_in

            take_in(self)
        elif KINDS[self.config.kind].texts and old_labels.lacks_repeats(self.labelling.queue()):
            from gatecal.old_formats.queues import put_repeats_back

            put_repeats_back(self)
        return self.tables.table(self.project.labels_table(self.gate))

    def judgements(self, labels: Labels | None = None) -> Judgements:
        """Return what these labels, or today's, say about the rows of today's epoch."""
        return Judgements.of(labels or self.labelling.ledger.read(), self.labelling.queue())

    def labels_key(self) -> str:
        """The log is not read for it."""
        state = (self.labelling.ledger.version, queue := self.labelling.queue())
        if self._last_key[0] != state:
            self._last_key = (state, self.judgements().key(queue))
        return self._last_key[1]

    def labels_changed_since(self, record: Record) -> str | None:
        if not (key := record.inputs.get("judgements")):
            return None

        def count() -> Json:
            earlier = self.store.find("judgements", key)
            if earlier is None:
                return {}
            then = Judgements.load(earlier).right
            now = self.judgements().right
            changed = sum(now.get(name) != label for name, label in then.items())
            return {"before": len(then), "new": len(now.keys() - then.keys()), "changed": changed}

        found = self.store.memo(["labels changed", self.gate, key, self.labels_key()], count)
        if not (found.get("new") or found.get("changed")):
            return None
        return "the labels changed: {new:,} new, and {changed:,} of {before:,} corrected or withdrawn".format(**found)

    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        return {"judgements": self._judgements}

    @property
    def labels_version(self) -> object:
        return self.labelling.ledger.version

    def past_pool(self) -> Callable[[], Artifact] | None:
        has_turnover = self.project.settings(self.gate).turnover and KINDS[self.config.kind].searches_pool
        return (lambda: self._first_pool) if has_turnover else None

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        """The run that follows embeds nothing again."""
        if not self._has_begun():
            return Progress([f"No row is labelled yet. A cut needs labels from `gatecal label {self.gate}`."])

        advice = self.labelling.advice()

        def count() -> Json:
            from gatecal.calibration.certifiers import sequential_test
            from gatecal.calibration.outlook import Outlook
            from gatecal.stages.labels import labelled_rows_of

            with self.store.working():
                rows = sequential_test(labelled_rows_of(inputs), inputs.settings)
            certified = accepted_share(rows.coverage, rows.settings)
            usable = f"{rows.progress.labelled:,} labels hold today, and certify {certified}."
            if reach := rows.rows_to_reach(goals):
                goal, wanted = reach
                return Progress([usable], len(wanted), goal)._asdict()
            needed = 0 if rows.coverage and not goals else rows.progress.next_needs
            return Progress([f"{usable} {what_labels_would_bring(Outlook(rows, advice))}"], needed)._asdict()

        pool = self._first_pool.key if self.past_pool() else None
        question = [
            "queue",
            self.gate,
            inputs_key,
            pool,
            [part.name for part in self.labelling.parts()[-1:]],
            goals,
            advice,
            code_hash(),
        ]
        return Progress(**self.store.memo(question, count))

    @cached_property
    def _first_pool(self) -> Artifact:
        from gatecal.labels.populations.first_pool import first_pool

        self.rows()  # which may start the queue
        return first_pool(self, self.labelling)

    @cached_property
    def _labels(self) -> Labels:
        """A run works on the labels as they stood when it first looked."""
        return self.labelling.ledger.read()

    def _has_begun(self) -> bool:
        return bool(self.labelling.parts())

    def _judgements(self) -> Artifact:
        self.rows()  # which may start the queue that the key names
        found = self.judgements(self._labels)

        def save(folder: Path) -> Json:
            found.save(folder)
            given = self._labels.given
            return {
                "gate": self.gate,
                "rows": len(found.right),
                "by": sorted({entry.by for entry in given}),
                "until": given[-1].at if given else None,
                "last_entry": given[-1].checksum if given else None,
            }

        return self.store.put("judgements", found.key(self.labelling.queue()), save)
