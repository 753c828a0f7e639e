"""`gatecal.calibrate`, its result and `gatecal.compare`."""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import gatecal
from gatecal import Gate, GatecalError
from tests.helpers import (
    EXAMPLE,
    ROOT,
    example,
    letters,
    pool_rows,
    query_rows,
    require_torch,
    score_rows,
)


def as_polars(frame):
    import polars

    return polars.from_pandas(frame)


def as_arrow(frame):
    import pyarrow

    return pyarrow.Table.from_pandas(frame)


FORMS = {
    "pandas": lambda frame: frame.sample(frac=1, random_state=0),
    "polars": as_polars,
    "lazy polars": lambda frame: as_polars(frame).lazy(),
    "arrow": as_arrow,
    "columns": lambda frame: {name: values.to_numpy() for name, values in frame.items()},
    "rows": lambda frame: frame.to_dict("records"),
    "booleans": lambda frame: frame.astype({"label": bool}),
    "floats": lambda frame: frame.astype({"label": float}),
    "categories": lambda frame: frame.assign(label=frame["label"].map({1: "yes", 0: "no"}).astype("category")),
    "nullable": lambda frame: frame.convert_dtypes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_gives_the_record_that_a_project_gives(scores_project, form):
    assert gatecal.calibrate(FORMS[form](score_rows())).record["id"] == scores_project.calibrate()["id"]


def test_texts_give_the_record_that_run_gives(text_project):
    text_project.configure(
        '[gates.p]\nkind = "pair"\ndata = "pairs.csv"\n[pools.faq]\ndata = "faq.csv"\n[gates.q]\nkind = "pool"\n'
        'pool = "faq"\ndata = "queries.csv"\nstatistic = "support"\ntarget = { error = 0.2 }\n'
    )
    pairs, queries, pool = (text_project.read(f"{name}.csv") for name in ("pairs", "queries", "faq"))
    results = gatecal.calibrate(pairs), gatecal.calibrate(queries, pool=pool, error=0.2, statistic="support")
    assert [result.record["id"] for result in results] == [
        run.record for run in gatecal.Project(text_project.file).run().gates
    ]


def test_vector_columns_as_lists_or_as_one_matrix(pool_project):
    queries, pool = query_rows(), pool_rows()
    model = {"backend": "vectors", "name": "clusters", "revision": "1"}
    matrix = {"vector": np.stack(pool["vector"]), "answer": pool["answer"]}
    assert gatecal.calibrate(queries, pool=matrix, model=model).record["id"] == pool_project.calibrate()["id"]
    assert gatecal.calibrate(queries, pool=pool).record["auc"] == pool_project.calibrate()["auc"]


def test_no_dagster_is_started_and_no_file_is_left(tmp_path):
    program = (
        "import sys, gatecal; r = gatecal.calibrate({'score': range(200), 'label': [0] * 100 + [1] * 100})\n"
        "r.rows, r.gate.decide(3), r.grade(5), r._repr_html_()\n"
        "assert not {'dagster', 'great_expectations', 'faiss', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("on_disk", [False, True])
def test_vectors_are_cached_between_calls(tmp_path, on_disk):
    seen, pairs = [], example("pairs")

    def embed(texts):
        seen.extend(texts)
        return letters(texts)

    cache = tmp_path if on_disk else None
    gatecal.calibrate(pairs[:500], embed=embed, cache=cache)
    gatecal.calibrate(pairs, embed=embed, far=0.1, cache=cache)
    assert seen.count(pairs["text_a"][0]) == seen.count(pairs["text_a"][700]) == 1


def test_a_function_that_was_edited_in_the_notebook_is_not_served_old_vectors():
    def version(swap):
        return lambda texts: letters([text.replace("Health", swap) for text in texts])

    first, second = (gatecal.calibrate(example("pairs"), embed=version(swap)).rows for swap in ("Health", "zzzzzz"))
    assert first["score"][0] != second["score"][0]


@pytest.mark.slow
@pytest.mark.xdist_group("encoders")
def test_a_sentence_transformer_and_a_langchain_model_embed_as_they_do_themselves():
    require_torch()
    from langchain_core.embeddings import Embeddings
    from sentence_transformers import SentenceTransformer

    class Asymmetric(Embeddings):
        def embed_documents(self, texts):
            return letters([f"passage {text}" for text in texts]).tolist()

        def embed_query(self, text):
            return letters([f"question {text}"])[0].tolist()

    def top1(queries, items):
        queries, items = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, items))
        return (queries @ items.T).max(axis=1)

    model, own = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), Asymmetric()
    queries, pool = example("queries")[-150:], example("faq")
    asked, items = queries["text"].tolist(), pool["text"].tolist()
    for embed, expected in (
        (model, top1(model.encode(asked), model.encode(items))),
        (own, top1(np.array([*map(own.embed_query, asked)]), np.array(own.embed_documents(items)))),
    ):
        result = gatecal.calibrate(queries, pool=pool, embed=embed)
        assert result.rows["score"].tolist() == pytest.approx(expected, abs=1e-5)
        assert result.gate.ask(asked[0]).score == pytest.approx(expected[0], abs=1e-5)


