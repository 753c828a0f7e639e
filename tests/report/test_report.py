"""The report, in a real browser."""

import re
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gatecal
from gatecal.record.schema import Record
from tests import topics
from tests.helpers import SCORES_GATE, cli, example, pool_rows, require_torch, score_rows
from tests.report.pages import BROKEN_WORDS, GREEN, TOO_WIDE, column, section, text

# One worker starts the browser, and it is the one that has loaded PyTorch.
pytestmark = pytest.mark.xdist_group("encoders")

HOSTILE = "</script><b>bold</b><img src=x onerror=console.error(1)>"


def drawn_charts(page):
    longest_line = "svg => Math.max(...[...svg.querySelectorAll('path')].map(path => path.getTotalLength()))"
    return [
        chart
        for chart in page.locator("svg").all()
        if chart.bounding_box()["height"] > 150 and chart.evaluate(longest_line) > 100
    ]


def test_the_report_draws_its_charts_and_keeps_text_as_text(text_project, open_page):
    queries = text_project.read("queries.csv").assign(slice=lambda rows: [HOSTILE, "=1+1"] * (len(rows) // 2))
    lure = {"text": f"Where is my order right now? {HOSTILE}", "label": 0, "slice": "=1+1"}
    text_project.write("queries.csv", pd.concat([queries, pd.DataFrame([lure])]))
    text_project.add("empirical = true\ntarget = { far = 0.5 }").calibrate("router")
    assert text_project.cli("report", "router", "-o", text_project.path / "report.html").code == 0
    page = open_page(text_project.path / "report.html")
    assert len(drawn_charts(page)) == 4
    assert page.locator("b, img").count() == 0
    assert page.locator("script").count() == 1
    assert {lure["text"], HOSTILE, "=1+1"} <= set(page.locator("td").all_inner_texts())
    assert {"Transfer between slices", "False accepts", "History", "Other checks", "Lineage"} <= set(
        page.locator("h2").all_inner_texts()
    )


def test_calibrate_writes_a_report(scores_project, open_page):
    assert (
        cli("calibrate", scores_project.path / "scores.csv", "--report", scores_project.path / "report.html").code == 0
    )
    page = open_page(scores_project.path / "report.html")
    assert len(drawn_charts(page)) == 3
    assert "At most 5% of negatives" in page.locator(".promise").inner_text()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_typed_or_dragged_threshold_is_graded_with_bounds_and_the_labels_needed(scores_project, report, sign):
    rows = score_rows().round(1)  # so that thresholds fall on scores
    scores_project.write("scores.csv", rows.assign(score=sign * rows["score"]))
    scores_project.add(f"lower_is_better = {str(sign < 0).lower()}").calibrate()
    page, negatives = report(scores_project, "g"), rows["score"][rows["label"] == 0]

    def assert_graded():
        accepted = rows["score"] >= sign * float(page.input_value("#threshold").replace(",", "."))
        for name, errors in (("far", accepted[300:].sum()), ("frr", (~accepted[:300]).sum())):
            bound = stats.binomtest(errors, 300, alternative="less").proportion_ci().high
            assert text(page, f"#{name} .counts").startswith(f"{errors} of 300")
            shown = [float(number) for number in re.findall(r"([\d.]+)%", text(page, f"#{name}"))[:2]]
            assert shown == pytest.approx([errors / 3, 100 * bound], abs=0.051)

    for threshold in (0.8, 1.25, -9, 99):
        page.fill("#threshold", str(sign * threshold).replace(".", ","))
        assert_graded()
    close = next(cut for cut in np.sort(negatives) if (negatives >= cut).mean() < 0.05)
    errors = (negatives >= close).sum()
    more = next(n for n in range(300, 9000) if stats.binom.cdf(errors, n, 0.05) <= 0.05) - 300
    page.fill("#threshold", str(sign * close))
    assert f"at least {more} more negatives" in text(page, "#far")
    assert "Misses the target of 5%" in text(page, "#frr")
    page.select_option('[data-rate="far"]', "10%")
    assert "Within the target of 10%" in text(page, "#far")
    page.locator("#slider").scroll_into_view_if_needed()
    box = page.locator(".strip").bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 9, steps=3)
    assert sign * float(page.input_value("#threshold")) == pytest.approx(
        rows["score"].agg(["min", "max"]).mean(), abs=0.05
    )
    assert_graded()
    page.fill("#threshold", "high")
    assert "Type a number" in text(page, "#far")


def test_current_grades_the_cosine_also_on_a_learned_gate(text_project, report):
    text_project.write("pairs.csv", example("pairs"))
    record = text_project.edit('kind = "pair"', 'kind = "pair"\nstatistic = "learned"').calibrate("dedup")
    page = report(text_project, "dedup", "--current", "0.8")
    assert "on the cosine accepts 12.3% of the negatives and rejects 22.1%" in text(page, ".graded")
    assert (text(page, "#far strong"), text(page, "#frr strong")) == ("12.3%", "22.1%")
    assert "learned score >=" in text(page, ".headline")
    assert not re.search(r"\.\d{8}", text(page, "body"))
    page.select_option("#score", "the learned score")
    page.fill("#threshold", repr(record["operating_point"]["t_high"]))
    assert text(page, "#far strong") == f"{record['operating_point']['far']:.1%}"
    found = text_project.cli("report", "dedup", "--current", "0.8", "-o", text_project.path / "a.png", "--json").json
    assert found["current"]["far"] == pytest.approx(48 / 390)
    assert text_project.cli("report", "dedup", "--current", "nan", "-o", text_project.path / "b.html").code == 2


def assert_what_if_is_what_a_run_gives(page, project, gate, pairs, old="# target"):
    original = project.file.read_text()
    for targets in pairs:
        for name, rate in targets.items():
            page.select_option(f'[data-rate="{name}"]', f"{100 * rate:g}%")
        line = ", ".join(f"{name} = {rate}" for name, rate in targets.items())
        record = project.configure(original.replace(old, f"target = {{ {line} }}")).calibrate(gate)
        shares = Record.of(record).in_traffic
        shown = [text(page, f'[data-figure="{name}"]') for name in ("accepted", "escalated", "verdict")]
        assert shown[:2] == [f"{shares.accepted:.1%}", f"{shares.escalated:.1%}"], targets
        assert shown[2].startswith("Certified") == (record["verdict"] == "certified")
        assert all(f"{count:,} more" in shown[2] for count in [record["labels_needed"]["negatives"]] if count)


@pytest.mark.parametrize(
    "setting", ["", 'second_stage.column = "judge"', "per_slice = true", 'signals = ["score", "judge"]']
)
def test_far_and_frr_are_set_apart_and_give_what_a_run_gives(scores_project, report, setting):
    rows = score_rows(400, shift=1.2).assign(judge=score_rows(400, 2.5, seed=5)["score"], slice=["en", "de"] * 400)
    scores_project.add(f"{setting}\n# target").write("scores.csv", rows)
    scores_project.calibrate()
    pairs = [{"far": far, "frr": frr} for far, frr in ((0.05, 0.05), (0.02, 0.2), (0.1, 0.01), (0.005, 0.05))]
    assert_what_if_is_what_a_run_gives(report(scores_project, "g"), scores_project, "g", pairs)


def test_an_error_target_can_be_varied_too(pool_project, report):
    old = "target = { error = 0.2 }"
    pool_project.add(f'statistic = "auto"\nprevalence = 0.4\n{old}').calibrate()
    pairs = [{"error": 0.1, "frr": 0.02}, {"error": 0.2, "frr": 0.1}]
    assert_what_if_is_what_a_run_gives(report(pool_project, "g"), pool_project, "g", pairs, old)


def test_a_cross_encoder_gate(text_project, report, share_vectors):
    require_torch()
    share_vectors(text_project).write("pairs.csv", example("pairs")[:400])
    nli = 'second_stage = { model = "cross-encoder/nli-MiniLM2-L6-H768", label = "entailment" }'
    record = text_project.edit('kind = "pair"', f'kind = "pair"\n{nli}').calibrate("dedup")
    page, escalated = report(text_project, "dedup"), record["second_stage"]["ambiguity_fraction"]
    assert record["second_stage"]["used"]
    assert escalated < record["ambiguity_fraction"] / 2
    assert text(page, '[data-figure="escalated"]') == f"{escalated:.1%}"
    assert "unless the second stage decides" in text(page, ".headline")
    assert column(page, "second score")
    old = "target = { far = 0.05, frr = 0.05, confidence = 0.95 }"
    assert_what_if_is_what_a_run_gives(page, text_project, "dedup", [{"far": 0.2, "frr": 0.1}], old)


def test_with_per_slice_the_headline_shows_the_cuts_that_are_served(scores_project, report):
    rows = pd.concat([score_rows().assign(slice="en"), score_rows(seed=1).eval("score = score + 3").assign(slice="de")])
    scores_project.add("per_slice = true").write("scores.csv", rows)
    gate, page = scores_project.gate(), report(scores_project, "g")
    headline = page.locator(".headline")
    assert column(headline, "slice") == ["de", "en", "any other"]
    assert not headline.locator("svg rect[opacity]").count()
    for name, rule in zip(column(headline, "slice"), column(headline, "accept"), strict=True):
        cut = float(rule.removeprefix(">= "))
        assert [gate.decide(cut + step, slice=name).action == "accept" for step in (-0.001, 0.001)] == [False, True]


def test_a_record_that_is_not_served_says_so_and_is_not_green(scores_project, report):
    def shown(record):
        page = report(scores_project, "g", record["id"])
        return " ".join(page.locator("h1 .badge").all_inner_texts()), bool(page.evaluate(GREEN))

    first = scores_project.calibrate()
    assert shown(first) == ("ok", True)
    scores_project.write("scores.csv", score_rows(seed=1))
    assert shown(first) == ("attention stale", False)
    second = scores_project.calibrate()
    assert shown(first) == ("older record", False)
    scores_project.add('promotion = "manual"').write("scores.csv", score_rows(seed=2))
    candidate = scores_project.calibrate()
    assert shown(first) == ("older record", False)
    assert shown(candidate) == ("candidate", False)
    assert second["id"] in text(report(scores_project, "g", first["id"]), ".notice[role]")


def test_every_kind_of_mistake_is_counted_and_the_weak_spots_are_named(text_project, report):
    text_project.write("queries.csv", example("queries"))
    record = text_project.add("target = { frr = 0.1 }").calibrate("router")
    rows, page = gatecal.Project(text_project.file).apply("router", example("queries")), report(text_project, "router")
    wrong = rows.query("label == 1 and action == 'accept' and answer != nearest_answer")
    assert 0 < len(wrong) <= 25
    assert set(column(section(page, "Wrong answers"), "text")) == set(wrong["text"])
    rejected = len(rows.query("label == 1 and action == 'reject'"))
    assert f"Rejected positives: {rejected}. The worst 25 are shown." in section(page, "False rejects").inner_text()
    assert "The weakest type is near_topic" in section(page, "Types of negative").inner_text()
    curve = section(page, "Load curve").inner_text()
    assert record["pool_size"] == 180
    assert "stale at 225\n" in curve
    assert "goes stale at 225 items" in curve


def test_the_history_and_the_overview(pool_project, report):
    first = pool_project.calibrate()["id"]
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(200, seed=5)]))
    pool_project.calibrate()
    pool_project.cli("promote", "g", first)
    page = report(pool_project, "g")
    history = section(page, "History")
    assert column(history, "pool size") == ["400", "600", "400"]
    assert len(drawn_charts(page)) == 7
    assert [reason[:37] for reason in column(history, "reason")] == [
        "promoted by hand",
        "growth: the pool grew from 400 to 600",
        "the first record",
    ]
    pool_project.add(SCORES_GATE.replace("gates.g", "gates.good") + SCORES_GATE.replace("gates.g", "gates.new"))
    pool_project.write("scores.csv", score_rows())
    pool_project.calibrate("good")
    page = report(pool_project)
    assert column(page, "state") == ["holding", "fresh", "missing"]
    assert len(drawn_charts(page)) == 2
    page.get_by_role("link", name="g", exact=True).click()
    assert "the pool grew from 400 to 600" in text(page, ":target")
    page.get_by_role("link", name="The full report on good").click()
    assert text(page, "h1").startswith("good")
    assert time.strftime("from %Y-%m-%d", time.gmtime()) in text(page, "body")


