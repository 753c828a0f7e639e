"""The labelling page, in Chromium."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from gatecal import Gate, Project
from tests.helpers import LETTERS_MODEL, Folder, example, require, score_rows, wait_for
from tests.http.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page"), pytest.mark.filterwarnings("ignore")]

HOSTILE = "</p><b>bold</b><img src=x onerror=alert(1)>"
QUERIES = example("queries").drop_duplicates("text")
TRUTH = dict(zip(QUERIES["text"], QUERIES["answer"].where(QUERIES["label"] == 1), strict=True))
ROUTER = """
[pools.faq]
data = "faq.csv"
[gates.g]
kind = "pool"
pool = "faq"
traffic = "log.csv"
statistic = "support"
target.error = 0.15
"""


class Person:
    def __init__(self, browser, server, name, token=None, **screen):
        self.page = page = browser.new_page(**screen)
        self.troubles = []
        page.on("pageerror", self.troubles.append)
        page.goto(server.address)
        page.locator("#name").fill(name)
        if token:
            page.locator("#token").fill(token)
        page.keyboard.press("Enter")

    @property
    def row(self):
        return self.page.locator("#card:visible").get_attribute("data-row")

    @property
    def has_a_row(self):
        return self.page.locator("#card").is_visible()

    @property
    def texts(self):
        assert self.row
        return self.page.locator("#card .large").all_text_contents()

    def press(self, key):
        row = self.row
        self.page.keyboard.press(key)
        self.moves_on_from(row)
        return row

    def moves_on_from(self, row):
        self.page.locator(f'#card:not([data-row="{row}"])').wait_for(state="attached")

    def judge(self):
        text, answer = self.texts
        return self.press("y" if TRUTH[text] == answer else "n")

    def turn_to(self, task):
        self.page.get_by_role("button", name=task).click()


@pytest.fixture
def people(browser):
    with ExitStack() as stack:

        def arrive(*arguments, **options):
            person = Person(browser, *arguments, **options)
            stack.callback(person.page.close)
            stack.callback(lambda: person.troubles and pytest.fail(str(person.troubles)))
            return person

        yield arrive


def router(folder, model=LETTERS_MODEL, suffix=""):
    folder.write("faq.csv", example("faq").assign(answer=lambda rows: rows["answer"] + suffix))
    folder.write("log.csv", QUERIES[["text"]] + suffix)
    return folder.configure(model + ROUTER)


def journal(project):
    with project.workspace() as workspace:
        return workspace.project.labelling("g").ledger.read().given


def standing(project):
    with project.workspace() as workspace:
        return {name: row.label for name, row in workspace.project.labelling("g").ledger.read().standing().items()}


def node_client(server, folder):
    """One that is generated from the service's own document, and whose types are checked."""
    require(shutil.which("npm"), "needs Node.js and npm on PATH")
    shutil.copytree(Path(__file__).with_name("client"), folder)
    (folder / "openapi.json").write_text(server.get("/openapi.json").text)
    for command in (
        "npm install --no-audit --no-fund",
        "npx openapi-typescript openapi.json -o gatecal.d.ts",
        "npx tsc --strict --skipLibCheck --module nodenext --target es2022 ask.ts",
    ):
        done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    return ["node", "ask.js", server.address]


def test_three_people_certify_a_router_and_node_asks_it_through_a_recalibration(folder, people, tmp_path):
    project = router(folder, model="")
    with serving(project, "label", "g", "--web") as server:
        three = [people(server, name) for name in ("ana", "ben", "cy")]
        given = []

        def label_a_round():
            rows = [person.row for person in three if person.has_a_row]
            assert len(set(rows)) == len(rows)
            given.extend(person.judge() for person in three if person.has_a_row)
            return any("certify a cut" in person.page.locator("#bought").inner_text() for person in three)

        wait_for(label_a_round, "a certified cut", every=0)
        assert sorted(given) == sorted(entry.queue_id for entry in journal(project))
        second_looks = {entry.queue_id for entry in journal(project) if entry.repeats}
        assert sorted(set(given) - second_looks) == sorted(standing(project))
        assert {entry.by for entry in journal(project)} == {"ana", "ben", "cy"}
        first = project.calibrate()
        texts = QUERIES["text"].sample(100, random_state=0).tolist()
        expected = Gate.open(project.file, "g").ask_many(texts)
        with serving(project, "http") as service:
            command = node_client(service.wait_until_ready(), tmp_path / "node")
            (tmp_path / "node" / "texts.json").write_text(json.dumps(texts))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, cwd=tmp_path / "node", **pipes) as node:
                answers = {line["text"]: line for line in (json.loads(node.stdout.readline()) for _ in texts)}
                for _ in range(8):
                    label_a_round()
                (second,) = Project(project.file).run().gates
                assert json.loads(node.stdout.readline())["record"] == second.record != first["id"]
                node.communicate()
            assert node.returncode == 0
    found = [(answers[text]["action"], answers[text]["answer"], answers[text]["record"]) for text in texts]
    assert first["verdict"] == "certified"
    assert found == [(one.action, one.answer, first["id"]) for one in expected]
    assert any(one.action == "accept" for one in expected)


