"""Which labelled rows certify: sheets, mirrors, groups and blanks."""

import numpy as np
import pandas as pd
import pytest

from gatecal.record.schema import Record
from gatecal.stages.scores import record_rows
from gatecal.store.artifacts import Store
from tests.helpers import VECTOR_PAIR_GATE, cli, left_out, score_rows, vector_pairs


@pytest.fixture
def pairs(folder):
    rows = score_rows(30, shift=8)
    names = {f"text_{side}": [f"{side} {number}" for number in range(60)] for side in "ab"}
    rows = vector_pairs(rows["score"] / 20, np.random.default_rng(0)).assign(**names, label=rows["label"])
    folder.configure(VECTOR_PAIR_GATE).write("pairs.parquet", rows)
    return rows


def mirrored(rows):
    return rows.rename(columns={"text_a": "text_b", "text_b": "text_a", "vector_a": "vector_b", "vector_b": "vector_a"})


@pytest.mark.parametrize("dropped", [[], ["text_a", "text_b"]], ids=["by text", "by vector"])
def test_a_mirror_is_a_repeat(folder, pairs, dropped):
    folder.write("pairs.parquet", pd.concat([pairs, mirrored(pairs)]).drop(columns=dropped))
    record = folder.gate().record
    assert (record["verdict"], left_out(record)) == ("provisional", {"repeated": 60})
    assert record["operating_point"]["far_bound"] == pytest.approx(0.0950, abs=1e-4)


def test_a_mirror_with_the_other_label_or_a_second_stage_stays(folder, pairs):
    folder.write("pairs.parquet", pd.concat([pairs, mirrored(pairs[:5]).assign(label=0)]))
    assert left_out(folder.gate().record) == {}
    folder.add('second_stage = { column = "judge" }')
    folder.write("pairs.parquet", pd.concat([pairs, mirrored(pairs)]).assign(judge=0.5))
    assert left_out(folder.gate().record) == {}
    assert "rows_are_independent" in folder.cli("show", "g").out


@pytest.mark.parametrize(
    ("reason", "counts"),
    [
        ("between the cuts", False),
        ("near neighbours in the corpus", False),
        ("a negative whose score rose by 0.120", False),
        ("looked odd to me", False),
        (" Drawn at random from traffic", True),
        ("", True),
    ],
)
def test_a_sheets_reason_tells_whether_its_rows_certify(scores_project, reason, counts):
    sheet = score_rows(20, seed=1).assign(review_reason=reason)
    scores_project.write("scores.csv", pd.concat([score_rows(), sheet]))
    record = scores_project.gate().record
    assert record["positive_set"]["n"] == 300 + 20 * counts
    assert record["excluded"]["not_random"] == 40 * (not counts)


def test_a_sheet_alone_certifies_only_when_that_is_asked_for(folder):
    sheet = folder.write("sheet.csv", score_rows().assign(review_reason="between the cuts"))
    refused, named = cli("calibrate", sheet), cli("calibrate", sheet, "--certify-on", "escalated")
    assert refused.code == 1
    assert "--certify-on" in refused.err
    assert named.code == 0
    assert "escalated rows, not all traffic" in named.out
    old = folder.write("old.csv", score_rows().assign(review_reason="near neighbours in the corpus"))
    assert "the closest of the mined pairs" in cli("calibrate", old, "--certify-on", "mined").out


def test_a_row_that_was_checked_again_replaces_its_label(folder, pairs):
    again = pd.concat([pairs[30:34], mirrored(pairs[34:36])]).assign(label=1, review_reason="between the cuts")
    folder.write("pairs-1.parquet", again)
    record = folder.gate().record
    assert (record["positive_set"]["n"], record["negative_set"]["n"], record["tallies"]["rechecked"]) == (36, 24, 6)
    assert left_out(record) == {"not_random": 6}
    folder.write("pairs-2.parquet", again[:1].assign(label=0))
    assert left_out(folder.gate().record) == {"not_random": 7, "conflicting": 1}