def test_rows_are_the_users_own_with_scores_actions_and_why_some_do_not_count():
    pairs = example("pairs")[:300]
    extra = pd.DataFrame({"text_a": [pairs["text_a"][0], ""], "text_b": [pairs["text_b"][0], "x"], "label": 1})
    pairs = pd.concat([pairs, extra]).assign(mine=range(302)).set_axis([f"r{i}" for i in range(302)])
    result = gatecal.calibrate(pairs, embed=letters)
    rows, counted = result.rows, result.rows[result.rows["left_out"].isna()]
    pd.testing.assert_frame_equal(rows[pairs.columns], pairs)
    assert sorted(rows["left_out"].dropna()) == ["blank", "repeated"]
    asked = result.gate.ask_many(counted)
    assert [(one.score, one.action) for one in asked] == list(zip(counted["score"], counted["action"], strict=True))
    assert (counted["action"] == "accept").mean() == result.record["coverage"]


@pytest.mark.parametrize("sign", [1, -1])
def test_grade_counts_as_a_notebook_would_and_bounds_as_scipy_does(sign):
    rows = score_rows()
    grade = gatecal.calibrate(rows.assign(score=sign * rows["score"]), lower_is_better=sign < 0).grade(sign * 0.8)
    wrong = {"far": rows.query("label == 0 and score >= 0.8"), "frr": rows.query("label == 1 and score < 0.8")}
    for rate, errors in wrong.items():
        assert grade[rate] == len(errors) / 300
        bound = binomtest(len(errors), 300, alternative="less").proportion_ci(0.95).high
        assert grade[f"{rate}_bound"] == pytest.approx(bound)


def test_a_result_shows_itself_and_saves_pictures(tmp_path):
    result = gatecal.calibrate(score_rows().assign(slice="<script>"), query_type="<b>typed</b>")
    page = result._repr_html_()
    assert "<svg" in page
    assert "certified" in page
    assert "At most 5%" in page
    assert "<b>typed" not in page
    assert result.promise in repr(result)
    result.plot(tmp_path / "a.png"), result.report(tmp_path / "b.png"), result.report(tmp_path / "c.html")
    assert [(tmp_path / name).read_bytes()[1:4] for name in ("a.png", "b.png", "c.html")] == [b"PNG", b"PNG", b"!do"]


def test_a_saved_gate_is_served_without_the_result(tmp_path, model_folder):
    result = gatecal.calibrate(EXAMPLE / "queries.csv", pool=EXAMPLE / "faq.csv", statistic="first_contact")
    outcomes = Gate.open(result.save(tmp_path / "saved")).ask_many(example("queries")["text"])
    assert [(one.action, one.answer) for one in outcomes] == list(
        zip(result.rows["action"], result.rows["nearest_answer"], strict=True)
    )


def test_a_saved_gate_never_runs_code_and_asks_for_the_function(tmp_path):
    saved = gatecal.calibrate(example("pairs"), embed=letters).save(tmp_path / "saved")
    with pytest.raises(GatecalError, match="encoder="):
        Gate.open(saved).ask("a b c", "a b d")
    assert Gate.open(saved, encoder=letters).ask("the same", "the same").action == "accept"


def test_a_result_becomes_a_project_that_notices_changes(tmp_path):
    result = gatecal.calibrate(example("queries"), pool=example("faq"), embed=letters, far=0.1, k=5)
    project = result.to_project(tmp_path, "router")
    assert project.show("router")["id"] == result.record["id"]
    assert project.status().gates[0].state == "fresh"
    example("faq")[:100].to_parquet(tmp_path / "pool.parquet")
    assert project.status().gates[0].reasons == ["corpus"]
    with pytest.raises(GatecalError, match="exists"):
        result.to_project(tmp_path)
    with pytest.raises(GatecalError, match="into a module"):
        gatecal.calibrate(example("pairs"), embed=lambda texts: letters(texts)).to_project(tmp_path / "other")


