"""The labelling page, in Chromium."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from gatecal import Gate, Project
from gatecal.base.digests import unseal
from gatecal.labels.leases import Leases
from tests.helpers import Folder, example, require, wait_for
from tests.http.labellers import (
    PHONE,
    QUERIES,
    Person,
    certified_scores,
    customers,
    disagree,
    journal,
    ledger,
    new_browser,
    questions,
    router,
    standing,
    train_on_customers,
)
from tests.http.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page"), pytest.mark.filterwarnings("ignore")]

HOSTILE = "</p><b>bold</b><img src=x onerror=alert(1)>"
JARGON = re.compile(r"\bcuts?\b|certif|gatecal|`|--\w|% to \d|\brecord\b", re.IGNORECASE)


@pytest.fixture
def people(browser):
    """Each person has a browser of their own, unless they open a tab `beside` another."""
    troubles = []
    with ExitStack() as stack:

        def arrive(server, name, token=None, beside=None, **screen):
            context = beside.page.context if beside else stack.enter_context(new_browser(browser, **screen))
            page = context.new_page()
            page.on("pageerror", lambda error: troubles.append(error))
            return Person(page, server, name, token)

        yield arrive
    assert not troubles


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    project = router(Folder(tmp_path_factory.mktemp("page")), suffix=HOSTILE)
    project.write("log.csv", project.read("log.csv").assign(score=0.4321, plan_a="gold", plan_b="silver"))
    with serving(project, "label", "g", "--web") as server:
        yield project, server


def leased_until(project, person):
    with project.workspace() as workspace:
        labelling = workspace.project.labelling("g")
        rows = unseal(labelling.storage.read(f"{labelling.folder}/leases.json"))["rows"]
    return {name: until for name, (holder, until, _) in rows.items() if holder == person}


def assert_it_shows_the_verdict(person, project, health):
    status = project.status()
    assert status["health"] == health
    person.waits_for(lambda: person.page.locator(f"#health.{health}").is_visible(), f"a gate that is {health}")
    assert health in person.page.inner_text("#state").lower()
    assert status["summary"].replace("`", "") in person.page.text_content("#verdict")
    assert not JARGON.search(person.page.inner_text("main"))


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
            return any("That is enough" in person.page.locator("#bought").inner_text() for person in three)

        wait_for(label_a_round, "a certified cut", every=0)
        assert not JARGON.search(three[0].page.inner_text("main"))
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
        assert ana.row != first
        ana.undo()
        assert ana.row == first
        assert not standing(project)
        page.route("**/api/label", lambda route: (route.fetch(), route.abort()), times=1)  # stored, and never told
        page.keyboard.press("n")
        ana.waits_to_see("Stored: Wrong")
        page.goto(f"{server.address}/page.css")
        page.go_back()
        second = ana.row
        ana.looks()
        server.process.kill()
        server.process.wait()
        page.keyboard.press("s")
        ana.sees("has not confirmed your label", "#stored")
        assert ana.row == second
    with serving(project, "label", "g", "--web", port=server.port):
        ana.waits_to_see("Stored: Skipped")
        assert standing(project) == {first: "wrong", second: "skipped"}
        assert len(journal(project)) == 4


def test_a_label_that_is_given_offline_outlives_its_tab(hostile, people):
    project, server = hostile
    flo = people(server, "flo")
    row = flo.row
    flo.looks()
    flo.page.context.set_offline(True)
    flo.page.keyboard.press("n")
    flo.sees("This browser keeps it", "#stored")
    flo.page.close()
    flo.page.context.set_offline(False)
    assert row not in standing(project)
    people(server, "flo", beside=flo).sees("has been sent", "#notice")
    assert ledger(project).rows[row].labels == [("flo", "wrong")]


def test_a_double_tap_labels_one_row_and_the_buttons_stay_in_place(hostile, people):
    project, server = hostile
    gus = people(server, "gus", **PHONE)
    page = gus.page
    given = []
    places = set()
    heights = set()
    for _ in range(4):
        given.append(gus.row)
        request = gus.texts[0]
        places.add(str([button.bounding_box() for button in page.locator("#keys button").all()]))
        heights.add(page.locator("#card").bounding_box()["height"])
        gus.looks()
        page.tap("#wrong")
        gus.moves_on_from(given[-1])
        page.clock.run_for(200)
        page.tap("#wrong")
        gus.sees("Stored: Wrong", "#stored")
        gus.sees(request[:20], "#stored")
    gus.looks()
    assert [entry.queue_id for entry in journal(project) if entry.by == "gus"] == given
    assert len(heights) > 1
    assert len(places) == 1
    assert page.evaluate("document.getElementById('main').scrollWidth") <= 390


def test_a_second_tab_has_rows_of_its_own_and_frees_only_those(hostile, people):
    project, server = hostile
    first = people(server, "hal")
    assert first.row
    own = leased_until(project, "hal").keys()
    second = people(server, "hal", beside=first)
    assert second.row not in own
    second.page.goto("about:blank")
    wait_for(lambda: leased_until(project, "hal").keys() == own, "the second tab's rows to be given back")


def test_two_people_of_one_name_are_kept_apart(hostile, people):
    project, server = hostile
    first = people(server, "kim")
    row = first.press("y")
    other = people(server, "Kim")
    other.page.get_by_role("button", name="someone else").click()
    other_row = other.press("n")
    on_her_phone = people(server, "Kim")
    on_her_phone.page.get_by_role("button", name="that is me").click()
    third_row = on_her_phone.press("n")
    authors = {entry.queue_id: entry.by for entry in journal(project)}
    assert [authors[name] for name in (row, other_row, third_row)] == ["kim", "Kim (2)", "kim"]


def test_texts_stay_text_and_the_right_answer_is_picked_by_key(hostile, people):
    project, server = hostile
    ana = people(server, HOSTILE)
    row = ana.row
    assert all(text.endswith(HOSTILE) for text in ana.texts)
    assert not ana.page.locator("b, img").count()
    assert "0.4321" not in ana.page.inner_text("main")
    answer = next(name for name in project.read("faq.csv")["answer"] if name != ana.texts[1])
    ana.looks()
    ana.page.keyboard.press("a")
    ana.page.fill("#search", answer.upper())
    ana.page.keyboard.press("Enter")
    ana.moves_on_from(row)
    assert journal(project)[-1]._asdict().items() >= {"label": "wrong", "right_answer": answer, "by": HOSTILE}.items()


def test_columns_that_look_like_a_pair_do_not_hide_the_request(hostile, people):
    project, server = hostile
    ida = people(server, "ida")
    assert ida.texts[0] in set(project.read("log.csv")["text"])
    ida.sees("plan_a: gold", "#card")
    assert_it_shows_the_verdict(ida, project, "attention")


def test_the_picker_counts_its_answers_and_searches_their_questions(hostile, people):
    jo = people(hostile[1], "jo")
    assert jo.row
    jo.click("Other answer")
    jo.sees("8 of 30 answers", "#found")
    jo.click("Show more")
    jo.sees("30 answers", "#found")
    jo.page.locator("#answers button").nth(29).wait_for()
    jo.page.fill("#search", "where is my order right now")
    jo.sees("1 answer", "#found")
    jo.sees("track_order", "#answers")


def test_a_withdrawn_answer_leaves_the_rows_and_the_picker_without_a_run(hostile, people):
    project, server = hostile
    lea = people(server, "lea")
    withdrawn = lea.texts[1]
    faq = project.read("faq.csv")
    project.write("faq.csv", faq[faq["answer"] != withdrawn])
    try:
        lea.waits_to_see("your row was replaced")
        assert lea.texts[1] != withdrawn
        lea.click("Other answer")
        lea.sees("8 of 29 answers", "#found")
        lea.page.fill("#search", withdrawn)
        lea.sees("No answer or example question", "#found")
    finally:
        project.write("faq.csv", faq)


def test_disagreements_are_counted_outlast_skips_and_are_not_settled_by_a_party(hostile, people):
    project, server = hostile
    disagree(project, 7)
    disputed = ledger(project).disputed
    dee = people(server, "dee")
    dee.page.get_by_role("button", name="that is me").click()
    dee.sees("Disagreements 7", "#tasks")
    dee.turn_to("Disagreements")
    dee.sees("eli said: Wrong", "#card")
    skipped = [dee.press("s") for _ in range(5)]
    insisted_on = dee.press("y")
    dee.sees("It stays open", "#stored")
    assert ledger(project).disputed == disputed
    conceded = dee.press("n")
    assert sorted([*skipped, insisted_on, conceded]) == sorted(disputed)
    assert standing(project)[conceded] == "wrong"
    dee.sees("You have left 6 rows open for others", "#rest")

    cy = people(server, "cy", **PHONE)
    assert cy.row
    cy.turn_to("Disagreements")
    row = cy.row
    cy.looks()
    cy.page.tap("#right")
    cy.moves_on_from(row)
    assert standing(project)[row] == "right"
    cy.undo()
    assert cy.row == row
    assert standing(project)[row] == "disputed"


def test_another_site_can_neither_read_nor_label(hostile, browser):
    project, server = hostile
    body = {"by": "site", "task": "queue", "tab": "1"}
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


def test_a_table_is_reviewed_behind_a_token_and_a_skip_rejects_nothing(folder, people):
    customers(folder)
    with serving(folder, "label", "g", "--web", GATECAL_TOKEN="s3cret") as server:
        assert server.post("/api/rows", json={"by": "x", "task": "queue", "tab": "1"}).status_code == 401
        ana = people(server, "ana", token="\u201cs3cret\u201d")
        ana.sees("It has the character \u201c", "#token-problem")
        ana.page.fill("#token", "s3cret")
        ana.page.keyboard.press("Enter")
        assert ana.row
        ana.turn_to("Review")
        ana.sees("Not ready yet", "#rest")
        train_on_customers(folder)
        ana.waits_for(lambda: ana.has_a_row, "a pair to review")
        assert ana.page.locator("mark").count()
        assert ana.page.locator("th").all_inner_texts() == list(example("customers").columns[:-1])
        skipped = ana.press("s")
        assert skipped not in standing(folder)
        ben = people(server, "ben", token="s3cret")
        assert ben.row
        ben.turn_to("Review")
        assert ben.press("n") == skipped
        assert not JARGON.search(ben.page.inner_text("main"))
    assert standing(folder)[skipped] == "wrong"


def test_the_passage_that_answers_a_question_is_chosen_by_its_number(folder, people):
    with serving(questions(folder), "label", "g", "--web") as server:
        ana = people(server, "ana")
        assert ana.row
        ana.sees("Which of 10 passages", "#card")
        assert ana.page.locator("#card kbd:visible").all_inner_texts() == list("123456789")
        passage = ana.page.inner_text("#passage-2 p")
        ana.press("2")
        ana.sees("Stored: Passage 2", "#stored")
        assert passage[:20] in journal(folder)[-1].right_answer
        assert_it_shows_the_verdict(ana, folder, "attention")


def test_an_audit_counts_its_rows_ends_and_stops_when_it_switches_the_gate_off(folder, people):
    gate = Gate.open(certified_scores(folder).file, "g")
    with serving(folder, "label", "g", "--web") as server:
        ana = people(server, "ana")
        ana.sees("ticket", "#card")
        for number in range(1, 21):
            ana.sees(f"{number} of 20", "#count")
            ana.press("y")
            ana.sees(f"cover {number} request", "main")
            if number == 6:
                ana.page.reload()
        assert not ana.has_a_row
        ana.sees("The audit found nothing against the gate", "#rest")
        ana.sees("You checked 20 rows: 20 right", "#rest")
        assert_it_shows_the_verdict(ana, folder, "ok")

        ana.click("Audit 20 more")
        wrong = 0
        while not wrong or ana.has_a_row:
            assert "accepts nothing" not in folder.status()["summary"]
            last = ana.press("n")
            wrong += 1
        assert wrong < 20
        ana.sees("The audit has failed, and the gate is switched off", "#rest")
        ana.sees(f"with {wrong} mistakes", "#rest")
        ana.sees("Tell the person who looks after this gate now", "#rest")
        assert_it_shows_the_verdict(ana, folder, "broken")
        wait_for(lambda: gate.decide(6).action == "escalate", "the gate to stop")

        ana.undo()
        assert ana.row == last
        ana.sees(f"{wrong} of 20", "#count")


def test_an_auditor_keeps_her_rows_and_has_no_deciding_vote_in_her_own_dispute(folder, people):
    with serving(certified_scores(folder, requests=2), "label", "g", "--web") as server:
        ana = people(server, "ana")
        row = ana.row
        until = leased_until(folder, "ana")[row]
        ana.waits_for(lambda: leased_until(folder, "ana")[row] > until, "her lease to be renewed")
        ben = people(server, "ben")
        ben.sees("The rows that are left are with ana", "#rest")

        with folder.workspace() as workspace:  # Her computer sleeps until the leases have run out.
            Leases(workspace.project.labelling("g")).end(leased_until(folder, "ana"))
        ben.waits_for(lambda: ben.has_a_row, "her rows")
        ana.waits_to_see("The rows that are left are with ben")
        assert not ana.has_a_row

        assert ben.press("n") == row
        ben.press("y")
        ana.waits_for(lambda: ana.has_a_row, "a second look")
        ana.press("y")
        assert ledger(folder).disputed == [row]
        ana.click("Audit 20 more")
        ana.sees("No request is left to audit", "#rest")
