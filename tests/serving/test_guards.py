"""What is never accepted, whatever its score; and that a record says no more than is served."""

import enum
import re

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, GatecalError, StaleGateWarning
from tests.helpers import EXAMPLE, cli, pool_rows, query_rows, score_rows

UNREADABLE = [
    ("ร้านเปิดกี่โมง", "ฉันทำกุญแจหาย"),
    ("ร้านเปิดกี่โมง 2024?", "ฉันทำกุญแจหาย 2024?"),
    ("我的猫", "我的狗"),
    ("🐶🐱", "🚗🚕"),
    ("🐶!!!", "🚗!!!"),
    ("\u200b", "\u200c"),
    ("fix a bike", "🚲"),
]
READABLE = [("please fix my bike 🙂", "please fix my bike"), ("naïve café in 東京", "naive cafe in 東京"), ("?", "?")]
LONG = "The committee met again and talked. " * 60


def applied(project, gate, rows):
    result = project.cli("apply", gate, project.write("new.csv", rows), "-o", project.path / "out.parquet")
    assert result.code == 0, result.err
    return project.read("out.parquet")


@pytest.mark.parametrize("prefix", ["", "Represent this sentence for retrieval: "])
def test_unknown_tokens_are_escalated_counted_and_named(text_project, prefix):
    odd = pd.DataFrame(UNREADABLE, columns=["text_a", "text_b"]).assign(label=[1, 0, 0, 0, 0, 0, 0])
    text_project.edit("[models.minilm]", f'[models.minilm]\nquery_prefix = "{prefix}"')
    text_project.write("pairs.csv", pd.concat([text_project.read("pairs.csv"), odd]))
    record = text_project.calibrate("dedup")
    assert record["operating_point"]["t_high"] < 1
    assert "7 rows (pairs.csv: rows 102, 103, 104, 105, 106 and 2 more)" in text_project.cli("show", "dedup").out
    rows = applied(text_project, "dedup", pd.DataFrame(UNREADABLE + READABLE, columns=["text_a", "text_b"]))
    assert rows["reason"].eq("unreadable").tolist() == [True] * 7 + [False] * 3
    assert set(rows["action"][:7]) == {"escalate"}
    assert set(rows["action"][-2:]) == {"accept"}
    found = text_project.cli("explain", "dedup", *UNREADABLE[3], "--json").json
    assert found["action"] == "escalate"
    assert "unknown tokens" in found["reason"]


def test_an_unreadable_query_is_escalated_even_where_the_pool_holds_its_like(text_project):
    item = pd.DataFrame([{"id": "x", "text": UNREADABLE[0][0], "answer": "hours"}])
    text_project.write("faq.csv", pd.concat([text_project.read("faq.csv"), item]))
    text_project.calibrate("router")
    (row,) = applied(text_project, "router", pd.DataFrame({"text": [UNREADABLE[0][1]]})).itertuples()
    assert (row.score, row.action, row.reason) == (pytest.approx(1), "escalate", "unreadable")


def test_a_records_rates_are_those_of_apply_and_it_says_when_they_need_the_guards(text_project):
    long = [{"text_a": f"{LONG}{i} yes", "text_b": f"{LONG}{i} no", "label": i % 2} for i in range(24)]
    odd = [{"text_a": "🐶" * i, "text_b": "🚗", "label": i % 2} for i in range(1, 9)]
    rows = pd.concat([pd.read_csv(EXAMPLE / "pairs.csv")[:240], pd.DataFrame(long + odd)])
    text_project.write("pairs.csv", rows)
    record, decided = text_project.calibrate("dedup"), applied(text_project, "dedup", rows)
    accepted, positive, point = decided["action"] == "accept", decided["label"] == "1", record["operating_point"]
    assert record["verdict"] == "certified"
    assert record["coverage"] == accepted.mean() > 0.1
    assert (point["far"], point["frr"]) == (
        accepted[~positive].mean(),
        (decided["action"][positive] == "reject").mean(),
    )
    assert "It takes escalating the rows" in text_project.cli("show", "dedup").out
    assert "escalate truncated and unreadable" in text_project.cli("export", "dedup", "--to", "faiss").err
    with pytest.warns(StaleGateWarning, match="truncated="):
        Gate(record).decide(1.0)
    assert Gate(record).decide(1.0, unreadable=True).action == "escalate"


@pytest.mark.parametrize(
    ("settings", "sign", "possible", "impossible"),
    [
        ('metric = "cosine"', 1, [0.9, 1.0000001], [1.01, 1.7, 100]),
        ('metric = "cosine"\nlower_is_better = true', -1, [0.1, -1e-7], [-0.7]),
        ('metric = "euclidean"', -1, [0.0], [-0.7]),
        ('metric = "dot"', 1, [1.7, 100], []),
        ("", 1, [1.7, 100], []),
    ],
)
def test_a_score_that_the_metric_cannot_give_is_not_accepted(scores_project, settings, sign, possible, impossible):
    scores_project.add(settings).write("scores.csv", score_rows().eval(f"score = 0.5 + {sign} * (score - 1) / 10"))
    gate, scores = scores_project.gate(), possible + impossible
    expected = ["accept"] * len(possible) + ["escalate"] * len(impossible)
    assert [gate.decide(score).action for score in scores] == list(gate.decide_many(scores)) == expected
    assert applied(scores_project, "g", pd.DataFrame({"score": scores}))["action"].tolist() == expected
    for score in impossible:
        assert "out of range" in scores_project.cli("explain", "g", score).out


