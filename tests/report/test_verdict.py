"""Every page shows the verdict that `status` gives, and nothing that speaks against it."""

import random
import re
import shutil

import pytest

import gatecal
from gatecal.serving import learning
from tests import topics
from tests.helpers import Folder, score_rows
from tests.report import gates
from tests.report.pages import GREEN, TOO_WIDE, column, section, text

pytestmark = [pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"), pytest.mark.xdist_group("encoders")]

HASH = re.compile(r"[0-9a-f]{12}")


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    gates.queue(folder := Folder(tmp_path_factory.mktemp("queue")))
    return folder


@pytest.fixture
def queue(certified, tmp_path):
    return Folder(shutil.copytree(certified.path, tmp_path / "project"))


def assert_it_shows_the_verdict(page, status):
    assert page.locator("h1 .badge").first.inner_text() == status["health"]
    assert text(page, ".verdict strong") == status["summary"].replace("`", "")
    assert text(page, ".verdict .next").removeprefix("Next: ") == status["next_step"].replace("`", "")
    assert "`" not in text(page, "body")
    assert bool(page.evaluate(GREEN)) == (status["health"] == "ok")
    if status["health"] == "broken":
        assert "certified" not in text(page, "body").lower()
    page.set_viewport_size({"width": 390, "height": 900})
    assert not page.evaluate(TOO_WIDE, "html")


def above_the_charts(page):
    return " ".join(page.locator("h1, h1 + p, .verdict, .promise, .notes, .headline + dl").all_inner_texts())


@pytest.mark.parametrize(
    ("make", "change", "health"),
    [
        (gates.scores, gates.fail_the_audit_file, "broken"),
        (gates.pair, gates.change_the_model, "attention"),
        (gates.context, gates.damage, "broken"),
        (gates.learning, gates.turn_every_answer_wrong, "broken"),
    ],
)
def test_each_kind_of_page_shows_the_verdict_of_status(folder, report, monkeypatch, make, change, health):
    monkeypatch.setattr(learning, "draws", random.Random(0))
    make(folder)
    change(folder)
    status = folder.status()
    page = report(folder, "g")
    assert status["health"] == health
    assert_it_shows_the_verdict(page, status)
    assert "Certified" not in text(page, "body")
    assert not HASH.search(above_the_charts(page))


def test_under_a_failed_audit_the_overview_gives_its_errors_and_that_it_accepts_nothing(queue, report):
    gates.hold(queue)
    gates.fail_the_audit(queue)
    page = report(queue)
    assert column(page, "accepted") == ["nothing"]
    assert column(page, "errors") == ["100.0%\nin 20 audited rows"]
    assert page.evaluate(GREEN) == []
    assert "certified" not in text(page, "body").lower()
    page.get_by_role("link", name="The full report on g").click()
    assert_it_shows_the_verdict(page, queue.status())
    assert not page.locator(".promise").count()


def test_a_queues_page_has_the_forecast_of_status_and_no_hash_at_its_top(queue, report):
    status = queue.status()
    page = report(queue, "g")
    assert_it_shows_the_verdict(page, status)
    assert "labels are likely to certify" in text(page, ".notes")
    assert page.locator(".notes li").all_inner_texts() == status["notes"]
    assert not HASH.search(above_the_charts(page))


def test_a_queue_with_no_record_has_a_page_with_its_forecast(folder, report):
    gates.unlabelled_queue(folder)
    topics.give_labels(folder, 30)
    page = report(folder, "g")
    assert_it_shows_the_verdict(page, folder.status())
    assert "30 labels hold today" in text(page, ".notes")
    assert text(page, ".verdict code") == "gatecal run g"


def test_a_holding_gate_has_one_bound_and_one_count_of_labels(queue, report):
    gates.hold(queue)
    status = queue.status()
    page = report(queue, "g")
    assert_it_shows_the_verdict(page, status)
    bounds = re.findall(r"At most ([\d.]+)%", text(page, "body"))
    assert list(map(float, bounds)) == [round(100 * status["checks"]["binding"]["figures"]["error_bound"], 2)]
    assert float(bounds[0]) > 5
    assert len(re.findall(r"\d+ labels hold|\d+ of the log's", text(page, "body"))) == 1
    assert not HASH.search(above_the_charts(page))
    assert "so it waits" in text(page, "body")


def test_the_audits_of_earlier_records_stay_on_the_page(queue, report):
    topics.give_labels(queue, 25, judge=lambda rows: 1, audit=True)
    queue.edit("0.05", "0.06").calibrate()
    page = report(queue, "g")
    assert column(section(page, "In production"), "audited") == ["25"]
    assert column(section(page, "History"), "audited") == ["-", "0 of 25 wrong"]


def test_a_gate_made_in_python_is_named_after_its_file_or_its_kind(tmp_path, open_page):
    score_rows(20).to_csv(source := tmp_path / "answers.csv", index=False)
    page = open_page(gatecal.calibrate(source).report(tmp_path / "a.html"))
    assert text(page, "h1") == "answers.csv attention"
    assert "gatecal" not in text(page, ".verdict")
    page = open_page(gatecal.calibrate(score_rows()).report(tmp_path / "b.html"))
    assert text(page, "h1") == "A scores gate ok"
