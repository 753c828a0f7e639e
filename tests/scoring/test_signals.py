"""Each signal, and the fitted model as data, against independent computations."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity

from gatecal.kinds.registry import KINDS
from gatecal.scoring import training
from gatecal.scoring.field_signals import field_signals
from gatecal.scoring.learned import LearnedScore
from gatecal.scoring.pool import Pool, number_answers
from gatecal.scoring.scorer import Scorer
from gatecal.scoring.word_signals import word_signals, word_weights
from gatecal.search.exact import ExactSearcher
from gatecal.search.vectors import Vectors
from gatecal.stages.answer_space import fit
from gatecal.stats.logistic import fit_line, group_offsets
from tests.helpers import example, pool_rows


@given(st.text(max_size=40) | st.text("ab 12n't", max_size=20), st.text("ab 12n't", max_size=20))
def test_word_signals_are_finite_and_do_not_depend_on_the_side(a, b):
    found = word_signals(a, b, {"a": 0.3})
    assert found == word_signals(b, a, {"a": 0.3})
    assert all(map(math.isfinite, found.values()))


def test_overlaps_are_scikit_learns():
    pairs = example("pairs")[:60][["text_a", "text_b"]].replace(r"[^\w ]", " ", regex=True)
    weights = word_weights(pairs.to_numpy().ravel())
    assert weights["the"] < weights["for"] < 1
    for a, b in pairs.to_numpy():
        found = word_signals(a, b, weights)
        for name, size in (("word_overlap", 1), ("bigram_overlap", 2), ("word_tfidf", 1)):
            counts = (
                (words := CountVectorizer(binary=True, token_pattern=r"\w+", ngram_range=(size, size)))
                .fit_transform([a, b])
                .toarray()
            )
            scale = [weights.get(word, 1) if name == "word_tfidf" else 1 for word in words.get_feature_names_out()]
            assert found[name] == pytest.approx(cosine_similarity(counts * scale)[0, 1])


@pytest.mark.parametrize(
    ("a", "b", "name", "is_set"),
    [
        ("It isn't red", "It is red", "english_negation", True),
        ("It is not red", "It isn\u2019t red", "english_negation", False),
        ("Ann paid Bob today", "Bob paid Ann today", "words_swapped", True),
        ("Ann paid Bob today", "Ann paid Bob gladly today", "words_swapped", False),
        ("error 41", "error 17", "numbers_differ", True),
        ("2,5 kg", "2.5 kg of 3", "numbers_differ", False),
        ("Sony KDL-40V5100", "sony kdl40v5100 tv", "code_shared", True),
        ("Sony KDL-40V5100", "Sony KDL-46V5100", "codes_differ", True),
        ("我想退货", "我要退货", "bigram_overlap", True),
        ("किताब अच्छी", "कितना अच्छा", "word_overlap", False),
    ],
)
def test_what_each_detail_notices(a, b, name, is_set):
    assert bool(word_signals(a, b, {})[name]) == is_set


def test_an_empty_field_is_missing_and_not_different():
    missing, other = field_signals("Sony", ""), field_signals("Sony", "Bose")
    assert missing["missing"] == 1
    assert math.isnan(missing["equal"])
    assert other["equal"] == other["missing"] == 0
    assert field_signals("SONY ", "sony")["equal"] == field_signals("$1,200.00", "1200")["equal"] == 1
    assert field_signals("12.5", "125")["equal"] == 0
    assert field_signals("90", "100")["amount_gap"] == 0.1


def test_the_model_as_data_predicts_what_scikit_learn_does(monkeypatch):
    random = np.random.default_rng(0)
    values = random.integers(-5, 6, (600, 3)) * [1, 100, 0.01]
    right = random.random(600) < expit(values[:, 0] * values[:, 2] * 20 + values[:, 1] / 200)
    monkeypatch.setattr(training, "_TREE_SHARES", (0.5,)), monkeypatch.setattr(training, "_RIDGES", (1.0,))
    signals = dict(zip("abc", values.T, strict=True))
    learned = LearnedScore(training.fit_model(signals, right, np.arange(600) % 4, 0, None).model)
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    theirs = [
        model.fit(standard, right).decision_function(standard) for model in (training._line(1), training._forest(0))
    ]
    assert np.median(abs(learned.score(signals) - expit(np.mean(theirs, axis=0)))) < 1e-5
    assert learned.score(signals) == pytest.approx(expit(np.mean(theirs, axis=0)), abs=0.03)  # a value on a threshold
    assert [learned.score({name: column[[i]] for name, column in signals.items()})[0] for i in range(50)] == list(
        learned.score(signals)[:50]
    )


def test_the_answer_space_whitens_by_the_spread_within_answers():
    pool = pool_rows()
    vectors = np.stack(pool["vector"])
    units = pd.DataFrame(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), dtype=float)
    space = fit(Vectors(vectors, np.arange(len(pool))), pool["answer"].to_numpy(str))
    within = np.cov((units - units.groupby(pool["answer"]).transform("mean")).T, bias=True)
    shrunk = within + 0.3 * np.trace(within) / 24 * np.eye(24)
    assert space.whitening @ shrunk @ space.whitening == pytest.approx(np.eye(24), abs=1e-5)
    for found in (space.whitened(vectors) @ space.centres.T, space.whitened(vectors) @ space.probe[:-1]):
        assert (space.names[found.argmax(axis=1)] == pool["answer"]).mean() > 0.95
    assert fit(Vectors(vectors, np.arange(len(pool))), np.arange(len(pool)).astype(str)) is None


def test_a_pool_that_keeps_its_whitened_items_gives_the_same_signals():
    rows = pool_rows()
    vectors = Vectors(np.stack(rows["vector"]).astype(np.float32), np.arange(len(rows))[::-1])
    names = rows["answer"].to_numpy(str)[::-1]
    pool = Pool(vectors, {"answer": names}, number_answers(names), fit(vectors, names))
    queries = vectors[:3] + np.float32(0.1)
    near = ExactSearcher(vectors, "cosine").nearest(queries, 10)
    scorer = Scorer(KINDS["pool"], "cosine", beta=20.0).with_statistic("learned")
    kept = pool.for_many_queries()
    assert kept.whitened.shape == (len(rows), 24)
    anew, from_kept = (pd.DataFrame(scorer.compare([queries], (one, near)).columns) for one in (pool, kept))
    pd.testing.assert_frame_equal(anew, from_kept, rtol=0, atol=1e-12)


def test_small_logistic_fits():
    random = np.random.default_rng(0)
    scores, groups, offsets = random.normal(size=4000), random.integers(0, 4, 4000), np.array([-0.6, -0.2, 0.2, 0.6])
    right = random.random(4000) < expit(3 * (scores - offsets[groups]))
    theirs, (weights, intercept) = (
        LogisticRegression(C=1e6).fit(np.c_[scores, groups], right),
        fit_line(np.c_[scores, groups], right),
    )
    assert [*weights, intercept] == pytest.approx([*theirs.coef_[0], *theirs.intercept_], abs=0.02)
    assert group_offsets(scores, right, groups) == pytest.approx(offsets, abs=0.08)
    assert abs(group_offsets(scores, right, random.permutation(groups))).max() < 0.05
