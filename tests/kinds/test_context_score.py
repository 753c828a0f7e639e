"""The numbers behind a context gate: windows, BM25, and the fitted score."""

import json
import math
import sqlite3

import numpy as np
import pytest

from gatecal.kinds.context import scorer
from gatecal.kinds.context.bm25 import SIGNALS, term_statistics, terms_of, word_signals
from gatecal.kinds.context.signals import Candidates, candidates_of
from gatecal.kinds.context.windows import cut_windows, estimated
from gatecal.record.context_model import ContextModel, TermStatistics
from gatecal.stats import binomial
from gatecal.stats.cuts import cut_below
from gatecal.stats.separation import Separation

pytestmark = pytest.mark.filterwarnings("error")


def signal(name, question, documents):
    return word_signals(question, documents, term_statistics(documents))[:, SIGNALS.index(name)]


def drawn(questions, seed=0, relevant_each=1, answerable=1.0, k=10):
    """Return candidates whose signals are higher where they are relevant, and which those are."""
    random = np.random.default_rng(seed)
    relevant = (np.arange(k) < relevant_each) & (random.random((questions, 1)) < answerable)
    relevant = random.permuted(relevant, axis=1)
    cosine = 0.3 + 0.05 * (random.normal(size=relevant.shape) + 2 * relevant + random.normal(size=(questions, 1)))
    words = 0.3 + 0.1 * (random.normal(size=(*relevant.shape, len(SIGNALS))) + 1.2 * relevant[..., None])
    missing = np.full(relevant.shape, np.nan)
    return Candidates(cosine, words, missing, missing), relevant


def cut_of(scores, relevant):
    best = scorer.question_scores(scores, relevant)
    classes = Separation.of(best, ~np.isnan(best))
    return cut_below(classes, classes.positives[binomial.allowed_errors(len(classes.positives), 0.05, 0.95)])


def kept(model, candidates, relevant):
    scores = scorer.score(model, candidates)
    return (scores >= cut_of(scores, relevant)).sum(axis=1)


def read(model, candidates, cross):
    asked = scorer.in_doubt(model, candidates)
    return candidates.with_cross(asked, cross[asked])


def cross_scores(relevant):
    return np.random.default_rng(9).normal(size=relevant.shape) + 4 * relevant - 2


@pytest.mark.parametrize("separator", [" ", ""])
def test_windows_fit_and_no_short_phrase_is_lost_between_two(separator):
    words = [chr(0x4E00 + number) * 3 for number in range(900)]
    windows = cut_windows(["short", separator.join(words), ""], lambda texts: [len(text) > 300 for text in texts])
    phrases = [separator.join(words[start : start + 8]) for start in range(len(words))]
    assert max(map(len, windows.texts)) <= 300
    assert [phrase for phrase in phrases if not any(phrase in text for text in windows.texts)] == []
    assert windows.texts[:: len(windows.texts) - 1] == ["short", ""]


def test_a_passage_scores_as_its_best_window():
    windows = cut_windows(["a", "word " * 10, "b"], lambda texts: [len(text) > 40 for text in texts])
    assert windows.best(np.array([[0.1, 0.2, 0.7, 0.3]])).tolist() == [[0.1, 0.7, 0.3]]


def test_cutting_ends_when_nothing_ever_fits():
    assert max(map(len, cut_windows(["ab " * 100], lambda texts: [True] * len(texts)).texts)) <= 16


def test_an_unknown_tokenizer_is_taken_to_spend_a_token_on_each_chinese_letter():
    assert max(map(len, cut_windows(["语" * 1000], estimated(128)).texts)) <= 128


