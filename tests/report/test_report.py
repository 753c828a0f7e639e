"""The report, in a real browser."""

import shutil

import pandas as pd
import pytest

from tests.helpers import cli, require

HOSTILE = "</script><b>bold</b><img src=x onerror=console.error(1)>"


@pytest.fixture
def open_page():
    from playwright.sync_api import sync_playwright

    require(shutil.which("chromium"), "needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        troubles = []
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
        yield lambda path: page.goto(path.as_uri()) and page
        assert troubles == []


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
    assert len(drawn_charts(page)) == 5
    assert page.locator("b, script, img").count() == 0
    assert {lure["text"], HOSTILE, "=1+1"} <= set(page.locator("td").all_inner_texts())
    assert {"Transfer between slices", "Worst false accepts", "Drift", "Lineage"} <= set(
        page.locator("h2").all_inner_texts()
    )


def test_calibrate_writes_a_report(scores_project, open_page):
    assert (
        cli("calibrate", scores_project.path / "scores.csv", "--report", scores_project.path / "report.html").code == 0
    )
    page = open_page(scores_project.path / "report.html")
    assert len(drawn_charts(page)) == 3 and "At most 5% of negatives" in page.locator(".promise").inner_text()
