"""The certifier for each way of drawing rows."""

from gatecal.calibration.certifier import Certifier
from gatecal.calibration.fixed_sample import FixedSample
from gatecal.calibration.sequential import SequentialTest
from gatecal.kinds.context.certifier import QuestionQueueTest, QuestionsTest
from gatecal.kinds.table.certifier import TableTest
from gatecal.record.sampling import FALLBACK, FIXED_SAMPLE, QUESTION_QUEUE, QUESTIONS, QUEUE, TABLE
from gatecal.record.settings import Settings
from gatecal.scoring.scored_rows import ScoredRows

CERTIFIERS: dict[str | None, type[Certifier]] = {
    FIXED_SAMPLE: FixedSample,
    QUEUE: SequentialTest,
    FALLBACK: SequentialTest,  # Only an earlier release's records have rows. Today's have error_budget.py.
    TABLE: TableTest,
    QUESTIONS: QuestionsTest,
    QUESTION_QUEUE: QuestionQueueTest,
}


def certifier_for(rows: ScoredRows, settings: Settings) -> Certifier:
    return CERTIFIERS[settings.sampling](rows, settings)


def can_grade_other_scores(settings: Settings) -> bool:
    return CERTIFIERS[settings.sampling].labels_stand_for_all_rows


def sequential_test(rows: ScoredRows, settings: Settings) -> SequentialTest:
    """Return the certifier of a gate that is labelled a few rows at a time."""
    test = certifier_for(rows, settings)
    assert isinstance(test, SequentialTest)
    return test
