"""A small gate of each kind, and the changes that make it need attention or break."""

import pandas as pd

from tests import topics
from tests.helpers import PAIR_GATE, SCORES_GATE, score_rows
from tests.kinds import test_context, test_tables
from tests.learning import serving


def scores(folder):
    folder.write("scores.csv", score_rows())
    folder.configure(SCORES_GATE).calibrate()


def pair(folder):
    sides = {"text_a": topics.texts(600, "a", range(2)), "text_b": topics.texts(600, "b", range(2))}
    is_same = sides["text_a"].map(topics.topic_of) == sides["text_b"].map(topics.topic_of)
    folder.write("pairs.csv", pd.DataFrame(sides).assign(label=is_same.astype(int)))
    folder.configure(topics.MODEL + PAIR_GATE).calibrate()


def unlabelled_queue(folder):
    topics.with_a_log(folder, topics.ROUTER).write("pool.csv", topics.items(400))


def queue(folder):
    unlabelled_queue(folder)
    topics.give_labels(folder, 300)
    folder.calibrate()


def table(folder, rows):
    folder.write("people.csv", rows)
    test_tables.give_labels(folder.configure(test_tables.GATE), 220)
    folder.calibrate()


def context(folder):
    folder.write("passages.csv", test_context.PASSAGES)
    folder.write("questions.csv", test_context.questions())
    folder.configure(test_context.PROJECT + 'data = "questions.csv"\n').calibrate()


def learning(folder):
    gate = serving.started(folder, serving.SCORES)
    serving.decide(gate, 300)
    gate.flush()
    folder.calibrate()


def fail_the_audit(folder):
    topics.give_labels(folder, 20, judge=lambda rows: 0, audit=True)


def fail_the_audit_file(folder):
    folder.write("audit.csv", score_rows(seed=1).eval("score = score + 3"))
    folder.add('audit = "audit.csv"')


def hold(folder):
    """Half of the pool is replaced, and one answer is withdrawn."""
    pool = pd.concat([folder.read("pool.csv")[200:], topics.items(200, "new")])
    folder.write("pool.csv", pool.query("answer != 'answer 3'"))
    folder.calibrate()


def change_the_model(folder):
    folder.edit("topics:embed", "topics:embed_anew")


def damage(folder):
    (folder.store / "gates" / "g" / "facts.json").write_bytes(b"")


def turn_every_answer_wrong(folder):
    gate = serving.opened(folder)
    serving.decide(gate, 1200, right=lambda score: False)
    gate.flush()
    folder.look()
