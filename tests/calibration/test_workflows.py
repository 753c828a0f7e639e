"""What users really do, simulated in memory and then once from their files. True rates come from the distributions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gatecal.base.roles import SHEET_MARK
from gatecal.sources.sheets import ESCALATED, RANDOM
from tests.calibration.in_memory import certification, settings_of, shares
from tests.helpers import (
    EXAMPLE,
    SCORES_GATE,
    VECTOR_PAIR_GATE,
    assert_no_step_is_miswired,
    clustered,
    left_out,
    pool_rows,
    query_rows,
    vector_pairs,
)

TRIALS = 100


def draw(random, rows, prevalence=0.5, shift=2.0):
    label = (random.random(rows) < prevalence).astype(int)
    return pd.DataFrame({"score": random.normal(size=rows) + shift * label, "label": label})


@cache
def normal(mean):
    """Scores that stand for a whole class."""
    return mean + stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)


def share(gate, action, scores, **more):
    return np.mean(gate.decide_many(scores, **more) == action)


def true_error(policy, prevalence, shift):
    right, wrong = prevalence * shares(policy, normal(shift))[0], (1 - prevalence) * shares(policy, normal(0))[0]
    return wrong / (right + wrong) if right + wrong else 0.0


def simulated(project, samples):
    """Certifies each sample in memory, and the last one from its file too, which must serve the same cuts."""
    project.write("scores.csv", samples[-1])
    gate = project.gate()
    settings = settings_of(gate.record)
    found = [certification(rows, settings) for rows in samples]
    assert gate.record["verdict"] == found[-1].verdict
    for name in ("t_low", "t_high", "far_bound", "frr_bound", "error_bound"):
        assert gate.record["operating_point"][name] == pytest.approx(found[-1].operating_point[name])
    return gate, found


def printed(project):
    return project.cli("show", "g").out


def test_taking_in_review_sheets_keeps_the_guarantee(scores_project):
    random, missed, settings = np.random.default_rng(0), [], settings_of(scores_project.calibrate())
    for _ in range(TRIALS):
        rows = draw(random, 600).assign(**{SHEET_MARK: RANDOM})
        policy = certification(rows, settings).policy
        for _ in range(2):
            traffic = draw(random, 1500).assign(**{SHEET_MARK: ESCALATED})
            rows = pd.concat([rows, traffic[traffic["score"].between(policy.cuts.t_low, policy.cuts.t_high)]])
            policy = certification(rows, settings).policy
        missed.append((shares(policy, normal(0))[0] > 0.05, shares(policy, normal(2))[1] > 0.05))
    for name, column in zip(("FAR", "FRR"), np.transpose(missed), strict=True):
        assert_no_step_is_miswired(column, f"{name} after review sheets")


def test_the_review_sheets_that_apply_writes_move_no_cut(folder):
    random = np.random.default_rng(0)
    folder.configure(SCORES_GATE.replace("scores.csv", "labels*.csv")).write("labels.csv", draw(random, 600))
    first = folder.gate().record
    for number in range(2):
        traffic, sheet = draw(random, 1500), folder.path / f"labels-{number}.csv"
        new = folder.write("new.csv", traffic[["score"]])
        assert folder.cli("apply", "g", new, "-o", folder.path / "out.csv", "--review", sheet).code == 0
        rows = pd.read_csv(sheet)
        folder.write(sheet.name, rows.assign(label=traffic["label"].to_numpy()[rows["row"] - 2]))
        gate = folder.gate()
    assert gate.record["operating_point"] == first["operating_point"]
    assert left_out(gate.record) == {"not_random": sum(len(pd.read_csv(path)) for path in folder.path.glob("labels-*"))}


def test_slices_too_small_for_cuts_of_their_own_do_not_break_the_promise(scores_project):
    """The small slices score higher, so the cuts that suit all rows together are too loose for them."""
    random, offsets = np.random.default_rng(1), {"large": 0.0, **{f"small {i}": 1.5 for i in range(6)}}
    sizes = np.array([0.7, *[0.05] * 6])
    samples = [draw(random, 1400).assign(slice=random.choice(list(offsets), 1400, p=sizes)) for _ in range(TRIALS)]
    samples = [rows.assign(score=rows["score"] + rows["slice"].map(offsets)) for rows in samples]
    gate, found = simulated(scores_project.add("per_slice = true"), samples)
    assert {one.verdict for one in found} == {"certified"}
    missed = [
        sizes @ [stats.norm.sf(one.policy.cuts_for(name).t_high - at) for name, at in offsets.items()] > 0.05
        for one in found
    ]
    assert_no_step_is_miswired(missed, "FAR with per_slice")
    rows = scores_project.read("scores.csv").query("label == 0")
    assert gate.record["operating_point"]["far"] == share(gate, "accept", rows["score"], slices=rows["slice"])
    assert "Within each of the slices large, the" in printed(scores_project)


@pytest.mark.parametrize("pairs_of_a_text", [5, 20])
def test_pairs_that_share_a_text_count_once_with_a_group_and_warn_without(folder, pairs_of_a_text):
    random, texts = np.random.default_rng(pairs_of_a_text), 200
    group = np.repeat(np.arange(texts), pairs_of_a_text)
    names = {"text_a": [f"text {number}" for number in group], "text_b": np.arange(len(group)).astype(str)}
    pairs = pd.DataFrame({**names, "label": group % 2, "group": group})

    def cosines():
        noise = 0.9 * random.normal(size=texts)[group] + 0.19**0.5 * random.normal(size=len(group))
        return (noise + 2 * (group % 2)) / 10

    folder.configure(VECTOR_PAIR_GATE).write("pairs.parquet", rows := vector_pairs(cosines(), random).join(pairs))
    gate = folder.gate()
    found = [certification(pairs.assign(score=cosines()), settings_of(gate.record)) for _ in range(TRIALS)]
    assert {gate.record["verdict"], *(one.verdict for one in found)} == {"certified"}
    missed = [shares(one.policy, normal(0) / 10)[0] > 0.05 for one in found]
    assert_no_step_is_miswired(missed, f"FAR with {pairs_of_a_text} pairs in a group")
    assert gate.record["negative_set"]["n"] == 100
    assert "each group counting once" in printed(folder)
    assert "rows_are_independent" not in printed(folder)
    folder.write("pairs.parquet", rows.drop(columns="group"))
    assert folder.gate().record["effective_share"] == pytest.approx(1 / pairs_of_a_text)
    assert "Add a `group` column" in printed(folder)
    assert "the real confidence is lower" in printed(folder)


def test_groups_do_not_flatter_an_error_target(scores_project):
    """Each group has one positive and nine negatives. One row of each class would make that half and half."""
    random, label = np.random.default_rng(2), (np.arange(12_000) % 10 == 0).astype(int)
    rows = pd.DataFrame({"label": label, "group": np.arange(12_000) // 10})
    samples = [rows.assign(score=random.normal(size=12_000) + 4.5 * label) for _ in range(TRIALS)]
    scores_project.add("target = { error = 0.05 }").write("scores.csv", samples[-1])
    settings = settings_of(scores_project.calibrate())
    found = [certification(rows, settings) for rows in samples]
    missed = [true_error(one.policy, 0.1, 4.5) > one.operating_point.error_bound for one in found]
    assert_no_step_is_miswired(missed, "error with groups")
    assert "where 10% of the rows are positives" in printed(scores_project)


@pytest.mark.parametrize(("prevalence", "setting"), [(0.3, " }\nprevalence = 0.3"), (0.1, ", prevalence = 0.1 }")])
def test_an_error_target_holds_at_the_stated_prevalence(scores_project, prevalence, setting):
    random = np.random.default_rng(3)
    scores_project.add("target = { error = 0.05 }").write("scores.csv", draw(random, 4000, shift=3.5)[:3998])
    positives = scores_project.gate().record["positive_set"]["n"]
    assert f"where {round(100 * positives / 3998, 1):g}% of the rows are positives" in printed(scores_project)
    _, found = simulated(scores_project.edit(" }", setting), [draw(random, 4000, shift=3.5) for _ in range(TRIALS)])
    certified = [one.verdict == "certified" for one in found]
    missed = [one.verdict == "certified" and true_error(one.policy, prevalence, 3.5) > 0.05 for one in found]
    assert_no_step_is_miswired(missed, f"error at a prevalence of {prevalence}")
    assert np.mean(certified) > 0.6
    assert f"where {prevalence:.0%} of the rows are positives" in printed(scores_project)


@pytest.mark.parametrize(("rows", "prevalence"), [(4000, 0.05), (2000, 0.1), (1500, 0.5)])
def test_an_error_target_certifies_rare_positives_and_its_bound_holds(scores_project, rows, prevalence):
    random = np.random.default_rng(rows)
    samples = [draw(random, rows, prevalence, shift=3.5) for _ in range(TRIALS)]
    _, found = simulated(scores_project.add("target = { error = 0.05 }"), samples)
    missed = [true_error(one.policy, prevalence, 3.5) > one.operating_point.error_bound for one in found]
    # Where the target places the cut, a bound below the target would be picked for being low.
    assert min(one.operating_point.error_bound for one in found) >= 0.05
    assert_no_step_is_miswired(missed, f"error bound with {prevalence} positives")
    assert np.mean([one.verdict == "certified" for one in found]) > 0.7


def test_labelling_the_advised_number_in_one_go_certifies_and_keeps_the_guarantee(scores_project):
    random, larger = np.random.default_rng(5), []
    samples = [draw(random, 600, 0.08, shift=3.5) for _ in range(40)]
    _, found = simulated(scores_project.add("target = { error = 0.05 }"), samples)
    advice = printed(scores_project)
    for rows, first in zip(samples, found, strict=True):
        needed = first.labels_needed
        assert first.verdict == "provisional"
        assert 1 < needed.positives < needed.positives_advised
        assert needed.negatives > needed.positives
        more = draw(random, needed.positives_advised + needed.negatives_advised, 0.08, shift=3.5)
        larger.append(pd.concat([rows, more]))
    _, found = simulated(scores_project, larger)
    certified = [one.verdict == "certified" for one in found]
    missed = [one.verdict == "certified" and true_error(one.policy, 0.08, 3.5) > 0.05 for one in found]
    assert_no_step_is_miswired(missed, "error after the advised labels")
    assert np.mean(certified) > 0.9
    assert "carry no guarantee" in advice
    assert "in one go" in advice


@pytest.mark.slow
def test_headroom_keeps_far_up_to_the_growth_limit_and_its_absence_is_priced(pool_project):
    def units(rows):
        vectors = np.stack(rows["vector"])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    strangers, missed, within = units(clustered(20_000, range(20, 200), seed=77)), [], []
    grown = (strangers @ units(pd.concat([pool_rows(), pool_rows(96, seed=9)])).T).max(axis=1)
    pool_project.add("beta = 20\nheadroom = false")
    for seed in range(40):
        pool_project.write("queries.parquet", query_rows(600, seed=100 + seed))
        plain = pool_project.gate()
        expected = printed(pool_project).partition("At the growth limit, 1.25 times that size")[2]
        within.append(share(plain, "accept", grown) <= float(expected.partition("(bound ")[2].partition("%")[0]) / 100)
        missed.append(share(pool_project.edit("= false", "= true").gate(), "accept", grown) > 0.05)
        pool_project.edit("= true", "= false")
    assert_no_step_is_miswired(missed, "FAR at the growth limit, with headroom")
    assert_no_step_is_miswired(~np.array(within), "the printed FAR bound at the growth limit")
    assert "Set headroom = true" in expected


def test_mined_pairs_are_a_random_draw_and_certify_only_for_their_own_kind(text_project):
    def mined(name, count, seed):
        sheet = text_project.path / name
        assert text_project.cli("mine", "dedup", "-o", sheet, "-n", count, "--seed", seed, "--from", corpus).code == 0
        return pd.read_csv(sheet)

    def key(rows):
        return list(map(frozenset, zip(rows["text_a"], rows["text_b"], strict=True)))

    pairs = pd.read_csv(EXAMPLE / "pairs.csv")[100:400]
    corpus = text_project.write("corpus.csv", pd.concat([pairs["text_a"], pairs["text_b"]]).to_frame("text"))
    text_project.edit('"pairs.csv"', '"pairs*.csv"').gate("dedup")
    every = mined("every.csv", 10_000, 0)
    text_project.cli("apply", "dedup", text_project.path / "every.csv", "-o", text_project.path / "scored.csv")
    scores = pd.Series(text_project.read("scored.csv")["score"].to_numpy(), key(every))
    assert scores.index.is_unique
    drawn = pd.concat([scores[key(mined(f"draw{seed}.csv", 40, seed))] for seed in range(1, 9)])
    assert stats.ks_2samp(drawn, scores).pvalue > 0.05

    # The labels follow the scores with some noise, as people's would.
    truth = (scores + np.random.default_rng(0).normal(0, 0.1, len(scores)) > scores.median()).astype(int)
    sheet = mined("pairs-mined.csv", 200, 9)
    text_project.write("pairs-mined.csv", sheet.assign(label=truth[key(sheet)].to_numpy()))
    assert left_out(text_project.gate("dedup").record) == {"not_random": 200}
    gate = text_project.edit('kind = "pair"', 'kind = "pair"\ncertify_on = ["mined"]').gate("dedup")
    assert gate.record["verdict"] == "certified"
    assert left_out(gate.record) == {"other_population": 100}
    assert share(gate, "reject", scores[truth == 1]) <= 0.05
    assert share(gate, "accept", scores[truth == 0]) <= 0.05
    assert "mined rows, not all traffic" in text_project.cli("show", "dedup").out
    assert set(key(mined("rest.csv", 10_000, 9))) == set(scores.index) - set(key(sheet))