def test_nothing_is_lost_or_doubled(folder, people):
    project = router(folder)
    with serving(project, "label", "g", "--web") as server:
        ana = people(server, "ana")
        page = ana.page
        first = ana.press("y")
        assert standing(project) == {first: "right"}
        page.reload()
        ana.press("u")
        assert ana.row == first
        assert not standing(project)
        page.route("**/api/label", lambda route: (route.fetch(), route.abort()), times=1)  # stored, and never told
        ana.press("n")
        page.goto(f"{server.address}/page.css"), page.go_back()
        second = ana.row
        server.process.kill(), server.process.wait()
        page.keyboard.press("s")
        page.get_by_text("Nothing is lost").wait_for()
        assert ana.row == second
    with serving(project, "label", "g", "--web", port=server.port):
        ana.moves_on_from(second)
        assert standing(project) == {first: "wrong", second: "skipped"}
        assert len(journal(project)) == 4


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    project = router(Folder(tmp_path_factory.mktemp("page")), suffix=HOSTILE)
    project.write("log.csv", project.read("log.csv").assign(score=0.4321, channel="chat"))
    with serving(project, "label", "g", "--web") as server:
        yield project, server


def test_texts_stay_text_and_the_right_answer_is_picked_by_key(hostile, people):
    project, server = hostile
    ana = people(server, HOSTILE)
    row = ana.row
    assert all(text.endswith(HOSTILE) for text in ana.texts)
    assert not ana.page.locator("b, img").count()
    assert "chat" in (shown := ana.page.inner_text("main"))
    assert "0.4321" not in shown
    answer = next(name for name in project.read("faq.csv")["answer"] if name != ana.texts[1])
    ana.page.keyboard.press("a"), ana.page.keyboard.type(answer.upper()), ana.page.keyboard.press("Enter")
    ana.moves_on_from(row)
    assert journal(project)[-1]._asdict().items() >= {"label": "wrong", "right_answer": answer, "by": HOSTILE}.items()


def test_a_disagreement_is_settled_by_touch_and_undone(hostile, people):
    project, server = hostile
    sheet = Project(project.file).label("g", count=1, by="dee")
    for name, label in (("dee", 1), ("eli", 0)):
        Project(project.file).label("g", take=sheet.assign(label=label), by=name)
    cy = people(server, "cy", viewport={"width": 390, "height": 700}, has_touch=True)
    assert cy.row
    cy.turn_to("Disagreements")
    cy.page.get_by_text("eli said: wrong").wait_for()
    row = cy.row
    assert cy.page.evaluate("document.documentElement.scrollWidth") <= 390
    cy.page.tap("#right"), cy.moves_on_from(row)
    assert standing(project)[row] == "right"
    cy.page.tap("#undone")
    assert cy.row == row
    assert standing(project)[row] == "disputed"


def test_another_site_can_neither_read_nor_label(hostile, browser):
    project, server = hostile
    body = {"by": "site", "task": "queue"}
    assert server.get("/", headers={"X-Forwarded-For": "203.0.113.7"}).status_code == 403
    for headers in (
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Host": "rebound.example"},
        {"Via": "1.1 a"},
    ):
        assert server.post("/api/rows", json=body, headers=headers).status_code == 403
    (row, *_) = server.post("/api/rows", json=body).json()["rows"]
    label = json.dumps(body | {"queue_id": row["queue_id"], "label": "right", "step": "1"})
    with browser.new_page() as page:
        page.goto(f"http://localhost:{server.port}/nothing")  # another origin
        send = "([url, body]) => fetch(url, { method: 'POST', mode: 'no-cors', body }).catch(String)"
        page.evaluate(send, [f"{server.address}/api/label", label])
    assert row["queue_id"] not in standing(project)
    assert "frame-ancestors 'none'" in server.get("/").headers["content-security-policy"]


def test_a_table_shows_its_differences_and_its_review_behind_a_token(folder, people):
    rows = example("customers")
    folder.write("rows.csv", rows.drop(columns="person"))
    project = Project(folder.configure('[gates.g]\nkind = "table"\nrows = "rows.csv"').file)
    person = rows.set_index("id")["person"]
    for _ in range(5):
        pairs = project.label("g", count=20)
        project.label("g", take=pairs.assign(label=pairs["id_a"].map(person) == pairs["id_b"].map(person)))
    with serving(folder, "label", "g", "--web", GATECAL_TOKEN="s3cret") as server:
        assert server.post("/api/rows", json={"by": "x", "task": "queue"}).status_code == 401
        ana = people(server, "ana", token="s3cret")
        ana.press("y")
        ana.turn_to("Review")
        assert ana.row
        assert ana.page.locator("mark").count()
        assert ana.page.locator("th").all_inner_texts() == list(rows.columns[:-1])
        row = ana.press("n")
    assert standing(folder)[row] == "wrong"


def test_a_failing_audit_of_a_gate_on_scores_stops_it(folder, people):
    folder.write("scores.csv", score_rows(shift=4))
    folder.write("log.csv", pd.DataFrame({"score": 5 + pd.RangeIndex(100) / 99, "ticket": range(100)}))
    folder.configure('[gates.g]\nkind = "scores"\ndata = "scores.csv"\ntraffic = "log.csv"\ntarget.error = 0.05')
    folder.calibrate()
    gate = Gate.open(folder.file, "g")
    with serving(folder, "label", "g", "--web") as server:
        ana = people(server, "ana")
        assert ana.row
        assert "ticket" in ana.page.inner_text("#card")
        assert gate.decide(6).action == "accept"
        for _ in range(12):
            ana.press("n")
        wait_for(lambda: gate.decide(6).action == "escalate", "the audit to fail")
