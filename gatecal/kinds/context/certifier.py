"""The cut of a context gate, and its figures. A row is a question, with the score of its best relevant candidate."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.calibration import exclusions
from gatecal.calibration.certifier import Certification, Certifier
from gatecal.kinds.context.signals import padded
from gatecal.record.context import Context, Keeping, LowerBounded
from gatecal.record.context_model import ContextModel
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.schema import LabelsNeeded, OperatingPoint, Record, SecondStage, Selection
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats import binomial, evidence

WITHOUT_SCORES = "scores_without_the_retrievers"
KEEPS_ALL = 0.0  # No score is below it.

_ROUNDING = 1e-5  # of a score. Another batch or processor must not drop the passage that the cut was placed at.
_ADVISED = 3  # times the least number of questions, so that some can train and a few may miss


def candidate_scores(rows: pd.DataFrame, column: str = "scores") -> Floats:
    """Return a row of scores for each question. A candidate that the gate cannot judge is kept at any cut."""
    return padded([np.nan_to_num(np.asarray(scores, dtype=float), nan=1) for scores in rows[column]])


def relevant_marks(rows: pd.DataFrame) -> Mask:
    return np.asarray(padded([np.asarray(marks, dtype=float) for marks in rows["relevant"]]) == 1)


class QuestionsTest(Certifier):
    """The questions were drawn at random, and labelled in one go."""

    def allowed_misses(self, questions: int) -> int | None:
        """Return how many of so many questions may keep no relevant passage, or None if they are too few."""
        target = self.settings.target
        if not binomial.certifies(0, questions, target.frr, target.confidence):
            return None
        return binomial.allowed_errors(questions, target.frr, target.confidence)

    def miss_bound(self, confidence: float) -> float:
        return binomial.upper_bound(self.allowed or 0, len(self.positives), confidence)

    @property
    def least_questions(self) -> int:
        return binomial.rows_needed(0, self.settings.target.frr, self.settings.target.confidence)

    @cached_property
    def sample(self) -> ScoredRows:
        return self.scored.where(~self.scored.trains)

    @cached_property
    def positives(self) -> ScoredRows:
        return self.sample.where(self.sample.is_positive)

    @property
    def to_be_served(self) -> ScoredRows:
        """The record's coverage is a share of these questions."""
        return self.positives

    @cached_property
    def allowed(self) -> int | None:
        return self.allowed_misses(len(self.positives))

    @cached_property
    def questions(self) -> pd.DataFrame:
        """Return all that did not train, with those whose relevant passage was not retrieved."""
        left_out = self.scored.left_out
        if left_out is None or not len(left_out):
            return self.sample.rows
        missed = left_out[(left_out["reason"] == exclusions.NOT_RETRIEVED) & ~left_out["trains"]]
        return pd.concat([self.sample.rows, missed], ignore_index=True)

    def cut(self, column: str = "scores") -> float:
        rows = self.positives.rows
        if rows.empty:
            return KEEPS_ALL
        best = np.where(relevant_marks(rows), candidate_scores(rows, column), 0).max(axis=1)
        return float(np.sort(best)[self.allowed or 0]) * (1 - _ROUNDING)

    def certify(self) -> Certification:
        settings = self.settings
        sample = self.sample
        cut = self.cut()
        policy = Policy(Cuts(cut, cut), Guards.of(settings))
        outcome = sample.outcome(policy)
        confidence = settings.target.confidence
        far = outcome.rate("far") if outcome.negatives else None
        point = OperatingPoint(
            t_low=cut,
            t_high=cut,
            second_cuts=None,
            far=far,
            frr=outcome.rate("frr"),
            far_bound=None if far is None else binomial.upper_bound(*outcome.counts("far"), confidence),
            frr_bound=self.miss_bound(confidence),
            error_bound=binomial.upper_bound(*outcome.counts("error"), confidence),
            target=settings.target,
            far_calibrated_at=None,
            far_if_escalations_accepted=far or 0.0,
            frr_if_escalations_rejected=outcome.rate("frr"),
        )
        lacking = max(self.least_questions - len(self.positives), 0)
        advised = max(_ADVISED * self.least_questions - len(self.positives), 0) if lacking else 0
        training = int(self.scored.trains.sum())
        context = self._context()
        second = SecondStage(
            used=bool(context.model.second), share_sent=sample.meta["share_sent"], ambiguity_fraction=0
        )
        return Certification(
            verdict="provisional" if self.allowed is None else "certified",
            policy=policy,
            operating_point=point,
            error_rate=outcome.rate("error"),
            labels_needed=LabelsNeeded(positives=lacking, negatives=0, positives_advised=advised),
            everything=self.scored,
            counted=self.to_be_served,
            labelled=sample,
            own_figures={
                "context": context,
                "selection": Selection(rows=training, candidates={}) if training else None,
                "second_stage": second if settings.second_stage else None,
            },
        )

    def refutes(self, record: Record, successor: Record) -> bool:
        target = record.settings.target
        misses = self.sample.outcome(Policy.of(record)).counts("frr")
        return binomial.excess_p_value(*misses, target.frr) < 1 - target.confidence

    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        rows = np.flatnonzero(self.scored.decisions(Policy.of(record))[0] & ~self.scored.trains)
        return rows, ~self.scored.is_positive[rows]

    def _context(self) -> Context:
        meta = self.scored.meta
        keeping = self._keeping("scores")
        negatives = self.sample.rows[~self.sample.is_positive]
        refused = int((~(candidate_scores(negatives) >= keeping.cut).any(axis=1)).sum())
        confidence = self.settings.target.confidence
        bound = binomial.lower_bound(refused, len(negatives), confidence)
        return Context(
            **vars(keeping),
            mean_candidates=float(np.mean([len(scores) for scores in self._every_question["scores"]] or [0])),
            answerable=self._answerable(keeping.cut),
            unanswerable=LowerBounded(questions=len(negatives), share=refused / len(negatives), bound=bound)
            if len(negatives)
            else None,
            fixed_k=None
            if self.allowed is None
            else int(np.sort(relevant_marks(self.positives.rows).argmax(axis=1))[-1 - self.allowed]) + 1,
            without_scores=self._keeping(WITHOUT_SCORES) if WITHOUT_SCORES in meta["models"] else None,
            training_share=meta.get("training_share", 0.0),
            gone_questions=meta.get("gone_questions", 0),
            gone_ids=meta.get("gone_ids", []),
        )

    @cached_property
    def _every_question(self) -> pd.DataFrame:
        return _one_for_each_group(self.questions)

    def _keeping(self, column: str) -> Keeping:
        cut = self.cut(column)
        scores = candidate_scores(self._every_question, column)
        kept = (scores >= cut).sum(axis=1)
        bound = float(scores.shape[1])
        if len(kept) > 1:
            margin = stdtrit(len(kept) - 1, self.settings.target.confidence) * kept.std(ddof=1) / len(kept) ** 0.5
            bound = min(float(kept.mean() + margin), bound)
        model = ContextModel.of(self.scored.meta["models"][column])
        return Keeping(model=model, cut=cut, mean_kept=float(kept.mean()) if len(kept) else 0.0, mean_kept_bound=bound)

    def _answerable(self, cut: float) -> LowerBounded | None:
        """Its bound is that of retrieval times that of the cut, each at half the risk."""
        rows = _one_for_each_group(self.questions[self.questions["label"] == 1])
        if rows.empty:
            return None
        relevant = relevant_marks(rows)
        share = float((relevant & (candidate_scores(rows) >= cut)).any(axis=1).mean())
        confidence = (1 + self.settings.target.confidence) / 2
        retrieved = binomial.lower_bound(int(relevant.any(axis=1).sum()), len(rows), confidence)
        return LowerBounded(
            questions=len(rows), share=share, bound=min(retrieved * (1 - self.miss_bound(confidence)), share)
        )