def test_green_means_that_all_is_well(folder, report):
    hopeless = score_rows().assign(label=lambda rows: rows["label"].mask(rows["score"].rank() > 590, 0))
    gates = {
        "fresh": (score_rows(), ""),
        "provisional": (score_rows(20), ""),
        "clearly worse": (score_rows(shift=4), ""),
        "accepts nothing": (hopeless, "target = { error = 0.01 }"),
        "chance may explain": (score_rows(), 'audit = "audit.csv"'),
    }
    folder.configure("").write(
        "audit.csv", pd.DataFrame({"score": [9] * 2 + [-9] * 18 + [9] * 20, "label": [0] * 20 + [1] * 20})
    )
    for number, (rows, keys) in enumerate(gates.values()):
        folder.write(f"{number}.csv", rows)
        folder.add(f'[gates.g{number}]\nkind = "scores"\ndata = "{number}.csv"\n{keys}').calibrate(f"g{number}")
    folder.write("2.csv", score_rows(shift=1.5)), folder.calibrate("g2")
    page = report(folder)
    assert column(page, "health") == ["ok", *["attention"] * 4]
    assert page.locator("td .passed").count() == 1
    for number, words in list(enumerate(gates))[1:]:
        assert words in text(page, f"#gate-g{number} .verdict")
    greens = [page.goto((folder.path / f"report-g{i}.html").as_uri()) and bool(page.evaluate(GREEN)) for i in range(5)]
    assert greens == [True, False, False, False, False]
    assert "inconclusive audit:" in text(page, "body")


