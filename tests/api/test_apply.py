"""`apply`, `explain` and `mine`."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import softmax

from gatecal.record.schema import Record
from gatecal.stages.scores import record_rows
from gatecal.store.artifacts import Store
from tests.helpers import example, left_out, pool_rows, query_rows

AWKWARD = ["=1+1", "'=1+1", "@home", "-5 degrees", "</script><b>", "[red]\x1b[2J"]


def applied(project, gate, name, *options):
    result = project.cli("apply", gate, project.path / name, "-o", project.path / "out.parquet", *options)
    assert result.code == 0, result.err
    return project.read("out.parquet")


@pytest.mark.parametrize(("gate", "name"), [("dedup", "pairs.csv"), ("router", "queries.csv")])
def test_apply_gives_calibrations_own_scores_in_the_files_order(text_project, monkeypatch, gate, name):
    record = text_project.calibrate(gate)
    monkeypatch.setattr("gatecal.sources.columns.batches.BATCH_ROWS", 37)
    rows = applied(text_project, gate, name)
    assert sorted(rows["score"]) == sorted(record_rows(Store(text_project.store), Record.of(record)).scores)
    assert rows["label"].astype(int).tolist() == text_project.read(name)["label"].tolist()
    assert (rows["action"] == "accept").mean() == record["coverage"]


def test_truncated_and_empty_texts_are_not_accepted(text_project):
    opening, pairs = "The committee met again and talked. " * 60, text_project.read("pairs.csv")
    long = {"text_a": opening + "It agreed.", "text_b": opening + "It refused.", "label": 1}
    text_project.write("pairs.csv", pd.concat([pairs, pd.DataFrame([long])]))
    assert text_project.calibrate("dedup")["tallies"]["truncated"] == 1
    assert "truncated a text in 1 rows" in text_project.cli("show", "dedup").out
    text_project.write(
        "new.csv", pd.DataFrame([long, {"text_a": "", "text_b": "", "label": 1}, {"text_a": "same", "text_b": "same"}])
    )
    rows = applied(text_project, "dedup", "new.csv")
    assert rows["score"][0] == pytest.approx(1)
    assert rows[["action", "reason"]].to_numpy().tolist() == [
        ["escalate", "truncated"],
        ["escalate", "no score"],
        ["accept", "past the cut"],
    ]
    text_project.edit('kind = "pair"', 'kind = "pair"\nallow_truncated = true').calibrate("dedup")
    assert applied(text_project, "dedup", "new.csv")["action"][0] == "accept"


def test_bad_vectors_escalate_and_a_stale_gate_is_refused(pool_project):
    pool_project.calibrate()
    pool_project.write(
        "new.parquet",
        pd.DataFrame({"vector": [np.zeros(24), np.full(24, np.nan), pool_rows()["vector"][0].astype(float)]}),
    )
    assert applied(pool_project, "g", "new.parquet")["action"].tolist() == ["escalate", "escalate", "accept"]
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(500, seed=9)]))
    pool_project.write("added.parquet", pool_rows(500, seed=9)[:5][["vector"]])
    assert (applied(pool_project, "g", "added.parquet")["score"].astype(float) < 0.99).all()  # it holds on its own pool
    assert (applied(pool_project, "g", "added.parquet", "--allow-stale")["score"].astype(float) > 0.99).all()
    pool_project.edit('revision = "1"', 'revision = "2"')
    assert (
        pool_project.cli("apply", "g", pool_project.path / "new.parquet", "-o", pool_project.path / "x.csv").code == 1
    )
    assert applied(pool_project, "g", "new.parquet", "--allow-stale")["action"].tolist() == [
        "escalate",
        "escalate",
        "accept",
    ]
    assert (
        pool_project.cli(
            "apply", "g", pool_project.path / "new.parquet", "-o", pool_project.path / "new.parquet", "--allow-stale"
        ).code
        == 2
    )


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_a_review_sheet_keeps_texts_as_text_and_reads_back_in(text_project, suffix):
    from gatecal.sources.read import read_table

    text_project.edit('data = "pairs.csv"', 'data = "pairs.csv"\ncolumns = { text_a = 1, text_b = 2 }').calibrate(
        "dedup"
    )
    text_project.write("new.csv", pd.DataFrame({"text_a": AWKWARD[:5], "text_b": ""}))
    sheet = text_project.path / f"sheet.{suffix}"
    applied(text_project, "dedup", "new.csv", "--review", sheet)
    if suffix == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(sheet).active["B"]} == {"s"}
    elif suffix != "jsonl":
        assert not pd.read_csv(sheet, sep=None, engine="python")["text_a"].str.match(r"[=+\-@]").any()
    with text_project.edit("pairs.csv", sheet.name).workspace() as workspace:
        assert set(read_table(workspace.project.labels_table("dedup")).frame["text_a"]) == set(AWKWARD[:5])


def test_explain_a_score(scores_project):
    rows, record = scores_project.read("scores.csv"), scores_project.calibrate()
    found = scores_project.cli("explain", "g", "-0.5", "--json").json
    shares = (rows["score"] >= -0.5).groupby(rows["label"]).mean()
    assert (found["action"], found["record"]) == ("reject", record["id"])
    assert (found["negatives_above"], found["positives_above"]) == pytest.approx(tuple(shares))


def test_explain_texts_shows_neighbours_as_plain_text(text_project):
    text_project.write(
        "faq.csv",
        pd.concat(
            [text_project.read("faq.csv"), pd.DataFrame({"text": AWKWARD, "id": list("abcdef"), "answer": "odd"})]
        ),
    )
    record = text_project.edit("headroom = true", 'statistic = "support"').calibrate("router")
    found = text_project.cli("explain", "router", "Where is my order right now?", "--json").json
    assert found["action"] == "accept"
    assert found["neighbours"][0]["answer"] == "track_order"
    similarities, weights = ([item[name] for item in found["neighbours"]] for name in ("similarity", "weight"))
    assert weights == pytest.approx(softmax(record["attention"]["beta"] * np.array(similarities)))
    printed = text_project.cli("explain", "router", AWKWARD[5]).out
    assert r"[red]\x1b[2J" in printed
    assert "</script><b>" in printed
    assert "\x1b" not in printed


def test_mined_pairs_are_new_and_unlabelled_and_read_back_in(text_project):
    pairs, sheet = text_project.read("pairs.csv"), text_project.path / "pairs-mined.csv"
    text_project.write(
        "pairs.csv", pairs.assign(label=pairs["label"].map({1: "same", 0: "other"})).rename(columns={"text_a": "left"})
    )
    text_project.edit(
        '"pairs.csv"', '"pairs*.csv"\ncolumns = { text_a = "left" }\npositive = "same"\nnegative = "other"'
    )
    assert text_project.cli("mine", "dedup", "-o", sheet, "-n", 30).code == 0
    mined = pd.read_csv(sheet)
    assert len(mined) == 30
    assert mined["label"].isna().all()
    assert text_project.cli("mine", "dedup", "-o", sheet).code == 2
    text_project.write(sheet.name, mined.assign(label=0))
    record = text_project.calibrate("dedup")
    assert record["negative_set"]["n"] == (pairs["label"] == 0).sum()
    assert left_out(record) == {"not_random": 30}


def test_mined_queries_are_a_seeded_draw_from_traffic(text_project):
    def draw(name, *options):
        assert text_project.cli("mine", "router", "-o", text_project.path / name, "-n", 20, *options).code == 0
        return text_project.read(name)["text"].tolist()

    traffic = pd.concat([text_project.read("queries.csv")["text"], text_project.read("pairs.csv")["text_a"]])
    text_project.add('traffic = "traffic.csv"').write("traffic.csv", traffic.to_frame("text"))
    first = draw("a.csv")
    assert first == draw("b.csv") != draw("c.csv", "--seed", 1)
    assert set(first) <= set(text_project.read("pairs.csv")["text_a"])


def test_apply_keeps_no_more_than_a_batch_in_memory(pool_project, monkeypatch):
    import tracemalloc

    def peak(rows):
        pool_project.write("new.parquet", query_rows(rows))
        tracemalloc.start()
        pool_project.cli("apply", "g", pool_project.path / "new.parquet", "-o", pool_project.path / "out.csv")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    pool_project.calibrate()
    monkeypatch.setattr("gatecal.sources.columns.batches.BATCH_ROWS", 500)
    peak(500)
    assert peak(5000) < 1.5 * peak(500)


def test_a_review_sheet_shows_the_answer_that_would_be_served(text_project):
    text_project.write("queries.csv", example("queries"))
    text_project.edit("headroom = true", 'statistic = "learned"\ntarget = { error = 0.05 }').calibrate("router")
    out, review = text_project.path / "out.csv", text_project.path / "review.csv"
    text_project.cli("apply", "router", text_project.path / "queries.csv", "-o", out, "--review", review)
    sheet = pd.read_csv(review).set_index("row")
    assert sheet["served_answer"].equals(pd.read_csv(out).set_index("row")["served_answer"][sheet.index])
    assert (sheet["served_answer"] != sheet["nearest_answer"]).any()
