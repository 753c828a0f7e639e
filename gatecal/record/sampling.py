"""The ways in which a gate's rows are drawn for labelling, as a record names them."""

FIXED_SAMPLE = None  # The rows are drawn at random, and come with their labels.
QUEUE = "queue"  # People label a log's requests, a few at a time.
FALLBACK = "fallback"  # The fallback's answers train the gate, and an error budget keeps its promise.
TABLE = "table"  # People label the likely duplicates of one table.
QUESTIONS = "questions"  # Questions are drawn at random, and come with their relevant passages.
QUESTION_QUEUE = "question_queue"  # People say which candidate answers each of a log's questions.

WITH_THEIR_LABELS = (FIXED_SAMPLE, QUESTIONS)  # Such rows can be scored again on another pool.


def rows_called(sampling: str | None) -> str:
    """Return what a gate's own rows are. Their stage has the name `labels` in every record."""
    return "labels" if sampling in WITH_THEIR_LABELS else "rows" if sampling == TABLE else "queue"
