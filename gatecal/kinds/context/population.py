"""The questions of a log, in a queue. The labels of its first ones teach the score."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gatecal.base.digests import Json, code_hash, digest
from gatecal.labels.entries import row_id_of
from gatecal.labels.judgements import Judgements
from gatecal.labels.populations.base import Progress
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.stages.inputs import GateInputs
from gatecal.store.artifacts import Artifact


class LoggedQuestions(LoggedRequests):
    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        return {**super().label_inputs(), "teaching": lambda: self.teaching(self.judgements(self._labels))}

    def teaching(self, judgements: Judgements) -> Artifact:
        """Return the labels that train. There are none until each has been given, so the score is fitted once."""
        from gatecal.kinds.context.queue import queued_questions

        snapshot = self.rows().snapshot().rows

        def find() -> Json:
            rows = queued_questions(snapshot, self.config.seed)
            return {"names": rows["row_id"][rows["design"]].tolist()}

        names = self.store.memo(["training questions", snapshot.key, self.config.seed, code_hash()], find)["names"]
        is_done = set(names) <= set(map(row_id_of, judgements.right))
        answers = {name: judgements.answers[name] for name in sorted(names) if is_done and name in judgements.answers}

        def save(folder: Path) -> Json:
            Judgements({}, answers=answers).save(folder)
            return {"gate": self.gate, "rows": len(answers), "by": [], "until": None, "last_entry": None}

        return self.store.put("judgements", digest("teaching questions", self.gate, answers), save)

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        if not self._has_begun():
            return super().progress(inputs, inputs_key, goals)

        def count() -> Json:
            from gatecal.kinds.context.certifier import QuestionQueueTest
            from gatecal.stages.labels import labelled_rows_of

            with self.store.working():
                test = QuestionQueueTest(labelled_rows_of(inputs), inputs.settings)
            return Progress([test.in_words()], test.labels_needed, goals[0] if goals else None)._asdict()

        parts = [part.name for part in self.labelling.parts()[-1:]]
        return Progress(**self.store.memo(["queue", self.gate, inputs_key, parts, goals, code_hash()], count))