def test_compare_gives_what_each_calibration_gives():
    models = {"whole": letters, "start": lambda texts: letters([text[:25] for text in texts])}
    queries, pool = example("queries"), example("faq")
    table = gatecal.compare(queries, pool=pool, models=models, statistics=["ratio"]).set_index(["model", "statistic"])
    assert len(table) == 4
    for (model, statistic), row in table.iterrows():
        record = gatecal.calibrate(queries, pool=pool, embed=models[model], statistic=statistic).record
        assert (row["auc"], row["coverage"]) == (record["auc"], record["coverage"])
    assert {"top1", "support"} <= set(gatecal.compare(queries, pool=pool, embed=letters)["statistic"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gatecal.calibrate(5), "A int holds no rows"),
        (lambda: gatecal.calibrate("nowhere.csv"), "nowhere.csv"),
        (lambda: gatecal.calibrate(score_rows()[:0]), "no rows"),
        (lambda: gatecal.calibrate({"score": [1, 2], "label": [1]}), "differ in length"),
        (lambda: gatecal.calibrate(score_rows().rename(columns={"score": "sim"})), "score"),
        (lambda: gatecal.calibrate(score_rows(), far=5), "far"),
        (lambda: gatecal.calibrate(score_rows(), confidance=0.9), "confidence"),
        (lambda: gatecal.calibrate(score_rows().replace({"label": {1: 2}})), "positive"),
        (lambda: gatecal.calibrate(example("queries"), embed=letters), "pool"),
        (lambda: gatecal.calibrate(example("pairs"), embed="a/b"), "model="),
        (lambda: gatecal.calibrate(example("pairs"), embed=3), "cannot embed"),
        (lambda: gatecal.calibrate(example("pairs"), embed=lambda texts: [1.0, 2.0]), "one finite vector for each"),
        (lambda: gatecal.calibrate(score_rows()).grade("high"), "finite number"),
        (lambda: gatecal.calibrate(score_rows()).plot(f"{tempfile.gettempdir()}/plot.txt"), ".png"),
        (lambda: gatecal.calibrate(score_rows()).gate.ask("text"), "Use decide"),
        (lambda: Gate.load({"id": 1}), "The dict"),
        (lambda: Gate.load(3), "not a int"),
        (lambda: gatecal.Project({}), "not a dict"),
    ],
)
def test_a_wrong_argument_gets_a_clear_error(call, message):
    with pytest.raises(GatecalError, match=message):
        call()


def test_a_zero_vector_is_never_accepted_and_never_found():
    queries, pool = example("queries"), example("faq")
    queries.loc[0, "text"], pool.loc[0, "text"] = "ab", "cd"  # too short for `letters`
    result = gatecal.calibrate(queries, pool=pool, embed=letters)
    assert result.rows["action"][0] == result.gate.ask("ab").action == "escalate"
    assert result.rows["score"][1:].notna().all()
    assert "cd" not in set(result.rows["nearest"][1:])
    assert [one.action for one in result.gate.ask_many(queries["text"])] == result.rows["action"].tolist()


def test_a_record_as_a_dict_and_series_of_vectors():
    pairs, result = example("pairs"), gatecal.calibrate(example("pairs"), embed=letters)
    sides = [pd.Series(list(letters(pairs[role]))) for role in ("text_a", "text_b")]
    assert Gate.load(result.record).score_pair(*sides) == pytest.approx(result.rows["score"].to_numpy())


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "calibrate.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<b>certified</b>" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)


def test_grade_is_on_the_plain_score_and_says_so(tmp_path):
    learned, plain = (gatecal.calibrate(example("pairs"), **keys) for keys in ({"statistic": "learned"}, {}))
    grade = learned.grade(0.8)
    assert learned.record["statistic"] == "learned"
    assert grade == plain.grade(0.8)
    assert (grade.score, grade.far, grade.frr) == ("the cosine", 48 / 390, 86 / 390)
    assert "accepts 12.3% of the negatives" in learned.report(tmp_path / "page.html", current=0.8).read_text()


def test_rows_of_triplets_and_of_a_database(tmp_path):
    texts = example("faq")["text"]
    triplets = pd.DataFrame({"anchor": texts[:80], "positive": texts[:80] + "?", "negative": texts[80:160].to_numpy()})
    rows = gatecal.calibrate(triplets, embed=letters).rows
    assert len(rows) == 160
    assert rows["row"].tolist() == [number for number in range(1, 81) for _ in range(2)]
    assert ((rows["text_b"] == rows["text_a"] + "?") == (rows["action"] == "accept")).all()
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        score_rows().to_sql("scores", database, index=False)
    rows = gatecal.calibrate({"source": "sql", "url": f"sqlite:///{tmp_path}/a.db", "table": "scores"}).rows
    assert rows[["score", "label"]].astype(float).equals(score_rows().astype(float))
