"""The steps from cells to survivors, each against an oracle of its own."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import brentq
from scipy.spatial.distance import squareform
from scipy.special import expit, logit
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks import people
from gatecal.kinds.table import candidates, cells, clustering, signals
from gatecal.kinds.table.encoding import Weights, encode, fields_of
from gatecal.kinds.table.pieces import pieces_of
from gatecal.kinds.table.rows import pair_ids, survivor_ranks
from gatecal.kinds.table.settling import Proposals, settle
from gatecal.kinds.table.training import PairTraining, sample_of_pairs
from gatecal.scoring.learned import LearnedScore
from gatecal.stats.evidence import Population, is_enough
from gatecal.stats.labelled import RIGHT, UNLABELLED, WRONG, LabelledRows
from gatecal.stats.queue import TableQueue
from tests.helpers import SAMPLES, assert_at_most_five_percent, is_above_five_percent


def column(*texts):
    return pa.array(texts, pa.large_string())


def encoded(*columns):
    kinds = list(map(cells.kind_of, columns))
    fields = fields_of(columns, kinds)
    return encode(fields, Weights.of(fields)), kinds


def test_the_runs_of_letters_are_scikit_learns():
    texts = ["anna lee", "", "lee anna", "東京都 港区", "ab", "banana"]
    own = pieces_of(column(*texts)).letters
    known = CountVectorizer(analyzer=lambda text: [f" {text} "[i : i + 3] for i in range(len(text))], binary=True)
    matrix = known.fit_transform(texts)
    assert ((own @ own.T).toarray() == (matrix @ matrix.T).toarray()).all()


@pytest.mark.parametrize(
    ("one", "other", "is_equal"),
    [
        ("José  O'Neil", "jose oneil", True),
        ("PS-LX350H", "pslx350h", True),
        ("$1,299.00", "1299", True),
        ("2021-03-14", "14 March 2021", True),
        ("2021-03-14 00:00:00", "3/14/2021", True),
        ("5", "-5", False),
        ("C++", "C#", False),
        ("NULL", "null", False),
    ],
)
def test_cells_that_say_the_same(one, other, is_equal):
    rows, kinds = encoded(column(one, other))
    assert (signals.compare(rows, np.array([[0], [1]]), kinds)["field_1_equal"][0] > 0) == is_equal


def test_the_best_two_pairs_of_each_row_in_any_number_of_steps():
    random = np.random.default_rng(0)
    ends, values = random.integers(0, 30, (2, 200)), random.integers(1, 9, 200) / 8
    bests = signals.no_bests(30)
    for part in np.array_split(np.arange(200), 3):
        bests = signals.with_bests_of(dict.fromkeys(signals.RIVALLED, values[part]), ends[:, part], bests)
    expected = [sorted(np.tile(values, 2)[ends.ravel() == row])[::-1][:2] for row in range(30)]
    assert bests[0].T.tolist() == expected


def test_sorting_by_hashes_reaches_nearly_every_duplicate(monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_COMPARISONS", 0)
    table = people.made_up(5000)
    rows, _ = encoded(*(column(*table.rows[name].fillna("")) for name in table.fields))
    every = np.arange(5000)
    ends = candidates.candidates(rows, every, every)
    things = table.rows["thing"].to_numpy()
    reached = np.unique(ends[:, things[ends[0]] == things[ends[1]]])
    assert len(reached) > 0.99 * table.rows.duplicated("thing", keep=False).sum()
    assert ends.shape[1] <= 6 * 5000


def test_clusters_are_scipys_average_linkage_where_every_pair_is_scored():
    points = np.random.default_rng(0).normal(size=(60, 2))
    chances = np.exp(-(np.linalg.norm(points[:, None] - points, axis=2) ** 2))
    ends = np.array(np.triu_indices(60, 1))
    pairs = clustering.Pairs(ends, chances[tuple(ends)], np.zeros(ends.shape[1], int))
    survivors, scores = clustering.cluster(pairs, np.arange(60), np.zeros(60, int))
    expected = fcluster(linkage(squareform(1 - chances, checks=False), "average"), 0.5, "distance")
    assert survivors.tolist() == pd.Series(range(60)).groupby(expected).transform("min").tolist()
    assert np.nanmin(scores) >= 0.5
    assert np.isnan(scores).sum() == expected.max()


def test_one_pair_does_not_join_two_clusters_and_a_new_row_bridges_none():
    inside = [(a + start, b + start) for start in (0, 5) for a in range(5) for b in range(a + 1, 5)]
    ends = np.array([*inside, (4, 5), *((row, 10) for row in range(10))]).T
    pairs = clustering.Pairs(ends, np.full(31, 0.99), (ends[1] == 10) * 1)
    survivors, _ = clustering.cluster(pairs, np.arange(11), np.arange(11) // 10)
    assert survivors[:10].tolist() == [0] * 5 + [5] * 5
    assert survivors[10] in (0, 5)


def test_the_most_complete_row_survives_and_then_the_lowest_id():
    assert survivor_ranks(pd.Series(["10", "9", "2", "11"]), np.array([3, 3, 2, 4])).tolist() == [2, 1, 3, 0]


def chance_to_pass(population, wrong, rate, risk):
    """Follow the chance of each number of errors, draw by draw."""
    counts = np.arange(wrong + 1)
    streams = np.arange(population.rows) < counts[:, None]
    passes = is_enough(streams, rate, risk, population) & (streams.cumsum(axis=1) == counts[:, None])
    chances = np.append(1.0, np.zeros(wrong))
    for drawn in range(population.rows):
        erring = chances * (wrong - counts) / (population.rows - drawn)
        chances = np.where(passes[:, drawn], 0, chances - erring + np.roll(erring, 1))
    return 1 - chances.sum()


@pytest.mark.parametrize("likely_errors", [2, 3])
@pytest.mark.parametrize(("rows", "rate"), [(100, 0.05), (715, 0.05), (1500, 0.01), (3000, 0.1)])
def test_a_table_with_one_error_too_many_spends_its_risk_and_no_more(rows, rate, likely_errors):
    population = Population(rows, likely_errors)
    wrong = int(rate * rows) + 1
    assert 0.04 < chance_to_pass(population, wrong, rate, 0.05) <= 0.05
    assert chance_to_pass(population, wrong + 1, rate, 0.05) < chance_to_pass(population, wrong, rate, 0.05)


def test_the_last_row_of_a_table_settles_the_matter():
    assert is_enough(np.zeros(3), 0.05, 0.05, Population(3, 3)).tolist() == [False, False, True]


def test_a_table_starts_its_test_later_if_the_score_is_sure_and_no_label_moves_that():
    def start(log_odds, label):
        queue = TableQueue(LabelledRows(np.full(1000, label), 0, 1000), log_odds, log_odds, 0.05, 0.05)
        return queue.coverages[queue._runs[0].cuts[0]]

    assert start(np.linspace(12, 7, 1000), RIGHT) == pytest.approx(0.9, abs=0.01)
    assert start(np.linspace(12, 7, 1000), WRONG) == pytest.approx(0.9, abs=0.01)
    assert start(np.linspace(7, 3, 1000), RIGHT) == pytest.approx(0.65, abs=0.01)


@pytest.mark.parametrize("count", [60, 600])
def test_no_stop_certifies_a_table_that_misses_and_a_planted_fault_is_caught(count):
    scores = np.linspace(1, 0.5, count)
    is_wrong = np.arange(count) % 19 == 0  # just too many above nearly every cut

    def misses(seed, risk):
        order = np.random.default_rng(seed).permutation(count)
        rows = LabelledRows(np.where(is_wrong[order], WRONG, RIGHT), 0, count)
        cut = TableQueue(rows, scores[order], np.full(count, 5.0), 0.05, risk).cut
        return cut is not None and is_wrong[scores >= cut].mean() > 0.05

    assert_at_most_five_percent([misses(seed, 0.05) for seed in range(SAMPLES)], f"table of {count}")
    assert is_above_five_percent([misses(seed, 0.9) for seed in range(200)], f"planted table of {count}")


@pytest.mark.parametrize("seed", range(3))
def test_teaching_finds_misspelt_copies_among_texts_that_only_mean_the_same(seed):
    random = np.random.default_rng(seed)
    is_copy = np.arange(20_000) < 500
    letters = np.where(is_copy, random.normal(0.75, 0.05, 20_000), random.normal(0.45, 0.1, 20_000))
    meaning = np.where(is_copy, random.normal(0.5, 0.05, 20_000), random.normal(0.85, 0.05, 20_000))
    found = {"letters": letters, "meaning": meaning, signals.PLAIN: (letters + meaning) / 2}
    assert mistakes_after_teaching(found, is_copy, seed) < 50


@pytest.mark.parametrize("seed", range(3))
def test_teaching_finds_copies_below_variants_that_look_more_alike(seed):
    random = np.random.default_rng(seed)
    kind = np.repeat([0, 1, 2], [800, 100, 13_000])  # variants of one product, copies, and all other pairs
    plain = random.normal(np.array([0.85, 0.7, 0.2])[kind], 0.03)
    found = {signals.PLAIN: plain, "codes": random.normal(np.array([0.5, 0.9, 0.1])[kind], 0.03)}
    assert mistakes_after_teaching(found, kind == 1, seed) < 10


def mistakes_after_teaching(found, is_copy, seed):
    known = np.full(len(is_copy), UNLABELLED)
    while len(wanted := (teaching := PairTraining(found, len(known), known.copy(), False, seed)).wanted):
        known[wanted] = np.where(is_copy[wanted], RIGHT, WRONG)
    return ((LearnedScore(teaching.model).score(found) > 0.5) != is_copy).sum()


def test_the_best_of_a_million_pairs_can_be_asked_about():
    scores = np.random.default_rng(0).random(1_000_000)
    sample = sample_of_pairs([scores], seed=0)
    assert len(sample) < 50_000
    assert np.isin(np.argsort(-scores)[:50], sample).all()


def settled_links(doubts, labels):
    """Two tables of 50 rows with no match so far. `labels` says of some pairs of places whether they are the same."""
    places = np.arange(100)
    keys = places.astype(np.uint64)
    rows = pd.DataFrame({"key": keys, "side": places // 50, "rank": places, "survivor": places, "score": np.nan})
    right = {pair_ids(keys[[a]], keys[[b]])[0]: is_same for (a, b), is_same in labels.items()}
    return settle(Proposals(rows, pd.DataFrame(doubts, columns=["a", "b", "score"]), True, True), 0.9, right)


@pytest.mark.parametrize(("matches", "to_review"), [(0, 0), (2, 10), (7, 40)])
def test_reviewed_pairs_correct_the_chances_of_those_that_are_left(matches, to_review):
    doubts = [(row, row + 50, 0.15 if row < 20 else 0.05) for row in range(50)]
    settled = settled_links(doubts, {(row, row + 50): row < matches for row in range(10)})
    shift = brentq(lambda shift: matches - 10 * expit(logit(0.15) + shift) - shift, -5, 5)
    assert settled.remaining == pytest.approx(expit(logit([0.15, 0.05]) + shift) @ [10, 30])
    assert len(settled.review) == to_review
    assert settled.is_merged.sum() == matches


def test_a_row_that_a_label_has_matched_is_offered_to_no_other():
    doubts = [(0, 50, 0.4), (1, 50, 0.3), (1, 51, 0.2)]
    assert settled_links(doubts, {(0, 50): True}).review[["a", "b"]].to_numpy().tolist() == [[1, 51]]