def test_the_headline_is_for_the_stated_prevalence(scores_project, report):
    rows = score_rows(4000, shift=3)
    scores_project.add("prevalence = 0.2\ntarget = { error = 0.1 }").write("scores.csv", rows)
    is_accepted = scores_project.gate().decide_many(rows["score"]) == "accept"
    weights = np.where(rows["label"], 0.2, 0.8) * is_accepted / 4000
    error = weights[rows["label"] == 0].sum() / weights.sum()
    page = report(scores_project, "g")
    assert f"{weights.sum():.1%} of rows where 20.0% are positives, of which {error:.1%} are wrong" in text(
        page, ".headline + dl"
    )
    assert text(page, '[data-figure="error"]').startswith(f"{error:.1%}")
    assert error > 0.06
    assert "20.0% are positives" in section(page, "Coverage against error").inner_text()


def test_the_what_if_claims_nothing_for_a_stale_record_and_survives_the_back_button(scores_project, report, tmp_path):
    scores_project.calibrate()
    scores_project.write("scores.csv", score_rows(seed=1))
    page = report(scores_project, "g")
    assert "Certified" not in text(page, "#what-if")
    assert "would give" not in text(page, "#what-if")
    figures = {}
    for target in ("5%", "20%"):
        page.select_option('[data-rate="far"]', target)
        figures[target] = text(page, '[data-figure="accepted"]')
    (tmp_path / "other.html").write_text("<link rel=icon href=data:,>")
    page.goto((tmp_path / "other.html").as_uri()), page.go_back()
    page.wait_for_timeout(100)
    assert text(page, '[data-figure="accepted"]') == figures[page.input_value('[data-rate="far"]')]