def test_a_sheet_leaves_the_split_alone_and_a_split_parts_no_group(scores_project):
    rows = score_rows(600, shift=1).assign(judge=score_rows(600, shift=4, seed=5)["score"])
    scores_project.edit("scores.csv", "scores*.csv").add('second_stage = { column = "judge" }').write(
        "scores.csv", rows
    )
    before = scores_project.gate().record["operating_point"]
    scores_project.write("scores-1.csv", rows[550:650].assign(score=0.5, review_reason="between the cuts"))
    assert scores_project.gate().record["operating_point"] == before
    (scores_project.path / "scores-1.csv").unlink()
    scores_project.write("scores.csv", rows.assign(group=np.arange(1200) % 300, slice=np.arange(1200) % 300))
    record = scores_project.gate().record
    sides = record_rows(Store(scores_project.store), Record.of(record)).rows.groupby("slice")["trains"]
    assert left_out(record) == {"same_group": 600}
    assert (sides.size() == 2).all()
    assert (sides.nunique() == 1).all()


def test_a_draw_from_traffic_passes_over_no_text_for_having_been_escalated(text_project):
    traffic = text_project.read("pairs.csv")[["text_a"]].rename(columns={"text_a": "text"})
    text_project.edit('"queries.csv"', '"queries*.csv"').add('traffic = "traffic.csv"').write("traffic.csv", traffic)
    text_project.write("queries-1.csv", traffic[:50].assign(label=0, review_reason="between the cuts"))
    text_project.cli("mine", "router", "-o", text_project.path / "drawn.csv")
    assert set(text_project.read("drawn.csv")["text"]) == set(traffic["text"])


def test_where_rows_may_recur_each_sheet_is_a_draw_of_its_own(text_project):
    traffic = text_project.read("pairs.csv")[["text_a"]].rename(columns={"text_a": "text"})
    text_project.edit('"queries.csv"', '"queries*.csv"').add('repeats = "keep"').write("traffic.csv", traffic)
    for name in ("queries-1.csv", "queries-2.csv"):
        text_project.cli(
            "mine", "router", "-o", text_project.path / name, "-n", 20, "--from", text_project.path / "traffic.csv"
        )
        text_project.write(name, text_project.read(name).assign(label=0))
    assert len(set(text_project.read("queries-1.csv")["text"]) & set(text_project.read("queries-2.csv")["text"])) < 10


@pytest.mark.parametrize("command", ["calibrate", "run"])
def test_blank_texts_are_left_out_and_block_only_above_five_percent(text_project, command):
    def with_blanks(count):
        rows = whole.assign(text_a=whole["text_a"].mask(whole.index == 0, " "))
        path = text_project.write(
            "pairs.csv", rows.assign(text_b=rows["text_b"].mask(rows.index.isin(range(1, count))))
        )
        return cli("calibrate", path) if command == "calibrate" else text_project.cli("run", "dedup")

    whole = text_project.read("pairs.csv")
    text_project.write("pairs.csv", whole[5:])
    expected, result = text_project.gate("dedup").record, with_blanks(5)
    assert result.code == 0
    assert "5 with a blank text" in result.out
    assert "rows 2, 3, 4, 5, 6" in result.out
    record = text_project.gate("dedup").record
    assert left_out(record) == {"blank": 5}
    assert record["operating_point"] == expected["operating_point"]
    blocked = with_blanks(6)
    assert blocked.code == 2
    assert "6.0% of the rows" in blocked.err


def test_a_pools_blank_items_are_left_out_and_named(text_project):
    pool, expected = text_project.read("faq.csv"), text_project.gate("router").record["id"]
    text_project.write("faq.csv", pd.concat([pool, pd.DataFrame({"id": ["x", "y"], "answer": "none"})]))
    result = text_project.cli("run", "router")
    assert result.code == 0
    assert expected in result.out
    assert "faq.csv: rows 182, 183: the text is empty" in result.out
