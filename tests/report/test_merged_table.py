"""A table's rows are shown field by field."""

import pytest

from gatecal.report.differences import compare
from gatecal.report.markup import with_code
from tests.kinds.test_tables import FIRST, PEOPLE
from tests.report import gates
from tests.report.pages import TOO_WIDE, section

pytestmark = pytest.mark.xdist_group("encoders")

LONG = " ".join(f"word{number}" for number in range(40))


def test_a_long_first_field_hides_no_other_and_the_weakest_scores_differ(folder, report):
    first = PEOPLE.fields[0]
    rows = FIRST.rows
    gates.table(folder, rows.assign(**{first: f"{LONG} " + rows[first].fillna("")}))
    page = report(folder, "g")
    cluster = section(page, "Largest clusters").locator(".comparison").first
    assert cluster.locator("tbody th").all_inner_texts() == PEOPLE.fields
    assert cluster.locator("thead th").count() - 1 == int(cluster.locator("h3").inner_text().split()[0])
    weakest = section(page, "Weakest merges")
    assert weakest.locator("tr:not(:first-child) mark").count() > 0
    scores = [float(caption.removeprefix("Score ")) for caption in weakest.locator("h3").all_inner_texts()]
    assert len(set(scores)) == 10
    assert scores == sorted(scores)
    for media, width in (("screen", 1280), ("screen", 390), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert not page.evaluate(TOO_WIDE, "html, .comparison, .comparison td")


def test_the_one_word_that_differs_in_a_long_field_is_shown():
    values = [f"{LONG} {word} {LONG}" for word in ("red", "blue")]
    cells = compare("", ["a", "b"], {"text": values}).fields["text"]
    assert [[part.text.strip() for part in cell if part.differs] for cell in cells] == [["red"], ["blue"]]
    assert sum(len(part.text) for part in cells[0]) < 200


def test_commands_are_set_as_code_and_users_text_stays_text():
    assert with_code("Run `gatecal show <b>`.") == "Run <code>gatecal show &lt;b&gt;</code>."
    assert with_code("To serve it: gatecal promote g 12ab") == "To serve it: <code>gatecal promote g 12ab</code>"
