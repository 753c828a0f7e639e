"""Learned scores and cuts for each answer, from the labelled rows to the served gate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gatecal
from gatecal import Gate, GatecalError, Project, StaleGateWarning
from gatecal.base.roles import SIGNAL
from gatecal.calibration.fixed_sample import FixedSample
from gatecal.scoring.learned import LearnedScore, row_signals
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.training import fit_model
from tests.calibration.in_memory import settings_of, usable
from tests.helpers import assert_no_step_is_miswired, cli, clustered, example, is_above_five_percent, letters, pool_rows

SIGNALS = '[gates.g]\nkind = "scores"\ndata = "rows.csv"\nstatistic = "learned"\nsignals = ["bm25", "cosine"]\n'
OWN = '[models.own]\nbackend = "function"\nname = "tests.helpers:letters"\n'
PRODUCTS = (
    f'{OWN}[gates.g]\nkind = "pair"\ndata = "rows*.csv"\nstatistic = "learned"\n'
    'columns = { text_a = ["title_a", "brand_a", "price_a"], text_b = ["title_b", "brand_b", "price_b"] }\n'
)


def signal_rows(size, seed=0, shifts=(1.5, 1.5), noise=0):
    random = np.random.default_rng(seed)
    label = random.random(size) < 0.5
    values = random.normal(size=(size, 2 + noise)) + np.outer(label, [*shifts, *[0] * noise])
    return pd.DataFrame(values, columns=["bm25", "cosine", *(f"noise {i}" for i in range(noise))]).assign(
        label=label * 1
    )


def products(size, seed=0):
    """Titles are alike in every pair. A negative has another brand or another price."""
    random, brands = np.random.default_rng(seed), np.array(["Acme", "Bolt", "Corax", "Dyno", "Elan"])
    titles, kind = (
        example("pairs")["text_a"].sample(size, replace=True, random_state=seed).to_numpy(),
        random.integers(0, 4, size),
    )
    brand, price = random.integers(0, 5, size), random.integers(100, 900, size)
    rows = {"title_a": titles, "brand_a": brands[brand], "price_a": price, "title_b": [title[:-4] for title in titles]}
    other = {
        "brand_b": brands[(brand + (kind == 0)) % 5],
        "price_b": price * np.where(kind == 1, 2, 1) + random.integers(0, 9, size),
    }
    return pd.DataFrame(rows | other).assign(
        label=(kind > 1) * 1, brand_a=lambda r: r["brand_a"].mask(random.random(size) < 0.05, "")
    )


def routed(size, seed):
    """Queries whose topics differ in how far they scatter, so that no one cut suits them all."""
    parts = [clustered(size, range(10), seed, 0.7), clustered(size, range(10, 20), seed + 1, 1.4)]
    lures = clustered(size, range(10), seed + 2, 1.5).assign(answer="", label=0)
    return pd.concat([*(part.assign(label=1) for part in parts), lures], ignore_index=True)


def served_errors(decided):
    accepted = decided[decided["action"] == "accept"]
    return (accepted["served_answer"] != accepted["answer"]).sum() / max(len(accepted), 1)


@pytest.fixture
def few_trees(monkeypatch):
    """The guarantee does not depend on how good the fit is. So few trees are not worth a thread."""
    monkeypatch.setattr("gatecal.scoring.training._TREES", 8)
    monkeypatch.setattr("gatecal.scoring.training.thread_map", map)


def learned_outcomes(shifts, noise, trials, leaks=False):
    """For each sample, whether the learned score is certified, and whether the served FAR and FRR miss."""
    fresh, outcomes = signal_rows(40_000, 999, shifts, noise), []
    names = list(fresh)[:-1]
    record = gatecal.calibrate(signal_rows(700, 0, shifts, noise), signals=names).record
    assert record["learned"]["rows"] + record["positive_set"]["n"] + record["negative_set"]["n"] == 700
    columns = {name: SIGNAL + name for name in names}
    fresh_signals = row_signals(fresh := fresh.rename(columns=columns), None)
    for seed in range(trials):
        settings = replace(settings_of(record), seed=seed)
        sample = usable(signal_rows(700, seed, shifts, noise).rename(columns=columns), settings)
        if leaks:
            sample.rows["fold"] = np.arange(700) % 4
        training = sample.rows.query("fold >= 0")
        right = training["label"].to_numpy(bool)
        signals = {name: training[column].to_numpy() for name, column in columns.items()}
        fitted = fit_model(signals, right, training["fold"].to_numpy(), seed, None)
        score = LearnedScore(fitted.model).score
        rows = sample.rows.assign(learned=score(row_signals(sample.rows, None)))
        if not leaks:
            rows.loc[training.index, "learned"] = fitted.held_out
        meta = {"statistics": [*columns.values(), "learned"], "learned": {"rows": len(training), "shares": {}}}
        meta["learned"]["model"] = fitted.model
        found = FixedSample(ScoredRows(rows, meta), settings).certify()
        statistic, is_certified = found.counted.statistic, found.verdict == "certified"
        if statistic == "learned":
            fresh["learned"] = score(fresh_signals)
        served = ScoredRows(fresh, {}, statistic).outcome(found.policy)
        facts = [statistic == "learned", served.rate("far") > 0.05, served.rate("frr") > 0.05]
        outcomes.append(np.logical_and(facts, is_certified))
    return dict(zip(("used", "FAR", "FRR"), np.transpose(outcomes), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shifts", "noise", "trials"), [((1.5, 1.5), 0, 150), ((2.0, 0), 20, 100), ((0, 0), 20, 40), ((2.0, 0), 80, 40)]
)
def test_the_guarantee_with_signals_that_help_and_with_pure_noise(few_trees, shifts, noise, trials):
    found = learned_outcomes(shifts, noise, trials)
    for rate in ("FAR", "FRR"):
        assert_no_step_is_miswired(found[rate], f"learned {rate}, {shifts} and {noise} noise signals")
    assert found["used"].mean() > 0.9 if not noise else found["used"].mean() < 0.2


@pytest.mark.slow
def test_a_score_that_the_certifying_labels_train_is_caught(few_trees):
    found = learned_outcomes((2.0, 0), 80, 20, leaks=True)
    for rate in ("FAR", "FRR"):
        assert is_above_five_percent(found[rate], f"planted leak in the learned {rate}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["per_answer = true", 'statistic = "learned"', 'statistic = "learned"\nper_answer = true']
)
def test_the_error_guarantee_on_the_answer_that_is_served(pool_project, few_trees, keys):
    pool_project.add(f"target = {{ error = 0.15 }}\n{keys}")
    fresh, missed, used = routed(2000, 10_000), [], []
    for seed in range(40):
        pool_project.write("queries.parquet", routed(300, 3 * seed))
        record = pool_project.calibrate()
        used.append(record["verdict"] == "certified" and ("per_answer" in record or record["statistic"] == "learned"))
        missed.append(
            record["verdict"] == "certified" and served_errors(Project(pool_project.file).apply("g", fresh)) > 0.15
        )
    assert_no_step_is_miswired(missed, keys)
    assert np.mean(used) > 0.7


def test_cuts_for_each_answer_accept_more_and_every_door_agrees(pool_project):
    rows, items = routed(900, 0), np.stack(pool_rows()["vector"])
    pool_project.write("queries.parquet", rows)
    common = pool_project.add("target = { error = 0.1 }").calibrate()
    record, project = pool_project.add("per_answer = true").calibrate(), Project(pool_project.file)
    assert record["coverage"] > common["coverage"] + 0.05
    decided, gate = project.apply("g", rows), Gate(record)
    assert list(gate.decide_many(decided["score"], answers=decided["served_answer"])) == decided["action"].tolist()
    assert [gate.decide(row.score, answer=row.served_answer).action for row in decided.itertuples()] == decided[
        "action"
    ].tolist()
    with pytest.warns(StaleGateWarning, match="strictest"):
        unnamed = gate.decide_many(decided["score"])
    assert ((unnamed == decided["action"]) | (unnamed == "escalate")).all()
    assert (unnamed != decided["action"]).any()
    assert "cut for each answer" in pool_project.cli("export", "g", "--to", "pgvector").err
    assert project.verify(deep=True).ok
    assert "topic 3" in pool_project.cli("show", "g").out + str(record["per_answer"])
    pool_project.write("pool.parquet", pd.DataFrame({"vector": list(items)}))
    assert "needs an `answer` column" in pool_project.cli("run").err


@pytest.mark.parametrize("copied", [False, True])
def test_the_labelled_answer_is_refused_as_a_slice(pool_project, copied):
    pool_project.write("queries.parquet", routed(200, 0).assign(topic=lambda rows: rows["answer"]))
    result = pool_project.add(f'per_slice = true\ncolumns = {{ slice = "{"topic" if copied else "answer"}" }}').cli(
        "run"
    )
    assert result.code == 2
    assert "per_answer" in result.err


def test_signals_from_the_file_to_a_service(folder):
    rows = signal_rows(1500).assign(cosine=lambda rows: rows["cosine"].mask(rows.index % 50 == 0))
    path, record = folder.write("rows.csv", rows), folder.configure(SIGNALS).calibrate()
    assert (
        record["ambiguity_fraction"]
        < gatecal.calibrate(rows, columns={"score": "bm25"}).record["ambiguity_fraction"] - 0.1
    )
    assert (
        gatecal.calibrate(folder.read("rows.csv")[::-1], statistic="learned", signals=["bm25", "cosine"]).record["auc"]
        == record["auc"]
    )
    folder.cli("apply", "g", path, "-o", folder.path / "out.csv", "--review", folder.path / "sheet.csv")
    decided, gate = folder.read("out.csv"), Gate.open(folder.file, "g")
    assert list(gate.decide_many(rows)) == list(gate.decide_many(decided["score"])) == decided["action"].tolist()
    assert {"bm25", "cosine"} <= set(decided) & set(folder.read("sheet.csv"))
    answers = [gate.decide({"bm25": a, "cosine": b}).action for a, b in ((4, 4), (-3, None), (None, None))]
    assert answers == ["accept", "reject", "escalate"]
    assert gate.decide(1.5).action == "escalate"
    explained = folder.cli("explain", "g", "bm25=4", "cosine=0.7", "--json").json
    assert explained["action"] == "accept"
    assert explained["signals"][0]["signal"] == "bm25"
    with pytest.raises(GatecalError, match="bm25, cosine"):
        gate.decide({"bm25": 1})
    folder.write("rows.csv", signal_rows(1500, seed=1))
    assert gate.decide({"bm25": 0, "cosine": 0}).record == record["id"] != folder.calibrate()["id"]
    assert gate.decide({"bm25": 0, "cosine": 0}).record == folder.calibrate()["id"]


def test_the_model_is_covered_by_the_id_and_by_verify(folder):
    from gatecal.record.schema import record_id

    folder.write("rows.csv", signal_rows(900))
    record = folder.configure(SIGNALS).calibrate()
    assert Project(folder.file).verify(deep=True).ok
    record["learned"]["model"]["intercept"] += 1
    assert record_id(record) != record["id"]
    (model,) = folder.store.glob("artifacts/learned/*/model.json")
    model.write_text(model.read_text().replace("1", "2", 1))
    assert Project(folder.file).verify().problems == [{"path": str(model), "problem": "altered"}]


def test_a_fit_that_does_not_beat_one_signal_is_reported_and_not_used(folder):
    rows = signal_rows(1500, shifts=(0, 3))
    folder.write("rows.csv", rows)
    record = folder.configure(SIGNALS).calibrate()
    assert record["statistic"] == "signal:cosine"
    assert record["learned"]["model"] is None
    assert "does not beat cosine" in folder.cli("show", "g").out
    expected = list(Gate(record).decide_many(rows["cosine"]))
    assert list(Gate(record).decide_many(rows)) == Project(folder.file).apply("g", rows)["action"].tolist() == expected


@pytest.mark.parametrize("size", [20, 120, 170])
def test_with_few_labels_it_is_the_plain_gate(size):
    learned, plain = (
        gatecal.calibrate(example("pairs")[:size], embed=letters, **keys) for keys in ({"statistic": "learned"}, {})
    )
    assert learned.record["operating_point"] == plain.record["operating_point"]
    assert "too few" in repr(learned)


def test_review_sheets_train_unless_they_repeat_a_drawn_row(few_trees):
    drawn, keys = signal_rows(600), {"signals": ["bm25", "cosine"]}
    sheet = pd.concat([signal_rows(400, seed=1), drawn]).assign(review_reason="between the cuts")
    alone, helped = (gatecal.calibrate(rows, **keys).record for rows in (drawn, pd.concat([drawn, sheet])))
    assert helped["learned"]["rows"] == alone["learned"]["rows"] + 400
    assert helped["positive_set"]["n"] == alone["positive_set"]["n"]


def test_a_judge_is_one_more_signal_inside_the_band():
    def judged(size, seed):
        rows = signal_rows(size, seed, shifts=(1.2, 1.2))
        return rows.assign(judge=(signal_rows(size, seed + 1, (0, 0))["bm25"] + 2 * rows["label"]).round().clip(-1, 3))

    keys, fresh = {"signals": ["bm25", "cosine"]}, judged(40_000, 7)
    alone, both = (
        gatecal.calibrate(judged(3000, 0), **keys, **more) for more in ({}, {"second_stage": {"column": "judge"}})
    )
    assert both.record["operating_point"]["second_cuts"]["first_weight"] > 0
    shares = pd.crosstab(fresh["label"], both.gate.decide_many(fresh, second=fresh["judge"]), normalize="index")
    assert max(shares.loc[0, "accept"], shares.loc[1, "reject"]) < 0.05
    assert shares["escalate"].mean() < alone.record["ambiguity_fraction"] - 0.2


def test_fields_are_compared_one_by_one(folder):
    rows, fresh = products(900), products(200, seed=1)
    folder.write("rows.csv", rows)
    record, project = folder.configure(PRODUCTS).calibrate(), Project(folder.file)
    assert record["ambiguity_fraction"] < 0.05
    assert max(record["learned"]["shares"], key=record["learned"]["shares"].get).startswith("field_")
    decided, gate = project.apply("g", fresh, review=folder.path / "sheet.csv"), project.gate("g")
    sides = [fresh.filter(like=side).to_numpy().tolist() for side in ("_a", "_b")]
    asked = gate.ask_many(list(zip(*sides, strict=True)))
    assert [(one.action, one.score) for one in asked] == list(zip(decided["action"], decided["score"], strict=True))
    same, no_brand, other = (
        np.median([gate.ask([title, brand, 300], [title[:-4], "Acme", 301]).score for title in fresh["title_a"][:30]])
        for brand in ("Acme", None, "Bolt")
    )
    assert same > 0.9 > no_brand > 0.3
    assert other < 0.05
    with pytest.raises(GatecalError, match="3 fields"):
        gate.ask("A red lamp Acme 300", "A red lamp Acme 300")
    with pytest.raises(GatecalError, match="3 fields"):
        project.apply("g", {"text_a": ["x y z"], "text_b": ["x y z"]})
    table = folder.write(
        "table.csv", pd.DataFrame({"t": rows["title_a"][0], "b": ["Acme", "Bolt", "Acme"], "p": [300, 300, 302]})
    )
    folder.cli("apply", "g", table, "--within", "--columns", "text=[t,b,p]", "-o", folder.path / "out.csv")
    assert pd.factorize(folder.read("out.csv")["cluster"])[0].tolist() == [0, 1, 0]
    project.mine("g", folder.path / "mined.csv", count=20)
    folder.write("rows2.csv", folder.read("mined.csv").assign(label=0))
    assert "text_b.3" in folder.read("mined.csv")
    assert folder.calibrate()["learned"]["rows"] > record["learned"]["rows"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_fields_are_joined_in_order_and_a_role_is_given_once(tmp_path, suffix):
    rows, path = products(100), tmp_path / f"rows{suffix}"
    {".csv": rows.to_csv, ".parquet": rows.to_parquet, ".xlsx": rows.to_excel}.get(
        suffix, lambda to: rows.to_json(to, orient="records", lines=True)
    )(path)
    columns = {f"text_{side}": [f"brand_{side}", f"title_{side}"] for side in "ab"}
    joined = rows.assign(
        **{role: (rows[first] + " " + rows[second]).str.strip() for role, (first, second) in columns.items()}
    )
    assert (
        gatecal.calibrate(path, embed=letters, columns=columns).record["auc"]
        == gatecal.calibrate(joined, embed=letters).record["auc"]
    )
    result = cli("calibrate", path, "--columns", "text_a=title_a,text_a=brand_a,text_b=title_b")
    assert result.code == 2
    assert "text_a twice" in result.err
    with pytest.raises(GatecalError, match="no column 'make'"):
        gatecal.calibrate(path, embed=letters, columns={**columns, "text_a": ["title_a", "make"]})


@pytest.mark.slow
@pytest.mark.parametrize("has_answers", [True, False])
def test_a_learned_router_is_one_score_everywhere(folder, has_answers):
    pool, queries = example("faq").drop(columns=[] if has_answers else "answer"), example("queries")
    folder.write("faq.csv", pool), folder.write("queries.csv", queries)
    gate = (
        '[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"\ntraffic = "queries.csv"\nstatistic = "learned"\n'
    )
    folder.configure(
        f'[project]\npublish = "out"\n{OWN}[pools.faq]\ndata = "faq.csv"\n{gate}target = {{ far = 0.1, frr = 0.1 }}'
    )
    project = Project(folder.file)
    assert project.run().ok
    assert (record := project.show("g"))["statistic"] == "learned"
    decided, rows = (
        project.apply("g", queries),
        gatecal.calibrate(queries, pool=pool, embed=letters, statistic="learned", far=0.1, frr=0.1).rows,
    )
    published = Gate.open(folder.path / "out" / "g", encoder=letters)
    asked = [published.ask(text) for text in queries["text"]]
    for scores in ([one.score for one in asked], rows["score"].tolist()):
        assert scores == pytest.approx(decided["score"].tolist(), abs=1e-9)
    counted = decided[rows["left_out"].isna()]
    assert (counted["action"] == "accept").mean() == record["coverage"]
    if has_answers:
        assert [one.answer for one in asked] == decided["served_answer"].tolist() != decided["nearest_answer"].tolist()
        assert served_errors(counted) == pytest.approx(record["error_rate"])
    explained = project.explain("g", queries["text"][0])
    assert explained.score == pytest.approx(asked[0].score)
    assert explained.signals[0]["effect"]
    project.report("g", page := folder.path / "report.html")
    assert "carried by" in page.read_text()
    assert max(record["learned"]["shares"], key=record["learned"]["shares"].get) in page.read_text()
    for refused in (lambda: published.score_neighbours([0.5] * 20), lambda: project.export("g", "pgvector")):
        with pytest.raises(GatecalError, match="learned"):
            refused()
    folder.write("faq.csv", pd.concat([pool, pool[:3].assign(id=list("xyz"), text=pool["text"][:3] + " thanks")]))
    status = project.status()
    assert status.ok
    assert {check.name: check.passed for check in status.gates[0].checks}["traffic"]
    assert project.verify(deep=True).ok
    assert folder.calibrate()["inputs"]["answer_space"] != record["inputs"]["answer_space"]


def test_a_run_that_escalates_much_says_what_learned_would_decide(folder):
    folder.write("rows.csv", products(600))
    project = Project(folder.configure(PRODUCTS.replace('statistic = "learned"\n', "")).file)
    (run,), rows = project.run().gates, project.compare("g").rows
    assert [row["statistic"] for row in rows] == [None, "learned"]
    assert rows[0]["ambiguity_fraction"] > 1 / 3
    assert f"would decide {1 - rows[1]['ambiguity_fraction']:.0%}" in run.advice
    assert Project(folder.configure(PRODUCTS).file).run().gates[0].advice is None


def test_equal_texts_are_accepted_unless_the_labels_say_otherwise():
    pairs = example("pairs")
    twins = pd.DataFrame({"text_a": pairs["text_a"][:60] + "!", "text_b": pairs["text_a"][:60] + "!", "label": 0})
    gates = [
        gatecal.calibrate(rows, embed=letters, statistic="learned").gate for rows in (pairs, pd.concat([pairs, twins]))
    ]
    assert [gate.ask("Hello", "hello").action == "accept" for gate in gates] == [True, False]
