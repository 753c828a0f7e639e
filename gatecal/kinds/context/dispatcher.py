"""Asking which passage answers a question. An offer has the question, and its candidates as they were retrieved."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.kinds.context.certifier import QuestionQueueTest
from gatecal.kinds.context.population import LoggedQuestions
from gatecal.kinds.context.queue import as_an_answer, passages_in, question_score
from gatecal.kinds.context.stages import labelled_questions
from gatecal.labels.dispatcher import Dispatcher, Next
from gatecal.labels.entries import PASSAGE, RIGHT, SKIPPED, WRONG, Entry, Labels, Opinion, RowLabels, passages_of
from gatecal.labels.exchange import Vocabulary
from gatecal.labels.populations.intake import widen
from gatecal.stages.inputs import GateInputs

_NONE = ("0", "n", "no", "none", WRONG)
_SKIPS = ("s", "skip", "?", SKIPPED)


class QuestionDispatcher(Dispatcher):
    def test(self) -> QuestionQueueTest:
        """The labels that train give the scores, so those are looked up anew."""
        judgements = self.judgements()
        with self.workspace.store.working():
            inputs = self._inputs
            inputs = inputs.using(teaching=cast(LoggedQuestions, self.population).teaching(judgements))
            scores = inputs.artifact("scores")
        return QuestionQueueTest(labelled_questions(scores, inputs.settings, judgements), inputs.settings)

    def prepare(self) -> None:
        self.test()

    def begin(self) -> None:
        widen(self.population)
        self.forget()

    @property
    def is_training(self) -> bool:
        return bool(self.test().unlabelled["trains"].any())

    def standing(self, goals: Sequence[float]) -> tuple[Json, str]:
        test = self.test()
        is_certified = test.allowed is not None
        coverage = 1 - test.allowed / len(test.positives) if test.allowed is not None else 0.0
        return {"certified": is_certified, "coverage": coverage, "next_needs": test.labels_needed}, test.in_words()

    def opinion(self, label: str, answer: str | None, shown: Json) -> Opinion:
        """A label is the number of each passage that answers the question, or 0."""
        word = str(answer or label).strip().casefold()
        if word in _SKIPS:
            return Opinion(SKIPPED, None)
        numbers = [number.removesuffix(".0") for number in re.split(r"[\s,;|]+", word) if number]
        if word.removesuffix(".0") in _NONE:
            return Opinion(WRONG, "")
        if not (numbers and all(PASSAGE + number in shown for number in numbers)):
            raise InputError(
                f"{word[:40]!r} is no label. Write the number of the passage that answers the question, from 1 to "
                f"{len(passages_of(shown))}; 0 if none does; or skip."
            )
        return Opinion(RIGHT, as_an_answer(list({shown[PASSAGE + number] for number in numbers})))

    def vocabulary(self) -> Vocabulary:
        return Vocabulary({}, set, lambda word, shown: self.opinion(word, None, shown), _written)

    def blank_offer(self) -> Json:
        return {"text": "", f"{PASSAGE}1": ""}

    def forget(self) -> None:
        super().forget()
        vars(self).pop("_inputs", None)

    def _next_offers(self, count: int, goals: Sequence[float], is_free: Callable[[str], bool], labels: Labels) -> Next:
        test = self.test()
        waiting = test.unlabelled
        queue = self.labelling.queue()
        offers: list[Entry] = []
        for row in cast(Any, waiting.itertuples()):
            if len(offers) < count and is_free(row.queue_id):
                shown = {"text": row.text, **{f"{PASSAGE}{i}": text for i, text in enumerate(row.passages, 1)}}
                offers.append(Entry(row.queue_id, "train" if row.trains else "certify", shown, queue, not row.trains))
        if waiting["trains"].any():
            return Next(offers, None)
        labelled = test.queue[test.queue["is_labelled"]].drop_duplicates("queue_id")
        groups = (rows for _, rows in labelled.groupby("trains"))
        return Next(offers, {name for rows in groups for name in _surprising(rows, test.settings.target.frr)})

    @cached_property
    def _inputs(self) -> GateInputs:
        self.workspace.preflight(self.gate)
        return self.workspace.inputs(self.gate)


def _surprising(labelled: pd.DataFrame, share: float) -> list[str]:
    """Return the questions whose named passage is not the best one, and scores low enough to hold the cut down."""
    named = labelled[labelled["label"] == 1]
    best = np.array([question_score(scores, []) for scores in named["scores"]])
    return list(named["queue_id"][(named["score"] < best) & (named["score"] <= named["score"].quantile(share))])


def _written(row: RowLabels) -> str:
    """Return a stored label as a sheet has it. It is empty where people have named different passages."""
    if row.label != RIGHT:
        return {WRONG: "0", SKIPPED: SKIPPED}.get(str(row.label), "")
    named = passages_in(row.right_answer)
    return " ".join(str(number) for number, text in enumerate(passages_of(row.latest.shown), 1) if text in named)