def test_a_queues_page_draws_the_log_and_what_the_gate_did_in_production(folder, report):
    topics.with_a_log(folder, topics.ROUTER).write("pool.csv", topics.items(400))
    topics.give_labels(folder, 300)
    record = folder.calibrate()
    project = gatecal.Project(folder.file)
    requests = topics.requests(400, "later")
    gate = gatecal.Gate.open(folder.file, "g", log=folder.path / "log")
    accepted = sum(outcome.action == "accept" for outcome in gate.ask_many(requests))
    gate.flush()
    assert "not measured audit:" in text(report(folder, "g"), "body")
    project.label("g", take=project.label("g", count=20, audit=True).assign(label=[0, 1] * 10))
    page = report(folder, "g")
    assert f"{record['queue']['rows']:,} requests" in page.locator(".headline svg").text_content()
    assert f"goes stale at {record['pool_size'] * 1.25:.0f}" in text(page, ".headline + dl")
    assert f"400 decisions: accept {accepted / 400:.1%}" in section(page, "In production").inner_text()
    assert {"What the labels have bought", "Wrongly accepted", "Audited error"} <= set(
        page.locator("h2, h3").all_inner_texts()
    )
    assert page.evaluate(GREEN) == []
    assert "passed audit" not in text(page, "body")


def test_a_queues_report_grades_no_threshold(folder, report):
    folder.write("log.csv", score_rows(1500, shift=4).rename(columns={"label": "truth"}))
    project = gatecal.Project(
        folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget.error = 0.05').file
    )
    for _ in range(3):
        project.label("g", take=project.label("g").assign(label=lambda rows: rows["truth"]))
        folder.calibrate()
    page = report(folder, "g")
    assert "cannot grade other thresholds" in text(page, "body")
    assert not page.locator("script").count()
    assert folder.cli("report", "g", "--current", "1", "-o", folder.path / "a.html").code == 2


def test_it_is_readable_on_a_phone_on_a_desktop_and_in_print(text_project, report):
    queries = example("queries").assign(slice=lambda rows: [f"department {i % 14}" for i in range(len(rows))])
    text_project.write("queries.csv", queries)
    text_project.calibrate("router")
    page = report(text_project, "router")
    assert "The 12 largest of 14 slices" in section(page, "Transfer between slices").inner_text()
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(BROKEN_WORDS) == []
        assert not page.evaluate(TOO_WIDE, "html, .scroll:has(.examples)")
    assert min(cell.bounding_box()["width"] for cell in page.locator(".examples .prose").all()) > 330
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 900})  # A4 inside its margins
    assert page.evaluate(BROKEN_WORDS) == []
    assert not page.evaluate(TOO_WIDE, "html, .scroll, pre, td")
    assert set(page.eval_on_selector_all("h2", "all => all.map(one => getComputedStyle(one).breakAfter)")) == {"avoid"}