def test_bm25_is_that_of_sqlite():
    random = np.random.default_rng(0)
    documents = [
        " ".join(f"w{number}" for number in random.integers(60, size=size)) for size in random.integers(1, 50, 80)
    ]
    statistics = term_statistics(documents)
    database = sqlite3.connect(":memory:")
    database.execute("create virtual table pool using fts5(text)")
    database.executemany("insert into pool values (?)", [(document,) for document in documents])
    terms = ["w3", "w17", "w41"]
    expected = np.zeros(len(documents))
    total = 0
    for term in terms:
        rows = database.execute("select rowid - 1, -bm25(pool) from pool where pool match ?", [term]).fetchall()
        odds = (len(documents) - len(rows) + 0.5) / (len(rows) + 0.5)
        total += math.log1p(odds)
        for row, value in rows:  # SQLite has Robertson's idf, and a factor of k1 + 1.
            expected[row] += value / math.log(odds) / 2.2 * math.log1p(odds)
    database.close()
    assert word_signals(" ".join(terms), documents, statistics)[:, 0] == pytest.approx(expected / total)


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("Who INVENTED it?", "The inventor is unknown.", "A river."),
        ("error E10423", "See E10423.", "See E10424."),
        ("Où est le café ?", "CAFE ouvert", "Une rivière"),
        ("столица России", "Москва — столицей России", "Париж стоит на Сене"),
        ("中国的首都是哪里", "北京是中国的首都。", "巴黎位于法兰西。"),
        ("เมืองหลวงของไทย", "กรุงเทพเป็นเมืองหลวง", "แมวกินปลา"),
        ("भारत की राजधानी", "दिल्ली राजधानी है", "रोज धूप"),
        ("ما هي العاصمة", "القاهرة هي العَاصِمَة", "نهر طويل"),
    ],
)
def test_words_match_in_any_script(question, right, wrong):
    assert (signal("bm25", question, [right, wrong]) > 0).tolist() == [True, False]


def test_a_vowel_sign_does_not_part_a_word():
    assert terms_of("किताब।") == ["किताब"]


def test_a_span_holds_only_terms_that_are_near_each_other():
    documents = ["red red fox", "red " + "so " * 30 + "fox", "fox so red"]
    assert signal("span", "red fox", documents) == pytest.approx([1, 0.5, 1])
    assert signal("pairs", "red fox", documents).tolist() == [1, 0, 0]


def test_a_documents_word_signals_do_not_depend_on_its_neighbours():
    documents = ["so red", "fox so", "", "the red fox ran"]
    statistics = TermStatistics.of(json.loads(json.dumps(term_statistics(documents).to_json())))
    alone = [word_signals("the red fox", [document], statistics)[0].tolist() for document in documents]
    assert word_signals("the red fox", documents, statistics).tolist() == alone


def test_any_number_of_candidates_and_texts_without_words_are_scored():
    candidates = candidates_of(
        ["?", "fox", "fox"], [["a", ""], [], ["!"]], [[0.5, 0.1], [], [0.2]], term_statistics([])
    )
    for model in (scorer.fit(*drawn(60)), scorer.fit(*drawn(0))):
        assert (scorer.score(model, candidates) > 0).tolist() == [[True, True], [False, False], [True, False]]


def test_with_too_few_questions_the_score_is_the_gap():
    candidates, relevant = drawn(10)
    scores = scorer.score(scorer.fit(candidates, relevant), candidates)
    assert np.log(scores) == pytest.approx(candidates.cosine - candidates.cosine.max(axis=1, keepdims=True))


@pytest.mark.parametrize("relevant_each", [1, 2])
def test_the_fitted_score_keeps_fewer_passages_than_the_gap(relevant_each):
    questions = drawn(2000, 1, relevant_each)
    fitted = kept(scorer.fit(*drawn(60, 0, relevant_each)), *questions)
    assert fitted.mean() < 0.8 * kept(scorer.fit(*drawn(0)), *questions).mean()


def test_one_of_many_relevant_passages_is_enough():
    assert kept(scorer.fit(*drawn(60, 0, 6)), *drawn(2000, 1, 6)).mean() < 2


def test_it_keeps_nothing_for_many_unanswerable_questions_though_it_was_shown_none():
    candidates, relevant = drawn(3000, 1, answerable=0.7)
    counts = kept(scorer.fit(*drawn(60)), candidates, relevant)
    assert (counts[~relevant.any(axis=1)] == 0).mean() > 0.2


