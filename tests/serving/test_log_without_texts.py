"""With log_texts=False, nothing that a user wrote or was told reaches the log."""

import json

import pandas as pd
import pytest

from gatecal import Gate, GatecalError, Project
from tests.helpers import LETTERS_MODEL, example, score_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*serves the provisional record")

POOL = LETTERS_MODEL + '[pools.items]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "items"\n'
FALLBACK = 'labels_from = "fallback"\ntraffic = "log"\ntarget = { error = 0.1 }\n'


def without_texts(project):
    project.calibrate()
    return Gate.open(project.file, "g", log=project.path / "log", log_texts=False)


def logged(project, gate):
    gate.flush()
    return [json.loads(line) for path in project.path.glob("log/**/*.jsonl") for line in path.read_text().splitlines()]


def filled(lines):
    return {name for line in lines for name, cell in line.items() if cell is not None}


@pytest.fixture
def pool(folder):
    folder.write("pool.csv", example("faq"))
    folder.write("queries.csv", example("queries"))
    return folder.configure(POOL)


def test_a_query_leaves_neither_its_text_nor_its_answer(pool):
    gate = without_texts(pool.add('data = "queries.csv"'))
    text = example("faq")["text"][0]
    assert gate.ask(text, slice="web").answer
    gate.ask_about(text, [text])
    assert filled(logged(pool, gate)) == {"time", "record", "score", "action", "slice"}


@pytest.mark.parametrize("answer", ["Your PIN is 4711.", 4711])
def test_a_score_leaves_no_answer_and_nothing_of_about(scores_project, answer):
    gate = without_texts(scores_project)
    gate.decide(9, answer=answer, about={"text": "my PIN", "id": 7})
    gate.decide_many([9, 0], answers=[answer] * 2, about={"text": "my PIN"})
    assert filled(logged(scores_project, gate)) == {"time", "record", "score", "action"}


def test_of_a_row_of_signals_only_the_signals_are_logged(scores_project):
    scores_project.write(
        "scores.csv", score_rows(600).rename(columns={"score": "a"}).assign(b=score_rows(600, 1, 1)["score"])
    )
    gate = without_texts(scores_project.add('signals = ["a", "b"]'))
    gate.decide({"a": 1, "b": 2, "text": "my PIN", "pin": 4711})
    gate.decide_many(pd.DataFrame({"a": [1], "b": [2], "text": ["my PIN"]}))
    assert filled(logged(scores_project, gate)) == {"time", "record", "score", "action", "a", "b"}


def test_a_gate_on_scores_still_learns_from_its_fallback(folder):
    gate = without_texts(folder.configure(f'[gates.g]\nkind = "scores"\n{FALLBACK}'))
    for score, label in score_rows(500, shift=4).sample(frac=1, random_state=0).to_numpy():
        gate.feedback(gate.decide(score, answer="Your PIN is 4711.").id, right=bool(label))
    assert "answer" not in filled(logged(folder, gate))
    assert folder.calibrate()["coverage"] > 0.4


def test_feedback_with_an_answer_is_refused(pool):
    gate = without_texts(pool.add(FALLBACK))
    request = Gate.open(pool.file, "g", log=pool.path / "other").ask("where is my order?").id
    with pytest.raises(GatecalError, match="log_texts=True"):
        gate.feedback(request, answer="Your PIN is 4711.")
    gate.feedback(request, right=True)
    assert filled(logged(pool, gate)) == {"id", "number", "at", "about", "right"}


def test_an_audit_says_that_it_needs_the_texts(pool):
    gate = without_texts(pool.add('data = "queries.csv"\ntraffic = "log"\ntarget = { error = 0.2 }'))
    gate.ask_many(example("queries")["text"][:20])
    gate.flush()
    with pytest.raises(GatecalError, match="needs its texts"):
        Project(pool.file).label("g", audit=True)