def test_labelled_scores_outside_their_declared_metric_are_named(scores_project):
    record = scores_project.add('metric = "cosine"').gate().record
    assert record["tallies"]["out_of_range"] == (score_rows()["score"] > 1.002).sum()
    assert "that the cosine metric cannot give" in scores_project.cli("show", "g").out


class Plan(enum.Enum):
    SMALL = 3


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ([3, 7], [3, 3.0, np.int64(3), np.float32(3), "3", " 3 ", Plan.SMALL]),
        ([3.0, 7.0], [3, 3.0, "3"]),
        ([True, False], [True, np.True_, "true"]),
        (["café", "bar"], ["cafe\u0301", "café".encode()]),
    ],
)
def test_a_slice_is_found_by_the_value_that_the_file_held(scores_project, written, given):
    high = score_rows(seed=1).assign(slice=written[1]).eval("score = score + 6")
    scores_project.add("per_slice = true").write("scores.csv", pd.concat([score_rows().assign(slice=written[0]), high]))
    gate = scores_project.gate()
    assert gate.decide(3.0).action == "escalate"
    assert gate.decide(3.0, slice=written[1]).action == "reject"
    assert {gate.decide(3.0, slice=value).action for value in given} == {"accept"}
    assert set(gate.decide_many([3.0] * len(given), slices=given)) == {"accept"}
    assert list(gate.decide_many([3.0, 3.0], slices=np.array(written))) == ["accept", "reject"]


@pytest.mark.parametrize("statistic", ["support", "first_contact", "entropy"])
def test_fewer_neighbours_than_calibrated_are_refused(pool_project, statistic):
    gate, pool = pool_project.add(f'statistic = "{statistic}"\nbeta = 12').gate(), pool_rows()[:20]
    vectors = np.stack(pool["vector"])
    similarities = np.linspace(0.9, 0.5, 20)

    def score(count, similarities=similarities):
        more = {"answers": list(pool["answer"][:count]), "query": vectors[0], "vectors": vectors[:count]}
        return gate.score_neighbours(similarities[:count], **more)

    with pytest.raises(GatecalError, match="20 nearest items, and 5 were given"):
        score(5)
    assert np.isfinite(score(20))
    assert np.isnan(score(20, np.where(similarities > 0.7, similarities, np.nan)))


def test_ratio_needs_only_the_neighbours_up_to_its_rival(pool_project):
    gate = pool_project.add('statistic = "ratio"').gate()
    assert gate.score_neighbours([0.9, 0.8, 0.5], answers=["a", "a", "b"]) == pytest.approx(0.8)
    with pytest.raises(GatecalError, match="20 nearest"):
        gate.score_neighbours([0.9, 0.8], answers=["a", "a"])


def test_uncounted_wrong_answers_are_said_to_be_so(pool_project):
    pool_project.add("target = { error = 0.1 }").write("queries.parquet", query_rows(1500))
    pool_project.gate()
    assert "10% of accepted rows are wrong" in pool_project.cli("show", "g").out
    for rows in (query_rows(1500).drop(columns="answer"), query_rows(1500).assign(answer=["", "topic 1"] * 1500)):
        pool_project.write("queries.parquet", rows)
        pool_project.calibrate()
        said = pool_project.cli("show", "g").out
        assert "accepted rows are wrong" not in said
        assert "wrong answers go uncounted" in said
        assert "Wrong answers are not counted" in said
        assert "may still get the wrong answer" in said
        assert "answers_are_judged" in said


def test_a_gate_that_accepts_nothing_says_so(scores_project):
    scores_project.write("scores.csv", pd.concat([score_rows(), pd.DataFrame({"score": [9.0] * 20, "label": 0})]))
    result = scores_project.cli("run")
    assert result.code == 0
    assert "g: certified" in result.out
    assert "The gate accepts nothing" in result.out


@pytest.mark.parametrize(("offset", "scale"), [(0.999, 1e-4), (0, 1e-9), (1e7, 1), (0, 1)])
def test_every_printed_cut_decides_each_labelled_row_like_the_record(scores_project, offset, scale):
    rows = score_rows().assign(score=lambda rows: offset + scale * rows["score"])
    point = scores_project.gate().record["operating_point"]
    near = np.array([point["t_low"], point["t_high"]])[:, None] + [-1e-6, 1e-6]  # rows that place no cut count too
    sheet = pd.DataFrame({"score": offset + scale * near.ravel(), "label": 1, "review_reason": "between the cuts"})
    path = scores_project.write("scores.csv", rows := pd.concat([rows, sheet]))
    gate, page = scores_project.gate(), scores_project.path / "page.html"
    scores_project.cli("report", "g", "-o", page)
    reason = gate.decide(offset + scale).reason.replace("the cuts ", "score < ").replace(" and ", " score >= ")
    for text in (cli("calibrate", path).out, page.read_text().replace("&gt;", ">").replace("&lt;", "<"), reason):
        high, low = (float(re.search(rf"score {sign} ([-+.\de]+)", text)[1]) for sign in (">=", "<"))
        copied = np.select([rows["score"] >= high, rows["score"] < low], ["accept", "reject"], "escalate")
        assert list(copied) == list(gate.decide_many(rows["score"]))