def test_a_lone_candidate_is_judged_on_its_own_signals():
    candidates, relevant = drawn(2000, 1, answerable=0.5, k=1)
    scores = scorer.score(scorer.fit(*drawn(60)), candidates)
    assert np.quantile(scores[relevant], 0.2) > np.quantile(scores[~relevant], 0.8)


def test_the_order_of_the_candidates_and_the_scale_of_the_cosine_change_no_score():
    candidates, relevant = drawn(60)
    other = Candidates(*(array[:, ::-1] for array in candidates._replace(cosine=candidates.cosine / 50 + 0.9)))
    expected = scorer.score(scorer.fit(candidates, relevant), candidates)[:, ::-1]
    assert scorer.score(scorer.fit(other, relevant[:, ::-1]), other) == pytest.approx(expected, rel=1e-4)


def test_a_question_scores_alone_as_in_a_batch_with_a_stored_model():
    candidates, relevant = drawn(60)
    model = scorer.fit(candidates, relevant)
    stored = ContextModel.of(json.loads(json.dumps(model.to_json())))
    assert scorer.score(stored, candidates.take([7]))[0] == pytest.approx(scorer.score(model, candidates)[7], rel=1e-12)


def test_candidates_that_are_all_relevant_and_all_alike_can_be_fitted():
    ones = np.ones((30, 3))
    candidates = Candidates(ones, np.zeros((30, 3, len(SIGNALS))), ones, ones)
    assert np.isfinite(scorer.score(scorer.fit(candidates, ones == 1), candidates)).all()


def test_a_retrievers_distance_is_learned_whatever_its_sign_and_scale():
    plain, relevant = drawn(1000)
    candidates = plain._replace(retriever=500 - 80 * cross_scores(relevant))
    training = np.arange(60)
    without = kept(scorer.fit(plain.take(training), relevant[training]), plain, relevant)
    assert kept(scorer.fit(candidates.take(training), relevant[training]), candidates, relevant).mean() < without.mean()


@pytest.mark.parametrize("activation", [lambda odds: odds, lambda odds: 1 / (1 + np.exp(-odds))])
def test_a_cross_encoder_reads_few_candidates_and_refuses_more(activation):
    candidates, relevant = drawn(2000, answerable=0.7)
    training = np.arange(100)
    first = scorer.fit(candidates.take(training), relevant[training])
    candidates = read(first, candidates, activation(cross_scores(relevant)))
    model = scorer.fit(candidates.take(training), relevant[training])
    refused = [(kept(one, candidates, relevant) == 0).mean() for one in (first, model)]
    assert (scorer.in_doubt(model, candidates) == ~np.isnan(candidates.cross)).all()
    assert scorer.in_doubt(model, candidates).mean() < 0.5
    assert refused[1] > 1.3 * refused[0]


def test_a_cross_encoders_score_counts_only_where_serving_would_ask_for_it():
    candidates, relevant = drawn(100)
    everywhere = candidates._replace(cross=cross_scores(relevant))
    model = scorer.fit(everywhere, relevant)
    served = read(model, candidates, everywhere.cross)
    assert scorer.score(model, everywhere).tolist() == scorer.score(model, served).tolist()


@pytest.mark.parametrize(("questions", "training"), [(60, 0), (90, 0), (100, 20), (300, 42), (50_000, 1000)])
def test_training_leaves_enough_questions_to_certify(questions, training):
    assert scorer.training_count(questions, binomial.rows_needed(0, 0.05, 0.95)) == training


def test_the_promise_holds_in_simulation():
    population = drawn(4000, 1000)
    rates = []
    for seed in range(60):
        model = scorer.fit(*drawn(60, seed))
        candidates, relevant = drawn(240, 100 + seed)
        cut = cut_of(scorer.score(model, candidates), relevant)
        rates.append((scorer.question_scores(scorer.score(model, population[0]), population[1]) < cut).mean())
    assert binomial.excess_p_value(int((np.array(rates) > 0.05).sum()), len(rates), 0.05) > 0.05
    assert np.median(rates) > 0.02
