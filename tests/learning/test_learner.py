import io

import numpy as np
import pytest

from gatecal.learning.learner import Feedback, Learner, Unnamed
from gatecal.learning.storing import learner_arrays, restore_learner
from gatecal.learning.terms import Terms

WIDTH = 24
TOPICS = np.random.default_rng(0).normal(size=(12, WIDTH))
NAMES = [f"topic {number}" for number in range(len(TOPICS))]


def requests(count, seed=1, spread=0.9):
    random = np.random.default_rng(seed)
    topics = random.integers(len(TOPICS), size=count)
    return TOPICS[topics] + spread * random.normal(size=(count, WIDTH)), [NAMES[topic] for topic in topics]


def tell(learner, vector, answer, scope=None, was_sure=False):
    feedback = Feedback(vector, answer, scope, learner.propose(vector[None], scope)[0], was_sure)
    learner.train([feedback])
    return feedback


def proposed(learner, topic, scope=None):
    return learner.propose(TOPICS[[topic]], scope)[0]


def served(learner, vectors, answers):
    """The share of the requests that reach the cut, and the share of those that are wrong."""
    cut = learner.calibrator.cut(Terms(), Terms().full)
    wrong = [p.answer != a for p, a in zip(learner.propose(vectors), answers, strict=True) if p.probability >= cut]
    return len(wrong) / len(answers), np.mean(wrong)


def is_same(one, other):
    first, second = learner_arrays(one), learner_arrays(other)
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def feedback():
    learner = Learner(WIDTH)
    return [tell(learner, vector, answer) for vector, answer in zip(*requests(500), strict=True)]


@pytest.fixture
def trained(feedback):
    learner = Learner(WIDTH)
    learner.train(feedback)
    return learner


@pytest.fixture
def pooled():
    learner = Learner(WIDTH)
    learner.set_pool(TOPICS[:3], NAMES[:3])
    return learner


def test_it_learns_from_nothing(trained):
    share, error = served(trained, *requests(1000, seed=2))
    assert share > 0.8
    assert error < 0.05


def test_a_new_model_takes_over_at_once(feedback):
    other_model = np.random.default_rng(3).normal(size=(WIDTH, 60))
    learner = Learner(60)
    learner.replay([piece._replace(vector=piece.vector @ other_model + 20) for piece in feedback])
    vectors, answers = requests(1000, seed=2)
    share, error = served(learner, vectors @ other_model + 20, answers)
    assert share > 0.75
    assert error < 0.05


def test_a_stored_learner_goes_on_to_the_same_bits(feedback, trained):
    learner = Learner(WIDTH)
    for part in (feedback[:0], feedback[:70], feedback[70:333], feedback[333:]):
        learner.train(part)
        np.savez(file := io.BytesIO(), **learner_arrays(learner))
        learner = restore_learner(np.load(io.BytesIO(file.getvalue())))
    assert is_same(learner, trained)


def test_it_learns_an_answer_that_the_pool_lacks(pooled):
    tell(pooled, TOPICS[5], "new")
    tell(pooled, TOPICS[0], NAMES[0])
    assert proposed(pooled, 5).answer == "new"
    assert pooled.memory.learned() == {"new": 1}


@pytest.mark.parametrize("scope", [None, "other"])
def test_no_answer_crosses_a_scope(pooled, scope):
    tell(pooled, TOPICS[5], "secret", "acme")
    assert proposed(pooled, 5, "acme").answer == "secret"
    assert proposed(pooled, 5, scope).answer in NAMES[:3]


def test_a_forgotten_scope_leaves_nothing_of_its_answers(pooled):
    tell(pooled, TOPICS[5], "secret", "acme")
    tell(pooled, TOPICS[5], "another", "acme", was_sure=True)
    pooled.forget("acme")
    stored = learner_arrays(pooled)
    assert len(stored["vectors"]) == 3
    assert [word for word in (b"acme", b"secret") if word in stored["names"].tobytes()] == []