class QuestionQueueTest(QuestionsTest):
    """The labelling may stop at any time, so the cut must have enough evidence by a rule that allows for that.

    A higher cut loses every question that a lower one does. So a cut that misses the target is certified only if the
    lowest such cut is, and one test's risk covers them all.
    """

    def allowed_misses(self, questions: int) -> int | None:
        target = self.settings.target
        misses = np.arange(int(questions * target.frr) + 1)
        found = evidence.log_evidence(misses, np.full(len(misses), questions), target.frr)
        enough = misses[found >= -np.log(1 - target.confidence)]
        return int(enough.max()) if len(enough) else None

    def miss_bound(self, confidence: float) -> float:
        return 1.0 if self.allowed is None else self.settings.target.frr

    @property
    def least_questions(self) -> int:
        return evidence.least_rows(self.settings.target.frr, 1 - self.settings.target.confidence)

    def cut(self, column: str = "scores") -> float:
        return KEEPS_ALL if self.allowed is None else super().cut(column)

    @property
    def queue(self) -> pd.DataFrame:
        """Return every request, labelled or not."""
        rows: pd.DataFrame = self.scored.meta["queue"]
        return rows

    @property
    def to_be_served(self) -> ScoredRows:
        """Before any label, every request may have a relevant passage."""
        return self.positives if len(self.positives) else ScoredRows(self.queue, self.scored.meta)

    @cached_property
    def unlabelled(self) -> pd.DataFrame:
        """Return the questions that wait for a label, in their order."""
        return self.queue[~self.queue["is_labelled"]].drop_duplicates("queue_id")

    @property
    def labels_needed(self) -> int:
        """Return about how many more labels certify a cut."""
        is_training = self.unlabelled["trains"]
        lacking = max(self.least_questions - len(self.positives), 0)
        requests = int(np.ceil(lacking * (len(self.sample) + 1) / (len(self.positives) + 1)))
        tested = self.queue[~self.queue["trains"]][: len(self.sample) + requests]
        return int(is_training.sum() + tested["queue_id"][~tested["is_labelled"]].nunique())

    def in_words(self) -> str:
        labelled = self.queue["queue_id"][self.queue["is_labelled"]].nunique()
        if self.allowed is not None and not self.labels_needed:
            kept = self._keeping("scores").mean_kept
            return f"{labelled:,} labels certify a cut that keeps {kept:.1f} passages. More labels may lower that."
        if self.unlabelled.empty:
            return f"{labelled:,} labels certify no cut yet. The queue goes on when the log has more questions."
        return f"{labelled:,} labels certify no cut yet. It takes about {self.labels_needed:,} more."

    @cached_property
    def _every_question(self) -> pd.DataFrame:
        return self.queue[~self.queue["trains"]]

    def _answerable(self, cut: float) -> None:
        return None


def _one_for_each_group(rows: Any) -> pd.DataFrame:
    rows = rows.sort_values("draw", kind="stable")
    return pd.DataFrame(rows[rows["group"].isna() | ~rows["group"].duplicated()])