def test_scopes_with_one_item_tell_a_repeat_from_another_request():
    learner, (vectors, answers) = Learner(WIDTH), requests(900, spread=0.4)
    for number, (vector, answer) in enumerate(zip(vectors, answers, strict=True)):
        tell(learner, vector, answer, str(number // 2))
    tell(learner, TOPICS[0], NAMES[0], "new")
    assert proposed(learner, 0, "new").probability > 0.8
    assert proposed(learner, 1, "new").probability < 0.1


def test_none_would_do_is_remembered(pooled):
    near = TOPICS[0] + TOPICS[5]
    assert tell(pooled, near, None).proposal.answer == NAMES[0]
    assert pooled.propose(near[None])[0].answer is None
    assert proposed(pooled, 0).answer == NAMES[0]


def test_the_likeliest_answers_are_distinct_and_in_order(pooled):
    pooled.train([Feedback(TOPICS[1], NAMES[1]), Feedback(TOPICS[5], None)])
    assert pooled.likeliest(2 * TOPICS[1] + TOPICS[2], count=2) == [NAMES[1], NAMES[2]]


def test_a_withdrawn_answer_is_not_served_until_the_pool_has_it_again(pooled):
    tell(pooled, TOPICS[0], NAMES[0], "acme")
    pooled.set_pool(TOPICS[1:3], NAMES[1:3])
    tell(pooled, TOPICS[0], NAMES[0], "acme")
    assert proposed(pooled, 0, "acme").answer != NAMES[0]
    pooled.set_pool(TOPICS[:3], NAMES[:3])
    assert proposed(pooled, 0, "acme").answer == NAMES[0]


def test_a_renamed_answer_is_not_outvoted_by_its_old_items_after_a_replay(feedback):
    learner = Learner(WIDTH)
    learner.set_pool(TOPICS[:1] + 0.5, ["renamed"], withdrawn=NAMES[:1])
    learner.replay(feedback)
    assert proposed(learner, 0).answer == "renamed"


def test_a_sure_and_wrong_answer_is_suspect_until_it_is_right(trained):
    tell(trained, TOPICS[0], Unnamed.WRONG, was_sure=True)
    assert proposed(trained, 0).is_suspect
    tell(trained, TOPICS[0], Unnamed.RIGHT)
    assert not proposed(trained, 0).is_suspect


def test_its_items_go_after_three_in_a_row(trained):
    for _ in range(3):
        assert NAMES[0] in trained.memory.learned()
        tell(trained, TOPICS[0], Unnamed.WRONG, was_sure=True)
    assert NAMES[0] not in trained.memory.learned()


def test_a_replaced_answer_goes_even_if_it_is_never_sure(trained):
    for vector in TOPICS[0] + 0.9 * np.random.default_rng(4).normal(size=(25, WIDTH)):
        tell(trained, vector, "replacement")
    assert NAMES[0] not in trained.memory.learned()


@pytest.mark.parametrize(("answer", "remembered"), [(Unnamed.RIGHT, 1), (Unnamed.WRONG, 0)])
def test_unnamed_feedback_trains_and_is_remembered_only_if_right(pooled, answer, remembered):
    tell(pooled, TOPICS[0], answer)
    assert pooled.memory.size == remembered
    assert [example.right for example in pooled.calibrator.examples] == [answer.value]


def test_a_full_memory_keeps_a_rare_answer_before_the_copies_of_common_ones(feedback):
    learner = Learner(WIDTH, max_memory=200)
    learner.train([*feedback[:200], Feedback(-TOPICS[0], "rare", "acme"), *feedback[200:]])
    assert sum(learner.memory.learned().values()) <= 200
    assert set(learner.memory.learned()) == {*NAMES, "rare"}


def test_without_a_memory_only_the_probability_learns(feedback):
    learner = Learner(WIDTH, max_memory=0)
    learner.train(feedback)
    assert learner.memory.size == 0
    assert learner.calibrator.calibration is not None


def test_merged_answers_become_one(trained):
    sizes = trained.memory.learned()
    trained.memory.merge(NAMES[:2], NAMES[1], None)
    assert proposed(trained, 0).answer == NAMES[1]
    assert trained.memory.learned()[NAMES[1]] == sizes[NAMES[0]] + sizes[NAMES[1]]


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_vector_with_no_direction_gets_no_answer_and_is_not_remembered(pooled, value):
    assert tell(pooled, np.full(WIDTH, value), "new").proposal.answer is None
    assert pooled.memory.size == 0


def test_a_vector_of_another_model_is_refused(pooled):
    with pytest.raises(ValueError, match="24 numbers"):
        pooled.propose(np.ones((1, 5)))
